"""Training a deep Boltzmann machine: layer-wise pretraining, and then all layers jointly."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from deepbelief.data.dataset import Dataset, Split
from deepbelief.inference.mean_field import INITIAL_MEAN, compute_layer_means
from deepbelief.inference.missing_values import impute_visible_means
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.training.config import MachineConfig
from deepbelief.training.context import ExecutionContext
from deepbelief.training.layerwise_pretraining import LayerwisePretrainer, impute_split
from deepbelief.training.machine_initialization import compose_dbm
from deepbelief.training.machine_trainer import MachineTrainer, make_refinement_config
from deepbelief.training.stage import HistoryRecord, ModelName
from deepbelief.training.validation_metrics import FitScores
from deepbelief.units import Layout, Units, join_units, make_units

_MODEL_NAME = ModelName("dbm", "DBM")
_N_ROWS_FOR_MEANS = 1000


def estimate_layer_means(
    machine: BoltzmannMachine, data: Dataset, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return the mean activations of the data and of each hidden layer, on a sample of `data`."""
    engine = data.table.engine
    sample = data.subsample_rows(_N_ROWS_FOR_MEANS, rng)
    layers = compute_layer_means(machine.to(engine), sample.load_values())
    return [np.average(engine.to_numpy(means), 0, sample.selected_weights) for means in layers]


@dataclass(frozen=True)
class DbmTrainer:
    """The trainers of a DBM: one for joint training, and one for each pretrained layer."""

    joint_trainer: MachineTrainer
    layer_trainers: Sequence[MachineTrainer] = ()
    """The trainers that pretrained the layers in this fit."""

    @property
    def history(self) -> list[HistoryRecord]:
        trainers = [*self.layer_trainers, self.joint_trainer]
        return [record for trainer in trainers for record in trainer.history]

    @property
    def scores(self) -> FitScores:
        """The scores of `layer_trainers[0]` if present, since `joint_trainer` uses all rows."""
        return self.layer_trainers[0].scores if self.layer_trainers else self.joint_trainer.scores

    def run_joint_training(self, split: Split, context: ExecutionContext) -> None:
        if self.layer_trainers:
            self.joint_trainer.refine_model(split, context)
        else:
            self.joint_trainer.fit(split, context)


def pretrain_dbm(
    split: Split,
    independent_units: Units,
    layer_configs: Sequence[MachineConfig],
    joint_config: MachineConfig,
    context: ExecutionContext,
) -> DbmTrainer:
    """Train a stack of RBMs, and compose it into one deep machine."""
    stack = LayerwisePretrainer(split, independent_units, context)
    layer_units = [independent_units]
    for config in layer_configs:
        stack.add_layer(config)
        units = stack.rbms[-1].hidden
        if stack.trainers:
            inputs = impute_split(stack.split, stack.marginalizer).training
            means = estimate_layer_means(stack.rbms[-1], inputs, context.rng)[1]
            units = units.matching(means, means, _N_ROWS_FOR_MEANS)
        layer_units.append(units)
    machine = compose_dbm(stack.rbms, [units.compute_marginal_mean() for units in layer_units])
    if stack.trainers:
        best_epoch_fraction = stack.trainers[0].best_epoch_fraction
        # Increase weight decay if the first layer stopped early, which indicates overfitting.
        decay_factor = 3 if best_epoch_fraction < 1 else 1 / 3
        joint_config = make_refinement_config(joint_config, best_epoch_fraction, decay_factor)
    even_units = join_units([units.to(independent_units.engine) for units in layer_units[::2]])
    joint_trainer = MachineTrainer(
        _MODEL_NAME, machine, even_units, split.training, joint_config, context
    )
    return DbmTrainer(joint_trainer, stack.trainers)


def continue_dbm(
    machine: BoltzmannMachine,
    split: Split,
    independent_units: Units,
    config: MachineConfig,
    context: ExecutionContext,
) -> DbmTrainer:
    """Return a trainer that continues joint training of the fitted `machine`."""
    data = split.training.subsample_rows(_N_ROWS_FOR_MEANS, context.rng)
    initial_means = np.full(machine.visible.size, INITIAL_MEAN)
    initial_means[: independent_units.size] = independent_units.compute_marginal_mean()
    engine = context.engine
    v = impute_visible_means(machine.to(engine), data.load_values(), engine.asarray(initial_means))
    even_layers = [independent_units]
    if machine.visible.size > independent_units.size:
        hidden_values = engine.to_numpy(v)[:, independent_units.size :]
        means = np.average(hidden_values, 0, data.selected_weights)
        units = make_units(independent_units.engine, Layout.make_uniform("bernoulli", len(means)))
        even_layers.append(units.matching(means, means, len(data)))
    even_units = join_units(even_layers)
    return DbmTrainer(
        MachineTrainer(_MODEL_NAME, machine, even_units, split.training, config, context)
    )
