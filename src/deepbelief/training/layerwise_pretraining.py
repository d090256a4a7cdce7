"""Greedy layer-wise training of a stack of RBMs (Hinton, Osindero and Teh 2006).

Each RBM models the hidden activations of the previous one, and so learns a better prior for them.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from deepbelief.data.dataset import Dataset, Split
from deepbelief.engine import DeviceTable, get_numpy_engine
from deepbelief.inference.marginalization import Marginalizer
from deepbelief.models.belief_network import BeliefNetwork
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.training.config import MachineConfig
from deepbelief.training.context import ExecutionContext
from deepbelief.training.loop import run_stage
from deepbelief.training.machine_initialization import initialize_as_transpose, initialize_rbm
from deepbelief.training.machine_trainer import MachineTrainer, make_refinement_config
from deepbelief.training.schedules import compute_linear_decay
from deepbelief.training.stage import HistoryRecord, ModelName
from deepbelief.training.trainer import make_stage
from deepbelief.training.wake_sleep import WakeSleep
from deepbelief.units import Layout, Units, make_units
from deepbelief.utils.matrices import LazyMatrix

_MAX_ROWS_FOR_MOMENTS = 20_000
_UP_DOWN_RATE_FACTOR = 0.25  # Relative to the learning rate of the top RBM.


def impute_split(split: Split, marginalizer: Marginalizer) -> Split:
    """Return the same rows, with each missing value replaced by its conditional mean."""
    return split.replace_tables(lambda dataset: marginalizer.impute_table(dataset.table))


class LayerwisePretrainer:
    """Builds a stack from the bottom up, one `add_*` call for each layer."""

    def __init__(
        self,
        split: Split,
        independent_units: Units,
        context: ExecutionContext,
        learning_rate_parameter: str = "learning_rate",
    ) -> None:
        self.rbms: list[BoltzmannMachine] = []
        """The completed layers, on the host."""
        self.trainers: list[MachineTrainer] = []
        """One trainer for each layer that has started training."""
        self.split = split
        """The input of the top RBM."""
        self._top_independent_units = independent_units
        self._input_means = independent_units.compute_marginal_mean()
        self._context = context
        self._learning_rate_parameter = learning_rate_parameter
        self._wake_sleep: WakeSleep | None = None
        self._up_down_history: list[HistoryRecord] = []

    @cached_property
    def marginalizer(self) -> Marginalizer:
        """The marginalizer of the first RBM, which imputes missing values for all higher layers."""
        means = self._input_means
        if self.trainers:  # With a single labeled layer, `means` includes the label units.
            means = self.trainers[0].independent_units.compute_marginal_mean()
        return Marginalizer(self.rbms[0].to(self._context.engine), means)

    @property
    def history(self) -> list[HistoryRecord]:
        records = [record for trainer in self.trainers for record in trainer.history]
        return records + self._up_down_history

    def copy_belief_network(self) -> BeliefNetwork:
        """Return the current stack on the host, including a layer that is being trained."""
        if self._wake_sleep is not None:
            return self._wake_sleep.model.to(get_numpy_engine(np.float32))
        unfinished_rbms = [trainer.copy_model() for trainer in self.trainers[len(self.rbms) :]]
        return BeliefNetwork([*self.rbms, *unfinished_rbms])

    def add_layer(self, config: MachineConfig, initial_rbm: BoltzmannMachine | None = None) -> None:
        """Train an RBM from `initial_rbm` or random weights. Skip training if `n_epochs` is 0."""
        if config.optimization.n_epochs == 0:
            visible = self.rbms[-1].hidden if self.rbms else self._top_independent_units
            self.rbms.append(initialize_rbm(visible, config, self._context.rng))
            return
        if self.rbms:
            self._propagate_data(self.rbms[-1])
        self._train_top_layer(config, initial_rbm)

    def add_transposed_layer(self, config: MachineConfig) -> None:
        """Train an RBM that starts as the transpose of the previous one, where the bound is tight.

        Fall back to random weights unless all visible units of the previous RBM are Bernoulli.
        """
        lower_rbm = self.rbms[-1]
        if not lower_rbm.visible.layout.has_only_kind("bernoulli"):
            self.add_layer(config)
            return
        self._propagate_data(lower_rbm)
        rbm = initialize_rbm(self._top_independent_units, config, self._context.rng)
        rbm = initialize_as_transpose(rbm, lower_rbm, self.trainers[-1].independent_units)
        best_epoch_fraction = self.trainers[0].best_epoch_fraction
        # Weight decay would loosen the bound.
        trainer = self._add_trainer(rbm, make_refinement_config(config, best_epoch_fraction, 0.0))
        # Skip refinement if the first layer stopped early: this layer would also overfit.
        is_tight = rbm.hidden.size >= lower_rbm.visible.size
        if not (is_tight and best_epoch_fraction < 1 and config.refinement.adapt_epochs):
            trainer.refine_model(self.split, self._context)
        self.rbms.append(trainer.copy_model())

    def add_labeled_layer(
        self,
        config: MachineConfig,
        labeled_split: Split,
        n_classes: int,
        initial_rbm: BoltzmannMachine | None = None,
    ) -> None:
        """Train, on the labeled rows, an RBM whose last visible variable is the class label."""
        self.split = labeled_split
        for rbm in self.rbms:
            self._propagate_data(rbm)
        feature_layout = self._top_independent_units.layout
        label_layout = Layout.make_categorical(n_classes)
        layout = Layout(
            np.concatenate([feature_layout.kinds, label_layout.kinds]),
            np.concatenate([feature_layout.sizes, label_layout.sizes]),
        )
        self.split = self.split.replace_tables(partial(_append_one_hot_labels, n_classes=n_classes))
        self._top_independent_units = _fit_independent_units(self.split.training, layout)
        self._train_top_layer(config, initial_rbm)

    def run_up_down(self, data: Dataset, top_config: MachineConfig, n_epochs: int) -> None:
        """Untie the stack, and train all its layers on `data` by contrastive wake-sleep."""
        name = ModelName("up_down", "up-down")
        top_trainer = MachineTrainer(
            name,
            self.rbms[-1],
            self._top_independent_units,
            self.split.training,
            top_config,
            self._context,
        )
        self._wake_sleep = WakeSleep(self.rbms[:-1], top_trainer.algorithm)
        optimization = replace(
            top_config.optimization,
            n_epochs=n_epochs,
            learning_rate=_UP_DOWN_RATE_FACTOR * top_config.optimization.learning_rate,
        )
        data = replace(data, table=self.marginalizer.impute_table(data.table))
        stage = make_stage(name, optimization, compute_linear_decay)
        run_stage(self._wake_sleep, data, stage, self._context, self._up_down_history)

    def _train_top_layer(self, config: MachineConfig, rbm: BoltzmannMachine | None) -> None:
        if rbm is None:
            rbm = initialize_rbm(self._top_independent_units, config, self._context.rng)
        trainer = self._add_trainer(rbm, config)
        trainer.fit(self.split, self._context)
        self.rbms.append(trainer.copy_model())

    def _add_trainer(self, rbm: BoltzmannMachine, config: MachineConfig) -> MachineTrainer:
        layer_number = len(self.trainers) + 1
        name = ModelName(
            f"layer_{layer_number}", f"RBM of layer {layer_number}", self._learning_rate_parameter
        )
        trainer = MachineTrainer(
            name, rbm, self._top_independent_units, self.split.training, config, self._context
        )
        self.trainers.append(trainer)
        return trainer

    def _propagate_data(self, rbm: BoltzmannMachine) -> None:
        """Replace the rows by their hidden means under `rbm`."""
        self.split = impute_split(self.split, self.marginalizer).transform_rows(
            rbm.to(self._context.engine).compute_hidden_means, rbm.hidden.size, accept_sparse=True
        )
        self._top_independent_units = _fit_independent_units(self.split.training, rbm.hidden.layout)


def pretrain_stack(
    split: Split,
    independent_units: Units,
    configs: Sequence[MachineConfig],
    context: ExecutionContext,
) -> LayerwisePretrainer:
    """Train one RBM for each of `configs`, from random weights, on the previous layer's means."""
    stack = LayerwisePretrainer(split, independent_units, context, "pretrain_learning_rate")
    for config in configs:
        stack.add_layer(config)
    return stack


def _fit_independent_units(data: Dataset, layout: Layout) -> Units:
    """Return units of `layout` with the moments of `data`, whose matrix holds unit values."""
    if not isinstance(data.table.matrix, np.ndarray):  # Subsample: row access is slow.
        stride = max(len(data) // _MAX_ROWS_FOR_MOMENTS, 1)
        data = data.select_rows(data.row_indices[::stride])
    statistics = data.table.engine.summarize_columns(
        data.table.matrix, data.row_indices, data.selected_weights
    )
    units = make_units(get_numpy_engine(), layout)
    return units.matching(statistics.mean, statistics.variance, len(data))


def _append_one_hot_labels(data: Dataset, n_classes: int) -> DeviceTable:
    table = data.table
    engine = table.engine
    labels = data.targets
    assert labels is not None
    one_hot = np.eye(n_classes, dtype=np.float32)

    def compute_rows(row_indices: np.ndarray | slice) -> np.ndarray:
        values = table.take(
            row_indices if isinstance(row_indices, slice) else engine.as_indices(row_indices)
        )
        return np.hstack([engine.to_numpy(values), one_hot[labels[row_indices]]])

    matrix = LazyMatrix.from_source(table.matrix, compute_rows).materialize_if_small()
    return engine.make_table(matrix, has_missing=table.has_missing)
