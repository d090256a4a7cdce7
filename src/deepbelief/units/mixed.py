"""A layer with variables of several kinds, which delegates to one sublayer per kind."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from deepbelief.engine import Array, Engine, RandomStream
from deepbelief.units.base import UNIT_TYPES, Parameters, Units
from deepbelief.units.layout import Layout


class _KindGroup(NamedTuple):
    """The variables of one kind, and their indices in the mixed layer."""

    template: Units
    """A layer of this group's variables, with all parameters set to 0."""
    variable_indices: np.ndarray
    unit_indices: np.ndarray
    device_unit_indices: Array


def _make_kind_group(engine: Engine, layout: Layout, kind: str) -> _KindGroup:
    has_kind = layout.kinds == kind
    template = UNIT_TYPES[kind](engine, layout.select_variables(has_kind))
    unit_indices = np.flatnonzero(has_kind[layout.variable_indices])
    return _KindGroup(
        template, np.flatnonzero(has_kind), unit_indices, engine.as_indices(unit_indices)
    )


class Mixed(Units):
    """A layer of several unit kinds. A parameter is 0 for the units whose kind lacks it."""

    def __init__(self, engine: Engine, layout: Layout) -> None:
        self._groups = [_make_kind_group(engine, layout, kind) for kind in np.unique(layout.kinds)]
        # The permutation from units grouped by kind to units in layout order.
        self._unit_order = np.argsort(
            np.concatenate([group.unit_indices for group in self._groups])
        )
        self._device_unit_order = engine.as_indices(self._unit_order)
        templates = [group.template for group in self._groups]
        shape_names = {name for template in templates for name in template.shape_names}
        self.shape_names = tuple(sorted(shape_names))
        self.binary = all(template.binary for template in templates)
        super().__init__(engine, layout)

    def mean(self, field: Array) -> Array:
        return self._merge_by_kind(
            [layer.mean(columns) for layer, columns in self._split_by_kind(field)]
        )

    def sample(self, field: Array, random: RandomStream) -> Array:
        return self._merge_by_kind(
            [layer.sample(columns, random) for layer, columns in self._split_by_kind(field)]
        )

    def energy(self, x: Array) -> Array:
        return sum(layer.energy(columns) for layer, columns in self._split_by_kind(x))

    def log_normalizer(self, field: Array) -> Array:
        return sum(layer.log_normalizer(columns) for layer, columns in self._split_by_kind(field))

    def matching(self, mean: np.ndarray, variance: np.ndarray, n_rows: float) -> Self:
        sublayers = [
            group.template.matching(mean[group.unit_indices], variance[group.unit_indices], n_rows)
            for group in self._groups
        ]
        return self._merge_sublayers(sublayers)

    def interpolate(self, base: Self, beta: float) -> Self:
        layer_pairs = zip(self._make_sublayers(), base._make_sublayers(), strict=True)
        sublayers = [layer.interpolate(base_layer, beta) for layer, base_layer in layer_pairs]
        return self._merge_sublayers(sublayers)

    def shape_statistics(self, x: Array) -> Parameters:
        statistics = [layer.shape_statistics(columns) for layer, columns in self._split_by_kind(x)]
        return self._merge_by_name(statistics, (len(x),))

    def mean_shape_statistics(self, field: Array) -> Parameters:
        statistics = [
            layer.mean_shape_statistics(columns) for layer, columns in self._split_by_kind(field)
        ]
        return self._merge_by_name(statistics, (len(field),))

    def constrain(self) -> None:
        for layer, group in zip(self._make_sublayers(), self._groups, strict=True):
            layer.constrain()
            for name in layer.shape_names:
                self.parameters[name][group.device_unit_indices] = layer.parameters[name]

    @property
    def tail_scale(self) -> Array:
        return self._merge_by_kind([layer.tail_scale for layer in self._make_sublayers()])

    @property
    def n_levels(self) -> np.ndarray:
        n_levels = np.empty(len(self.layout.kinds))
        for group in self._groups:
            n_levels[group.variable_indices] = group.template.n_levels
        return n_levels

    def from_levels(self, levels: np.ndarray) -> np.ndarray:
        states = [
            group.template.from_levels(levels[:, group.variable_indices]) for group in self._groups
        ]
        return self._merge_on_host(states)

    def alternative(self, x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        state_proposal_pairs = [
            group.template.alternative(x[:, group.unit_indices], rng) for group in self._groups
        ]
        states, proposals = zip(*state_proposal_pairs, strict=True)
        return self._merge_on_host(states), self._merge_on_host(proposals)

    def _make_sublayers(self) -> list[Units]:
        """Return one layer per kind, with a copy of its current parameters."""
        sublayers = []
        for group in self._groups:
            indices = group.device_unit_indices
            values = {name: self.parameters[name][indices] for name in group.template.parameters}
            sublayers.append(group.template.with_parameters(values))
        return sublayers

    def _split_by_kind(self, values: Array) -> Iterator[tuple[Units, Array]]:
        """Yield each kind's sublayer with its columns of `values`."""
        for layer, group in zip(self._make_sublayers(), self._groups, strict=True):
            yield layer, self.engine.take_columns(values, group.device_unit_indices)

    def _merge_by_kind(self, blocks: Sequence[Array]) -> Array:
        """Concatenate one block of columns per kind, and restore the layout's column order."""
        return self.engine.take_columns(
            self.engine.xp.concat(blocks, axis=-1), self._device_unit_order
        )

    def _merge_on_host(self, blocks: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(blocks, axis=1).take(self._unit_order, axis=1)

    def _merge_by_name(
        self, named_blocks: Sequence[Parameters], batch_shape: tuple[int, ...] = ()
    ) -> Parameters:
        """Merge one dict per kind, with zeros for the names that a kind lacks."""
        merged_parameters = {}
        for name in dict.fromkeys(name for blocks in named_blocks for name in blocks):
            columns = []
            for blocks, group in zip(named_blocks, self._groups, strict=True):
                if name in blocks:
                    columns.append(blocks[name])
                else:
                    columns.append(self.engine.zeros((*batch_shape, group.template.size)))
            merged_parameters[name] = self._merge_by_kind(columns)
        return merged_parameters

    def _merge_sublayers(self, sublayers: Sequence[Units]) -> Self:
        return self.with_parameters(self._merge_by_name([layer.parameters for layer in sublayers]))
