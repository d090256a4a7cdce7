"""Training settings. Every value is explicit: the estimators resolve "auto" before training."""

from dataclasses import dataclass

from deepbelief.engine import Optimizer


@dataclass(frozen=True, kw_only=True)
class OptimizationConfig:
    n_epochs: int
    batch_size: int
    learning_rate: float
    """The peak learning rate of the schedule."""
    optimizer: Optimizer


@dataclass(frozen=True, kw_only=True)
class SamplerConfig:
    """Settings of the negative-phase sampler."""

    method: str
    """A key of `negative_phase.SAMPLERS`."""
    n_steps: int
    n_chains: int
    n_temperatures: int
    use_mode_jumps: bool


@dataclass(frozen=True, kw_only=True)
class Penalties:
    """Regularizers of the mean log-likelihood, in addition to the optimizer's weight decay."""

    sparsity_target: float | None = None
    """Adds target - mean(h) to the hidden means of the data (Hinton 2010, section 11)."""
    l1: float = 0.0
    """The penalty l1 sum |W|."""
    l1_squared: float = 0.0
    """l1_squared / (2 n_visible) sum_j (sum_i |W_ij|)^2 (Tubiana, Cocco and Monasson 2019)."""


@dataclass(frozen=True, kw_only=True)
class RefinementConfig:
    """Settings for training a machine that was initialized from already trained layers."""

    n_epochs: int
    adapt_epochs: bool
    """Whether `n_epochs` is multiplied by the first layer's `best_epoch_fraction`."""
    adapt_weight_decay: bool
    """Whether `make_refinement_config` rescales the optimizer's weight decay."""


@dataclass(frozen=True, kw_only=True)
class MachineConfig:
    """Settings for maximum-likelihood training of one Boltzmann machine."""

    n_hidden: int
    hidden_kind: str
    optimization: OptimizationConfig
    refinement: RefinementConfig
    sampler: SamplerConfig
    penalties: Penalties
    centered: bool
    mean_field_steps: int
    discriminative_weight: float
    sample_inputs: bool
    """Whether the data are probabilities, from which each update samples binary states."""
    reweight_modes: bool
    warn_if_no_gain: bool


@dataclass(frozen=True, kw_only=True)
class BackpropConfig:
    optimization: OptimizationConfig
    dropout: float
    input_dropout: float
    label_smoothing: float
    allow_cross_validation: bool = False
    """Whether cross-validation may select fewer epochs if the validation set is inconclusive."""
    n_required_inputs: int | None = None
    """The number of inputs before the features that cross-validation may drop, if any."""
