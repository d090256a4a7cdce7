"""Training one Boltzmann machine by maximum likelihood."""

import math
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from deepbelief.data.dataset import Dataset, Split
from deepbelief.engine import get_numpy_engine
from deepbelief.inference.missing_values import impute_visible_means
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.models.spectral_constraint import (
    clip_spectral_norm,
    compute_coupling_norm,
    has_unbounded_layers,
)
from deepbelief.training import mode_reweighting
from deepbelief.training.callbacks import EarlyStopping
from deepbelief.training.config import MachineConfig
from deepbelief.training.context import ExecutionContext
from deepbelief.training.maximum_likelihood import MaximumLikelihood
from deepbelief.training.schedules import compute_linear_decay, compute_warmup_cosine_decay
from deepbelief.training.stage import ModelName
from deepbelief.training.trainer import Trainer, make_stage
from deepbelief.training.validation_metrics import (
    N_TRAINING_PROBES,
    N_VALIDATION_PROBES,
    EvaluationResult,
    Monitor,
    evaluate_machine,
    make_pseudo_likelihood_monitor,
)
from deepbelief.units import Units
from deepbelief.utils.errors import warn_user

_MIN_RELATIVE_GAIN = 1e-4
_MIN_VALIDATION_ROWS = 20


def make_refinement_config(
    config: MachineConfig, best_epoch_fraction: float, weight_decay_factor: float
) -> MachineConfig:
    """Return `config` for `refine_model`, with half the learning rate and adapted defaults.

    `best_epoch_fraction` is that of the first layer. The automatic validation rows were already
    used in pretraining, so they cannot be used for early stopping.
    """
    refinement = config.refinement
    optimizer = config.optimization.optimizer
    n_epochs = refinement.n_epochs
    if refinement.adapt_epochs:
        n_epochs = math.ceil(best_epoch_fraction * n_epochs)
    if refinement.adapt_weight_decay:
        optimizer = optimizer._replace(weight_decay=weight_decay_factor * optimizer.weight_decay)
    optimization = replace(
        config.optimization,
        n_epochs=n_epochs,
        learning_rate=config.optimization.learning_rate / 2,
        optimizer=optimizer,
    )
    return replace(config, optimization=optimization)


class MachineTrainer(Trainer[BoltzmannMachine]):
    algorithm: MaximumLikelihood

    def __init__(
        self,
        name: ModelName,
        machine: BoltzmannMachine,
        independent_units: Units,
        data: Dataset,
        config: MachineConfig,
        context: ExecutionContext,
    ) -> None:
        """Prepare to train a copy of `machine`, with chains that start at rows of `data`.

        `independent_units` is the visible layer fitted to the data without any weights.
        """
        super().__init__(name)
        self.config = config
        self.independent_units = independent_units
        self._cluster_components: list[Units] = []
        self._restart_optimizer(machine, data, context)

    @property
    def base_components(self) -> list[Units]:
        """Independent units for all rows, followed by independent units for each row cluster."""
        return [self.independent_units, *self._cluster_components]

    def copy_model(self) -> BoltzmannMachine:
        machine = super().copy_model()
        if has_unbounded_layers(machine):  # Power iteration in training only estimates the norm.
            to_numpy = self.algorithm.engine.to_numpy
            means = (to_numpy(self.algorithm.visible_mean), to_numpy(self.algorithm.hidden_mean))
            with np.errstate(all="ignore"):
                clip_spectral_norm(machine, compute_coupling_norm(machine), means)
        return machine

    def fit(self, split: Split, context: ExecutionContext) -> None:
        """Train with linear learning-rate decay, and early stopping on `split.validation`."""
        stage = make_stage(self.name, self.config.optimization, compute_linear_decay)
        validation_monitor = None
        if split.validation is not None:
            validation_monitor = self._make_monitor(split.validation, N_VALIDATION_PROBES, context)
        monitor = self._make_monitor(split.training, N_TRAINING_PROBES, context)
        relative_gain = self._run_stages(split, stage, monitor, validation_monitor, context)
        if self.was_stopped_by_callback:
            return
        has_no_gain = relative_gain < _MIN_RELATIVE_GAIN or self._is_below_validation_baseline()
        if has_no_gain and self.config.warn_if_no_gain:
            warn_user(
                f"The {self.name.title} learned nothing: its pseudo-likelihood is no better than "
                "that of independent columns. Either the columns are independent, or "
                f"`learning_rate={stage.learning_rate:g}` is too high or too low, or "
                f"`n_epochs={stage.n_epochs}` is too small.",
                ConvergenceWarning,
            )
        self._reweight_modes(split.trainable, context)

    def _is_below_validation_baseline(self) -> bool:
        """Return whether at least `_MIN_VALIDATION_ROWS` rows favor independent columns."""
        result = self.scores.validation
        if result is None or result.measure != "pseudo-likelihood":
            return False
        return result.n_rows >= _MIN_VALIDATION_ROWS and result.score <= result.baseline

    def refine_model(self, split: Split, context: ExecutionContext) -> None:
        """Train a machine that was initialized from trained layers, after a warmup.

        With a user-supplied validation set, restore the selected model, possibly from epoch 0.
        """
        stage = make_stage(self.name, self.config.optimization, compute_warmup_cosine_decay)
        monitor = self._make_monitor(split.trainable, N_TRAINING_PROBES, context)
        early_stopping = None
        if split.validation is not None and split.combined is None:
            validation_monitor = self._make_monitor(split.validation, N_VALIDATION_PROBES, context)
            early_stopping = EarlyStopping(
                validation_monitor, stage.n_epochs, context.process_group
            )
            early_stopping.evaluate_model(self.algorithm.model, 0)
        self._run_stage(split.trainable, stage, monitor, early_stopping, context)
        if self.was_stopped_by_callback:
            return
        if early_stopping is not None:
            self._restore_selected_model(early_stopping)
        self._reweight_modes(split.trainable, context)

    def _restart_optimizer(
        self, model: BoltzmannMachine, data: Dataset, context: ExecutionContext
    ) -> None:
        machine = model.to(context.engine)
        n_chains = max(self.config.sampler.n_chains, context.process_group.size)
        rows = context.rng.choice(data.row_indices, n_chains)
        visible_mean = context.engine.asarray(self.independent_units.compute_marginal_mean())
        self.algorithm = MaximumLikelihood(
            machine,
            self.config,
            impute_visible_means(machine, data.load_values(rows), visible_mean),
            visible_mean,
            context.make_random_stream(),
            context.process_group,
        )

    def _compute_scores(
        self, data: Dataset, monitor: Monitor[BoltzmannMachine], model: BoltzmannMachine
    ) -> EvaluationResult:
        return evaluate_machine(model, self.independent_units, data, monitor)

    def _make_monitor(
        self, data: Dataset, n_probes: int, context: ExecutionContext
    ) -> Monitor[BoltzmannMachine]:
        return make_pseudo_likelihood_monitor(self.independent_units, data, n_probes, context.rng)

    def _reweight_modes(self, data: Dataset, context: ExecutionContext) -> None:
        """Run mode reweighting, with at most a third of the Gibbs sweep count of training."""
        config = self.config
        n_sweeps = config.optimization.n_epochs * len(data) * config.sampler.n_steps / 3
        if not config.reweight_modes or n_sweeps < mode_reweighting.MIN_SWEEPS:
            return
        machine = self.algorithm.model
        clusters = mode_reweighting.fit_cluster_components(
            machine, data, self.algorithm.visible_mean, context.rng
        )
        if not clusters:
            return
        self._cluster_components = [units.to(get_numpy_engine()) for units in clusters]
        components = [self.independent_units.to(machine.engine), *clusters]
        n_sweeps = min(n_sweeps, mode_reweighting.MAX_SWEEPS)
        with context.report_progress(f"{self.name.title}, mode reweighting") as report:
            mode_reweighting.reweight_modes(machine, components, n_sweeps, context, report)
