"""The base distribution of annealing: a uniform mixture of factorial distributions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from deepbelief.engine import Array, LinearOperator, RandomStream
from deepbelief.inference.gibbs import Clamp
from deepbelief.units import Units


class BaseDistribution(NamedTuple):
    """q(v) = mean_k q_k(v), with log q_k(v) = fields[k].v - U(v) - log_normalizers[k]."""

    units: Units
    """The first component, which defines the energy U."""
    fields: Array
    """Each component's bias minus that of `units`, of shape (n_components, n_visible)."""
    field_operator: LinearOperator
    """The operator that multiplies by the transpose of `fields`."""
    log_normalizers: Array

    @classmethod
    def from_components(cls, components: Sequence[Units]) -> BaseDistribution:
        """Build the mixture of `components`, which must differ only in their biases."""
        units = components[0]
        engine = units.engine
        fields = engine.xp.stack([component.bias - units.bias for component in components])
        return cls(units, fields, engine.make_operator(fields.T), units.log_normalizer(fields))

    @property
    def n_components(self) -> int:
        return len(self.fields)

    def compute_scores(self, v: Array) -> Array:
        """Return log q_k(v) + U(v), of shape (n_rows, n_components)."""
        if self.n_components == 1:
            return self.units.engine.zeros((len(v), 1)) - self.log_normalizers
        return self.field_operator.forward(v) - self.log_normalizers

    def sample(self, n_samples: int, random: RandomStream, clamp: Clamp | None = None) -> Array:
        """Draw from q, conditioned on the clamped units if `clamp` is given."""
        if clamp:
            logits = self._compute_clamped_log_likelihoods(clamp)
        else:
            logits = self.units.engine.zeros((n_samples, self.n_components))
        v = self.units.sample(self.fields[random.sample_categorical(logits)], random)
        return clamp.apply(v) if clamp else v

    def _compute_clamped_log_likelihoods(self, clamp: Clamp) -> Array:
        """Return log q_k(clamped values) up to a constant per row, as (n_rows, n_components)."""
        is_clamped = 1 - clamp.free
        log_normalizers = [self.units.log_normalizer(field * is_clamped) for field in self.fields]
        linear_terms = self.field_operator.forward(clamp.values)
        return linear_terms - self.units.engine.xp.stack(log_normalizers, axis=1)
