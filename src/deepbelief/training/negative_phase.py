"""Estimators of the negative phase of the likelihood gradient: E[v h] under the model."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

from deepbelief.engine import Array, ArrayTree, LinearOperator, RandomStream
from deepbelief.exceptions import InputError
from deepbelief.inference.enumeration import is_within_enumeration_budget, select_enumerated_layer
from deepbelief.inference.gibbs import run_gibbs
from deepbelief.inference.label_posterior import LabelPosterior
from deepbelief.inference.mode_jump import run_mode_jump
from deepbelief.inference.parallel_tempering import TemperatureLadder
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.training.config import SamplerConfig

_MAX_JUMP_TARGETS = 128  # A mode jump compares every chain with every target.
_MIN_LOG_PROBABILITY = -45  # Smaller weights are negligible, and slow as subnormal numbers.


class PhaseSamples(NamedTuple):
    """Weighted rows of one phase. One layer holds states, and the other its conditional means."""

    v: Array
    h: Array
    weights: Array
    field: Array
    """The input of the layer that holds means, or None if no shape parameter needs it."""
    averaged_layer: int = 1
    """The index of the layer that holds means: 0 for visible and 1 for hidden."""

    @classmethod
    def from_visible(
        cls, rbm: BoltzmannMachine[LinearOperator], v: Array, field: Array, weights: Array
    ) -> Self:
        """Build the samples from the visible states `v` and their hidden `field`, v W."""
        return cls(v, rbm.hidden.mean(field), weights, field)


class NegativePhaseSampler(ABC):
    def __init__(self, rbm: BoltzmannMachine, config: SamplerConfig, initial_v: Array) -> None:
        """Initialize this process's chains, one for each row of `initial_v`."""
        self.rbm = rbm
        self.config = config
        self._chain_weights = rbm.engine.asarray(np.full(len(initial_v), 1 / len(initial_v)))

    @abstractmethod
    def draw_samples(self, positive: PhaseSamples, random: RandomStream) -> PhaseSamples:
        """Return samples of the model, with the same total weight as `positive`."""

    def get_state_views(self) -> dict[str, ArrayTree]:
        """Return views of the arrays that persist between updates."""
        return {}

    def _get_quantized_model(self, n_chains: int) -> BoltzmannMachine[LinearOperator]:
        """Return the model for Gibbs steps, with weights quantized only if all units are binary."""
        rbm = self.rbm
        if not (rbm.visible.binary and rbm.hidden.binary):
            return rbm
        weights = rbm.weights.quantize_for_binary_inputs(n_chains * self.config.n_steps)
        return rbm if weights is rbm.weights else BoltzmannMachine(*rbm.layers, weights)

    def _run_gibbs_steps(
        self, rbm: BoltzmannMachine[LinearOperator], visible_field: Array, random: RandomStream
    ) -> tuple[Array, Array]:
        """Complete the Gibbs steps from the first visible field. Return the final v, and v W."""
        v = rbm.visible.sample(visible_field, random)
        v = run_gibbs(rbm, v, self.config.n_steps - 1, random)
        return v, rbm.weights.forward(v)


class CDSampler(NegativePhaseSampler):
    """Contrastive divergence (Hinton 2002): `n_steps` Gibbs steps from the batch."""

    def draw_samples(self, positive: PhaseSamples, random: RandomStream) -> PhaseSamples:
        rbm = self._get_quantized_model(len(positive.field))
        h = rbm.hidden.sample(positive.field, random)
        v, field = self._run_gibbs_steps(rbm, rbm.weights.adjoint(h), random)
        return PhaseSamples.from_visible(rbm, v, field, positive.weights)


class PCDSampler(NegativePhaseSampler):
    """Persistent contrastive divergence (Tieleman 2008): chains continue across updates.

    A chain is stored as its hidden field v W, which saves one of four matrix products.
    """

    def __init__(self, rbm: BoltzmannMachine, config: SamplerConfig, initial_v: Array) -> None:
        super().__init__(rbm, config, initial_v)
        self._field = rbm.weights.forward(initial_v)
        self._chain_indices = rbm.engine.as_indices(np.arange(len(initial_v)))

    def get_state_views(self) -> dict[str, ArrayTree]:
        return {"hidden_field": self._field}

    def draw_samples(self, positive: PhaseSamples, random: RandomStream) -> PhaseSamples:
        rbm = self._get_quantized_model(len(self._field))
        h = rbm.hidden.sample(self._field, random)
        if self.config.use_mode_jumps:
            # Batches are shuffled, so a fixed index into one selects a random training row.
            targets = positive.field[:_MAX_JUMP_TARGETS]
            proposals = self._chain_indices % len(targets)
            visible_field = run_mode_jump(rbm, h, targets, proposals, random)
        else:
            visible_field = rbm.weights.adjoint(h)
        v, field = self._run_gibbs_steps(rbm, visible_field, random)
        self._field[...] = field
        weights = self._chain_weights * positive.weights.sum()
        return PhaseSamples.from_visible(rbm, v, field, weights)


class TemperingSampler(NegativePhaseSampler):
    """Parallel tempering (Desjardins et al. 2010): the persistent chains at beta = 1."""

    def __init__(self, rbm: BoltzmannMachine, config: SamplerConfig, initial_v: Array) -> None:
        super().__init__(rbm, config, initial_v)
        self._ladder = TemperatureLadder(rbm, initial_v, config.n_temperatures)

    def get_state_views(self) -> dict[str, ArrayTree]:
        return {"hidden_field": self._ladder.field}

    def draw_samples(self, positive: PhaseSamples, random: RandomStream) -> PhaseSamples:
        for _ in range(self.config.n_steps):
            v, field = self._ladder.step(random)
        weights = self._chain_weights * positive.weights.sum()
        return PhaseSamples.from_visible(self.rbm, v, field, weights)


class ExactSampler(NegativePhaseSampler):
    """Every state of the smaller discrete layer, weighted by its marginal probability."""

    def __init__(self, rbm: BoltzmannMachine, config: SamplerConfig, initial_v: Array) -> None:
        super().__init__(rbm, config, initial_v)
        if not is_within_enumeration_budget(rbm):
            raise InputError(
                f"A model of {rbm.visible.size} visible and {rbm.hidden.size} hidden units is too "
                "large for `method='exact'`, which needs a discrete layer of at most about 16 "
                "binary units. Use `method='pcd'`."
            )
        self._enumerated_layer = select_enumerated_layer(rbm)
        layer = rbm.layers[self._enumerated_layer]
        self._states = rbm.engine.asarray(layer.make_states(np.arange(layer.n_states)))

    def draw_samples(self, positive: PhaseSamples, random: RandomStream) -> PhaseSamples:
        rbm = self.rbm
        xp = rbm.engine.xp
        averaged_layer = 1 - self._enumerated_layer
        apply_weights = rbm.weights.forward if averaged_layer else rbm.weights.adjoint
        field = apply_weights(self._states)
        energies = rbm.layers[self._enumerated_layer].energy(self._states)
        log_weights = rbm.layers[averaged_layer].log_normalizer(field) - energies
        log_probabilities = rbm.engine.log_softmax(log_weights[None])[0]
        probabilities = xp.exp(xp.clip(log_probabilities, _MIN_LOG_PROBABILITY, None))
        weights = probabilities * positive.weights.sum()
        means = rbm.layers[averaged_layer].mean(field)
        if averaged_layer:
            return PhaseSamples(self._states, means, weights, field, averaged_layer)
        return PhaseSamples(means, self._states, weights, field, averaged_layer)


SAMPLERS: dict[str, type[NegativePhaseSampler]] = {
    "pcd": PCDSampler,
    "cd": CDSampler,
    "tempering": TemperingSampler,
    "exact": ExactSampler,
}


def add_discriminative_samples(
    rbm: BoltzmannMachine,
    generative: PhaseSamples,
    discriminative: PhaseSamples,
    discriminative_weight: float,
) -> PhaseSamples:
    """Return the negative phase of (1 - w) log p(x, y) + w log p(y | x), for the weight w.

    This is the hybrid objective of Larochelle and Bengio (2008).
    """
    concat_rows = rbm.engine.concat_rows
    weights = [
        (1 - discriminative_weight) * generative.weights,
        discriminative_weight * discriminative.weights,
    ]
    return PhaseSamples(
        concat_rows([generative.v, discriminative.v]),
        concat_rows([generative.h, discriminative.h]),
        concat_rows(weights),
        None,
    )


def resample_labels(
    rbm: BoltzmannMachine, positive: PhaseSamples, random: RandomStream
) -> PhaseSamples:
    """Return the negative phase of log p(y | x): the data, with each label drawn from p(y | x)."""
    posterior = LabelPosterior(rbm)
    labels = rbm.engine.xp.argmax(positive.v[:, posterior.first_label_unit :], axis=1)
    feature_field = positive.field - posterior.fields[labels]
    sampled_labels = random.sample_categorical(posterior.compute_scores(feature_field))
    v = positive.v + (posterior.states[sampled_labels] - posterior.states[labels])
    field = feature_field + posterior.fields[sampled_labels]
    return PhaseSamples.from_visible(rbm, v, field, positive.weights)
