"""The mutable training state, as trees of named arrays.

The leaves are views of the arrays that an update modifies in place. Their names are the keys
of a checkpoint.
"""

from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np

from deepbelief.engine import ArrayTree, ColumnViews, Engine, RandomStream
from deepbelief.models.belief_network import BeliefNetwork
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.models.feedforward import FeedforwardNetwork


class Model(Protocol):
    """The model interface that the training loop requires."""

    @property
    def engine(self) -> Engine: ...

    def to(self, engine: Engine) -> Self: ...

    def compute_max_abs_parameter(self) -> float: ...


@dataclass(kw_only=True)
class TrainState:
    parameters: dict[str, ArrayTree]
    """The arrays used after training: the model parameters and any running means."""
    optimizer_state: dict[str, ArrayTree]
    sampler_state: dict[str, ArrayTree] = field(default_factory=dict)
    """Persistent chains, which differ between processes."""
    random: RandomStream
    """The rank-local random stream of the updates."""
    step: int = 0
    """The number of completed updates."""


def get_parameter_views(model: Model) -> dict[str, ArrayTree]:
    match model:
        case BoltzmannMachine():
            return {
                "weights": model.weights.get_views(),
                "visible": model.visible.parameters,
                "hidden": model.hidden.parameters,
            }
        case BeliefNetwork():
            return {
                "top": get_parameter_views(model.top),
                "directed": [get_parameter_views(machine) for machine in model.directed],
                "recognition": [get_parameter_views(machine) for machine in model.recognition],
            }
        case FeedforwardNetwork():
            layers = [
                {"weights": layer.weights.get_views(), "bias": layer.bias} for layer in model.layers
            ]
            return {"layers": layers}
    raise TypeError(f"{type(model).__name__} has no named parameters.")


def copy_tree_to_host(engine: Engine, views: ArrayTree) -> ArrayTree:
    """Return a tree of the same structure, whose leaves are NumPy copies in row-major layout."""
    match views:
        case ColumnViews():
            return np.concatenate([engine.to_numpy(part) for part in views.parts], axis=-1)
        case dict():
            return {name: copy_tree_to_host(engine, child) for name, child in views.items()}
        case list():
            return [copy_tree_to_host(engine, child) for child in views]
    return engine.to_numpy(views).copy()


def load_tree_in_place(engine: Engine, views: ArrayTree, values: Any) -> None:
    """Overwrite `views` with the host arrays `values`, whose keys and shapes must be equal."""
    match views:
        case ColumnViews():
            offsets = np.cumsum([part.shape[-1] for part in views.parts])[:-1]
            load_tree_in_place(engine, views.parts, np.split(values, offsets, axis=-1))
        case dict():
            if views.keys() != values.keys():
                raise ValueError(f"expected the keys {sorted(views)}, got {sorted(values)}")
            for name, child in views.items():
                load_tree_in_place(engine, child, values[name])
        case list():
            for child, child_values in zip(views, values, strict=True):
                load_tree_in_place(engine, child, child_values)
        case _:
            if tuple(views.shape) != values.shape:
                raise ValueError(f"expected the shape {tuple(views.shape)}, got {values.shape}")
            views[...] = engine.asarray(values)


def copy_parameters(source: Model, destination: Model) -> None:
    values = copy_tree_to_host(source.engine, get_parameter_views(source))
    load_tree_in_place(destination.engine, get_parameter_views(destination), values)
