"""The interface that every unit type implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np

from deepbelief.engine import Array, Engine, RandomStream
from deepbelief.exceptions import InputError
from deepbelief.units.layout import Layout

Parameters = dict[str, Array]

UNIT_TYPES: dict[str, type[Units]] = {}
"""The subclasses of `Units` that define `kind`, keyed by `kind`."""


class Units(ABC):
    """A layer of units with an energy U(x), in which the bias is the linear coefficient of -U.

    Given the `field` from the adjacent layers, the variables are independent, with

        log p(x | field) = field.x - U(x) - log_normalizer(field).

    An `Array` is on `engine`, and an `ndarray` is on the host. All parameters are initially zero.

    Parameters
    ----------
    engine : Engine
        The engine that stores the parameters and performs the arithmetic.
    layout : Layout
        The kind and the number of units of each variable.

    Attributes
    ----------
    kind : str
        The name under which the subclass is registered, as in ``RBM(visible=kind)``.
    support : tuple of (float, float)
        The minimum and the maximum value of a unit.
    binary : bool
        Whether every unit is 0 or 1.
    shiftable : bool
        Whether the family is closed under translation, so that the data may be centered.
    shape_names : tuple of str
        The names of the parameters other than "bias".
    size : int
        The number of units.
    parameters : dict of str to Array of shape (size,)
        The bias and the shape parameters.
    """

    kind: ClassVar[str]
    support: ClassVar[tuple[float, float]]
    binary: bool = False
    shiftable: ClassVar[bool] = False
    shape_names: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            UNIT_TYPES[cls.kind] = cls

    def __init__(self, engine: Engine, layout: Layout) -> None:
        self.engine = engine
        self.layout = layout
        self.size = layout.n_units
        self.parameters = {name: engine.zeros((self.size,)) for name in ("bias", *self.shape_names)}

    # Methods that every unit type implements

    @abstractmethod
    def mean(self, field: Array) -> Array:
        """Compute E[x | field].

        Parameters
        ----------
        field : Array of shape (n_rows, size)
            The input from the adjacent layers, without the bias.

        Returns
        -------
        Array of shape (n_rows, size)
            The conditional means.
        """

    @abstractmethod
    def sample(self, field: Array, random: RandomStream) -> Array:
        """Draw x ~ p(x | field).

        Parameters
        ----------
        field : Array of shape (n_rows, size)
            The input from the adjacent layers, without the bias.
        random : RandomStream
            The source of random numbers on `engine`.

        Returns
        -------
        Array of shape (n_rows, size)
            One sample per row.
        """

    @abstractmethod
    def log_normalizer(self, field: Array) -> Array:
        """Compute log sum_x exp(field.x - U(x)), with an integral for continuous units.

        Parameters
        ----------
        field : Array of shape (n_rows, size)
            The input from the adjacent layers, without the bias.

        Returns
        -------
        Array of shape (n_rows,)
            The sum of the variables' log normalizers.
        """

    @abstractmethod
    def matching(self, mean: np.ndarray, variance: np.ndarray, n_rows: float) -> Self:
        """Fit the parameters by moment matching.

        Parameters
        ----------
        mean, variance : ndarray of shape (size,)
            The sample moments of each unit.
        n_rows : float
            The number of rows that the moments were computed from, for smoothing.

        Returns
        -------
        Units
            A new layer whose moments at zero field approximate `mean` and `variance`.
        """

    @abstractmethod
    def alternative(self, x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Propose a perturbation of every variable, for the pseudo-likelihood.

        Parameters
        ----------
        x : ndarray of shape (n_rows, size)
            The unit values, or their means.
        rng : numpy.random.Generator
            The source of random numbers.

        Returns
        -------
        state : ndarray of shape (n_rows, size)
            A valid state whose expectation is `x`.
        proposal : ndarray of shape (n_rows, size)
            A state that differs from `state` in every variable. The proposal distribution must be
            symmetric: q(proposal | state) = q(state | proposal).
        """

    # Members that discrete unit types override

    @property
    def n_levels(self) -> np.ndarray:
        """The number of values of each variable, as floats; infinite for a continuous one."""
        return np.full(len(self.layout.sizes), np.inf)

    def from_levels(self, levels: np.ndarray) -> np.ndarray:
        """Convert level indices to unit values.

        Parameters
        ----------
        levels : integer ndarray of shape (n_rows, n_variables)
            For each variable, an index in ``range(n_levels)``.

        Returns
        -------
        ndarray of shape (n_rows, size)
            The states.
        """
        raise TypeError(f"{type(self).__name__} units are continuous and have no levels.")

    # Members that unit types with shape parameters override

    def energy(self, x: Array) -> Array:
        """Compute U(x), which by default is -bias.x.

        Parameters
        ----------
        x : Array of shape (n_rows, size)
            The unit values.

        Returns
        -------
        Array of shape (n_rows,)
            The energy of each row.
        """
        return -self.engine.dot(x, self.bias)

    def interpolate(self, base: Self, beta: float) -> Self:
        """Interpolate between two layers for annealing; by default, linearly in the parameters.

        Parameters
        ----------
        base : Units
            A layer with the same layout.
        beta : float
            The interpolation coefficient, from 0 (`base`) to 1 (this layer).

        Returns
        -------
        Units
            The intermediate layer.
        """
        return self.with_parameters(
            {
                name: beta * value + (1 - beta) * base.parameters[name]
                for name, value in self.parameters.items()
            }
        )

    def shape_statistics(self, x: Array) -> Parameters:
        """Compute -dU/dtheta for each shape parameter theta, up to a term independent of `x`.

        Parameters
        ----------
        x : Array of shape (n_rows, size)
            The unit values.

        Returns
        -------
        dict of str to Array of shape (n_rows, size)
            One entry for each of `shape_names`.
        """
        return {}

    def mean_shape_statistics(self, field: Array) -> Parameters:
        """Compute E[shape_statistics(x) | field].

        Parameters
        ----------
        field : Array of shape (n_rows, size)
            The input from the adjacent layers, without the bias.

        Returns
        -------
        dict of str to Array of shape (n_rows, size)
            One entry for each of `shape_names`.
        """
        return {}

    def constrain(self) -> None:  # noqa: B027
        """Clip the shape parameters to their valid range, in place, after a gradient step."""

    @property
    def tail_scale(self) -> Array:
        """The larger standard deviation of each unit's Gaussian tails; 0 for a bounded unit."""
        return self.engine.zeros((self.size,))

    # Members that are common to all unit types

    @property
    def bias(self) -> Array:
        """The linear coefficient of -U, of shape (size,)."""
        return self.parameters["bias"]

    @property
    def log_n_states(self) -> float:
        """The logarithm of the number of joint states; infinite if any unit is continuous."""
        return float(np.log(self.n_levels).sum())

    @property
    def n_states(self) -> int:
        """The number of joint states of a discrete layer."""
        return int(np.prod(self.n_levels))

    def with_parameters(self, parameters: Mapping[str, Array]) -> Self:
        """Replace parameters, without copying or validating them.

        Parameters
        ----------
        parameters : mapping of str to Array of shape (size,)
            The parameters to replace.

        Returns
        -------
        Units
            A shallow copy of this layer that references the arrays in `parameters`.
        """
        layer = object.__new__(type(self))  # Hot path: four times as fast as `copy.copy`.
        layer.__dict__ = {**vars(self), "parameters": {**self.parameters, **parameters}}
        return layer

    def with_values(self, values: Mapping[str, np.ndarray]) -> Self:
        """Replace parameters with validated copies of host arrays.

        Parameters
        ----------
        values : mapping of str to ndarray of shape (size,)
            The parameters to replace.

        Returns
        -------
        Units
            A shallow copy of this layer whose parameters are set to `values`.
        """
        for name, value in values.items():
            if name not in self.parameters:
                raise InputError(
                    f"Unknown unit parameter {name!r}; expected one of {list(self.parameters)}."
                )
            if np.shape(value) != (self.size,):
                raise InputError(
                    f"Unit parameter {name!r} has shape {np.shape(value)}; expected "
                    f"({self.size},), one value per unit."
                )
        copies = {name: self.engine.copy(value) for name, value in values.items()}
        return self.with_parameters(copies)

    def to_numpy(self) -> dict[str, np.ndarray]:
        """Copy the parameters to the host.

        Returns
        -------
        dict of str to ndarray of shape (size,)
            The bias and the shape parameters.
        """
        return {name: self.engine.to_numpy(value).copy() for name, value in self.parameters.items()}

    def to(self, engine: Engine) -> Self:
        """Copy the layer to an engine.

        Parameters
        ----------
        engine : Engine
            The destination engine.

        Returns
        -------
        Units
            A deep copy.
        """
        return type(self)(engine, self.layout).with_values(self.to_numpy())

    def make_zero_field(self, n_rows: int) -> Array:
        """Allocate a field of zeros.

        Parameters
        ----------
        n_rows : int
            The number of rows.

        Returns
        -------
        Array of shape (n_rows, size)
            An array of zeros on `engine`.
        """
        return self.engine.zeros((n_rows, self.size))

    def make_states(self, indices: np.ndarray) -> np.ndarray:
        """Convert joint state indices of a discrete layer to unit values.

        Parameters
        ----------
        indices : integer ndarray of shape (n_rows,)
            Indices in ``range(n_states)``, in lexicographic order: the last variable varies
            fastest.

        Returns
        -------
        ndarray of shape (n_rows, size)
            The states.
        """
        levels = np.unravel_index(indices, self.n_levels.astype(np.int64))
        return self.from_levels(np.stack(levels, axis=1))

    def compute_marginal_mean(self) -> np.ndarray:
        """Compute E[x] at zero field.

        Returns
        -------
        ndarray of shape (size,)
            The mean of each unit.
        """
        return self.engine.to_numpy(self.mean(self.make_zero_field(1)))[0]

    def compute_log_conditional(self, x: Array, field: Array) -> Array:
        """Compute log p(x | field).

        Parameters
        ----------
        x : Array of shape (n_rows, size)
            The unit values.
        field : Array of shape (n_rows, size) or (1, size)
            The input from the adjacent layers, without the bias.

        Returns
        -------
        Array of shape (n_rows,)
            The log-probability, or log-density, of each row.
        """
        return self.engine.xp.sum(x * field, axis=1) - self.energy(x) - self.log_normalizer(field)
