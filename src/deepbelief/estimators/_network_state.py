"""The fitted state of a feed-forward network, and the features that are appended to its input."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from deepbelief.engine import Array, Engine
from deepbelief.estimators._fitted_state import FittedState, decode_common_fields
from deepbelief.estimators._incremental import IncrementalTrainer
from deepbelief.export.ops import ExportStep, make_mean_field_step, make_piecewise_linear_step
from deepbelief.inference.marginalization import Marginalizer
from deepbelief.inference.mean_field import compute_layer_means
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.models.feedforward import FeedforwardNetwork
from deepbelief.preprocessing.piecewise_linear import PiecewiseLinearEncoder
from deepbelief.preprocessing.target_encoders import TargetEncoder
from deepbelief.serialization.input_codecs import (
    decode_piecewise_linear,
    decode_target_encoder,
    encode_piecewise_linear,
    encode_target_encoder,
)
from deepbelief.serialization.model_codecs import (
    decode_marginalizer,
    decode_network,
    encode_marginalizer,
    encode_network,
)
from deepbelief.serialization.trees import Tree, consume_keys, map_optional
from deepbelief.training.network_trainer import NetworkTrainer

_MEAN_FIELD_STEPS = 10


@dataclass(frozen=True)
class InputExpansion:
    """The features appended to the visible units in the network input. At most one field is set."""

    piecewise_linear: PiecewiseLinearEncoder | None = None
    appends_dbm_means: bool = False
    """Whether to append the means of the second hidden layer of the imputation model, a DBM."""

    def make_function(self, marginalizer: Marginalizer) -> Callable[[Array], Array] | None:
        """Return the map from units to the network's input, on the marginalizer's engine."""
        engine = marginalizer.engine
        if self.appends_dbm_means:
            return partial(_append_second_layer_means, marginalizer.machine)
        if self.piecewise_linear is not None:
            return partial(self.piecewise_linear.to(engine).append_features, engine)
        return None

    def make_export_steps(self, machine: BoltzmannMachine) -> list[ExportStep]:
        if self.appends_dbm_means:
            layers = [0] if machine.block_operator is None else [0, 2]
            return [make_mean_field_step(machine, _MEAN_FIELD_STEPS, layers)]
        if self.piecewise_linear is not None:
            return [make_piecewise_linear_step(self.piecewise_linear, machine.n_observed)]
        return []


@dataclass(frozen=True, kw_only=True, eq=False)
class NetworkState(FittedState):
    network: FeedforwardNetwork
    imputation_model: Marginalizer
    """The machine that pretrained the first layer, which is kept to impute missing values."""
    expansion: InputExpansion
    target_encoder: TargetEncoder | None
    incremental_trainer: IncrementalTrainer[NetworkTrainer] | None = None

    @property
    def hidden_layer_sizes(self) -> list[int]:
        """The size of each hidden layer; for an autoencoder, of each encoder layer."""
        code_layer = self.network.code_layer
        layers = self.network.layers[: -1 if code_layer is None else code_layer + 1]
        return [len(layer.bias) for layer in layers]

    def get_network(self, engine: Engine) -> FeedforwardNetwork:
        return self.cache.get_or_compute(("network", engine), lambda: self.network.to(engine))

    def get_expansion_function(self, engine: Engine) -> Callable[[Array], Array] | None:
        if self.expansion.piecewise_linear is None and not self.expansion.appends_dbm_means:
            return None
        return self.cache.get_or_compute(
            ("expansion", engine),
            lambda: self.expansion.make_function(self.get_marginalizer(engine)),
        )

    def make_marginalizer(self) -> Marginalizer:
        return self.imputation_model

    def get_weight_matrices(self) -> list[np.ndarray]:
        return [layer.weights.to_matrix() for layer in self.network.layers]

    def to_tree(self) -> Tree:
        return self.encode_common_fields() | {
            "network": encode_network(self.network),
            "imputation_model": encode_marginalizer(self.imputation_model),
            "piecewise_linear": map_optional(
                encode_piecewise_linear, self.expansion.piecewise_linear
            ),
            "appends_dbm_means": self.expansion.appends_dbm_means,
            "target_encoder": map_optional(encode_target_encoder, self.target_encoder),
        }

    @classmethod
    def from_tree(cls, tree: Tree, device: str) -> Self:
        with consume_keys(tree) as node:
            piecewise_linear = map_optional(decode_piecewise_linear, node.pop("piecewise_linear"))
            return cls(
                network=decode_network(node.pop("network")),
                imputation_model=decode_marginalizer(node.pop("imputation_model")),
                expansion=InputExpansion(piecewise_linear, node.pop("appends_dbm_means")),
                target_encoder=map_optional(decode_target_encoder, node.pop("target_encoder")),
                **decode_common_fields(node),
            )


def _append_second_layer_means(machine: BoltzmannMachine, v: Array) -> Array:
    means = compute_layer_means(machine, v, _MEAN_FIELD_STEPS)
    return machine.engine.xp.concat([v, *means[2:3]], axis=1)
