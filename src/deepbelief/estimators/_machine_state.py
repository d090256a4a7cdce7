"""The fitted state of an RBM or a deep Boltzmann machine."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Self

import numpy as np

from deepbelief.engine import Engine
from deepbelief.estimators._fitted_state import FittedState, decode_common_fields
from deepbelief.estimators._imputation_shrinkage import ImputationShrinkage
from deepbelief.estimators._incremental import IncrementalTrainer
from deepbelief.inference.marginalization import Marginalizer
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.models.spectral_constraint import check_normalizable
from deepbelief.serialization.model_codecs import (
    decode_machine,
    decode_units,
    encode_machine,
    encode_units,
)
from deepbelief.serialization.trees import Tree, consume_keys, map_optional
from deepbelief.training.machine_trainer import MachineTrainer
from deepbelief.units import Units
from deepbelief.utils.random import draw_seed


@dataclass(frozen=True, kw_only=True, eq=False)
class MachineState(FittedState):
    machine: BoltzmannMachine
    base_components: list[Units]
    """The base distributions of AIS: independent units fitted to the data and to each cluster.

    Empty for a model that was built from parameters.
    """
    seed: int
    """The seed of all stochastic scores, which makes them deterministic."""
    incremental_trainer: IncrementalTrainer[MachineTrainer] | None = None
    imputation_shrinkage: ImputationShrinkage | None = None

    def get_machine(self, engine: Engine) -> BoltzmannMachine:
        return self.cache.get_or_compute(("machine", engine), lambda: self.machine.to(engine))

    def make_marginalizer(self) -> Marginalizer:
        units = self.base_components[0] if self.base_components else self.machine.visible
        return Marginalizer(self.machine, units.compute_marginal_mean())

    def get_weight_matrices(self) -> list[np.ndarray]:
        return self.machine.get_weight_matrices()

    def to_tree(self) -> Tree:
        return self.encode_common_fields() | {
            "machine": encode_machine(self.machine),
            "base_components": [encode_units(units) for units in self.base_components],
            "seed": self.seed,
            "imputation_shrinkage": map_optional(
                ImputationShrinkage.to_tree, self.imputation_shrinkage
            ),
        }

    @classmethod
    def from_tree(cls, tree: Tree, device: str) -> Self:
        with consume_keys(tree) as node:
            state = cls(
                machine=decode_machine(node.pop("machine")),
                base_components=[decode_units(units) for units in node.pop("base_components")],
                seed=node.pop("seed"),
                imputation_shrinkage=map_optional(
                    ImputationShrinkage.from_tree, node.pop("imputation_shrinkage")
                ),
                **decode_common_fields(node),
            )
        state._check_consistency()
        return state

    def _check_consistency(self) -> None:
        check_normalizable(self.machine)
        if self.imputation_shrinkage is not None:
            self.imputation_shrinkage.check_shapes(self.columns.encoder)
        visible = self.machine.visible.layout
        layout_pairs = [(units.layout, visible) for units in self.base_components]
        layout_pairs.append(
            (self.columns.encoder.layout, visible.take_leading_units(self.machine.n_observed))
        )
        for actual, expected in layout_pairs:
            if not all(map(np.array_equal, actual, expected)):
                raise ValueError(
                    f"a layout of {actual.n_units} units does not match the machine's visible "
                    f"layout of {expected.n_units} units"
                )


def peek_seeds(rng: np.random.Generator, n_seeds: int) -> list[int]:
    """Return `n_seeds` seeds without advancing `rng`, so that snapshots do not alter training."""
    rng = deepcopy(rng)
    return [draw_seed(rng) for _ in range(n_seeds)]
