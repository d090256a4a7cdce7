"""Hyperparameter constraints, attached to field types as `Annotated` metadata.

scikit-learn's equivalents are private.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Annotated, Any, Literal

import numpy as np

from deepbelief.exceptions import InputError
from deepbelief.units import UNIT_TYPES


@dataclass(frozen=True)
class Constraint:
    is_satisfied_by: Callable[[Any], bool]
    description: str

    def __or__(self, other: "Constraint") -> "Constraint":
        return Constraint(
            lambda value: self.is_satisfied_by(value) or other.is_satisfied_by(value),
            f"{self.description} or {other.description}",
        )

    def check_value(self, name: str, value: object, estimator_name: str | None = None) -> None:
        if not self.is_satisfied_by(value):
            subject = f"`{name}` of {estimator_name}" if estimator_name else f"`{name}`"
            raise InputError(f"{subject} must be {self.description}; got {value!r}.")


def allow_options(*options: str | None) -> Constraint:
    return Constraint(
        lambda value: isinstance(value, str | None) and value in options,
        " or ".join(map(repr, options)),
    )


def allow_integers(minimum: int, maximum: float = math.inf) -> Constraint:
    def is_satisfied_by(value: Any) -> bool:
        is_integer = isinstance(value, Integral) and not isinstance(value, bool)
        return is_integer and minimum <= value <= maximum

    bounds = f">= {minimum}" if maximum == math.inf else f"in [{minimum}, {maximum}]"
    return Constraint(is_satisfied_by, f"an integer {bounds}")


def allow_numbers(is_in_range: Callable[[float], bool], description: str) -> Constraint:
    return Constraint(
        lambda value: isinstance(value, Real) and is_in_range(float(value)),
        f"a number {description}",
    )


def allow_collections(
    types: tuple[type, ...], item_constraint: Constraint, description: str
) -> Constraint:
    """Allow a non-empty collection whose items (mapping values) satisfy `item_constraint`."""

    def is_satisfied_by(collection: Any) -> bool:
        if not isinstance(collection, types) or not len(collection):  # type: ignore[arg-type]
            return False
        items: Any = collection.values() if isinstance(collection, Mapping) else collection
        return all(map(item_constraint.is_satisfied_by, items))

    return Constraint(is_satisfied_by, description)


def allow_unit_types(*, exclude: str | None = None) -> Constraint:
    """Allow the keys that `UNIT_TYPES` has at the time of the check, except `exclude`."""
    return Constraint(
        lambda value: isinstance(value, str) and value in UNIT_TYPES and value != exclude,
        " or ".join(repr(kind) for kind in UNIT_TYPES if kind != exclude),
    )


AUTO = allow_options("auto")
NONE = allow_options(None)
BOOLEAN = Constraint(lambda value: isinstance(value, Integral | np.bool_), "True or False")
NON_NEGATIVE = allow_numbers(lambda value: 0 <= value < math.inf, ">= 0")
OPEN_UNIT_INTERVAL = allow_numbers(lambda value: 0 < value < 1, "in (0, 1)")
_POSITIVE = allow_numbers(lambda value: 0 < value < math.inf, "> 0")
_HALF_OPEN_UNIT_INTERVAL = allow_numbers(lambda value: 0 <= value < 1, "in [0, 1)")
_GENERATOR = Constraint(
    lambda value: isinstance(value, np.random.RandomState | np.random.Generator),
    "a NumPy generator",
)
_LAYER_SIZES = allow_collections(
    (Sequence, np.ndarray), allow_integers(1), "a sequence of layer sizes, such as (500, 500)"
)
RANDOM_STATE = NONE | allow_integers(0) | _GENERATOR

# Plain assignments, since a `type` statement would hide the metadata from `dataclasses.fields`.
Auto = Literal["auto"]
AutoCount = Annotated[int | Auto, AUTO | allow_integers(1)]
AutoCountOrZero = Annotated[int | Auto, AUTO | allow_integers(0)]
AutoFraction = Annotated[float | Auto, AUTO | _HALF_OPEN_UNIT_INTERVAL]
AutoPositive = Annotated[float | Auto, AUTO | _POSITIVE]
Flag = Annotated[bool, BOOLEAN]
Fraction = Annotated[float, _HALF_OPEN_UNIT_INTERVAL]
LayerSizes = Annotated[Sequence[int] | int | Auto, AUTO | _LAYER_SIZES | allow_integers(1)]
NonNegative = Annotated[float, NON_NEGATIVE]
RandomState = Annotated[int | np.random.RandomState | np.random.Generator | None, RANDOM_STATE]


def resolve_auto[T](value: T | Auto, default: T) -> T:
    return default if is_auto(value) else value  # type: ignore[return-value]


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def resolve_layer_sizes(sizes: LayerSizes, default: Sequence[int]) -> list[int]:
    return np.atleast_1d(default if is_auto(sizes) else sizes).tolist()


def resolve_layer_index(layer: int, n_layers: int) -> int:
    """Return the non-negative index of a hidden layer. `layer=-1` is the top layer."""
    allow_integers(-n_layers, n_layers - 1).check_value("layer", layer)
    return int(layer) % n_layers


def make_rng(random_state: RandomState) -> np.random.Generator:
    """Return a generator for `random_state`, seeded by the operating system if it is None."""
    RANDOM_STATE.check_value("random_state", random_state)
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    return np.random.default_rng(random_state)
