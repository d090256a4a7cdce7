"""The invertible map from input columns to scaled unit values."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from deepbelief.data.column_table import ColumnTable, RawRows
from deepbelief.engine import AffineTransform, ColumnStatistics, DeviceTable, Engine
from deepbelief.engine.registry import get_numpy_engine
from deepbelief.exceptions import InputError
from deepbelief.preprocessing.column_schema import ColumnNames, ColumnSchema
from deepbelief.preprocessing.encoder_rules import MIN_ROWS_PER_VALUE
from deepbelief.preprocessing.outlier_clipping import clip_lazily
from deepbelief.units import UNIT_TYPES, Layout, Units, make_units
from deepbelief.utils.chunking import collect_blocks, iter_blocks
from deepbelief.utils.matrices import LazyMatrix, Matrix, to_dense

ROUNDING_TOLERANCE = 1e-6
_MAX_SCALED_VALUE = 1e15  # Its square is finite in float32.
_FAR_EXCESS = 0.1  # A scaled value this far outside its unit's support is out of range.
_EXCESS_PRECISION = 4  # The inverse of the maximum variance of a variable in [0, 1].
_ALPHABET_PSEUDOCOUNT = 1  # A residue seen once at a site is more probable than any unseen one.


class UnitRanges(NamedTuple):
    """Lower and upper bounds of the unscaled continuous units, each of shape (2, n_units)."""

    clip_bounds: np.ndarray
    """Finite on the side of a unit on which the training data had outliers."""
    expected_bounds: np.ndarray
    """Values outside these bounds are reported as out of range."""

    @classmethod
    def make_unbounded(cls, n_units: int) -> UnitRanges:
        bounds = np.repeat([[-np.inf], [np.inf]], n_units, axis=1)
        return cls(bounds, bounds.copy())


class EncodedRows(NamedTuple):
    cells: Matrix
    """The result of `ColumnSchema.align_categories`, of shape (n_rows, n_columns)."""
    matrix: Matrix
    """The result of `ColumnSchema.expand`, of shape (n_rows, n_units), before scaling."""
    has_missing: bool
    has_out_of_range: bool = False
    """Whether a value may be clipped, or outside `FeatureEncoder.expected_bounds`."""


class FeatureEncoder:
    """Expands columns to units with `schema`, and scales them as `(value - offset) / scale`.

    Parameters
    ----------
    kinds : ndarray of shape (n_units,)
        The unit type of each unit.
    offset, scale : ndarray of shape (n_units,)
    is_user_specified : ndarray of shape (n_units,)
        Whether the user set the unit type. Values outside the support of such a unit are
        rejected; those outside the support of an inferred type are clipped.
    is_two_valued : ndarray of shape (n_units,)
        Whether all training values equal the unit's minimum or maximum.
    schema : ColumnSchema
    ranges : UnitRanges, optional
        By default, no continuous unit is clipped or reported as out of range.
    """

    def __init__(
        self,
        kinds: np.ndarray,
        offset: np.ndarray,
        scale: np.ndarray,
        is_user_specified: np.ndarray,
        is_two_valued: np.ndarray,
        schema: ColumnSchema,
        ranges: UnitRanges | None = None,
    ) -> None:
        arrays = (kinds, offset, scale, is_user_specified, is_two_valued)
        shapes = [np.shape(array) for array in arrays]
        if set(shapes) != {(schema.n_units,)}:
            raise ValueError(
                "kinds, offset, scale, is_user_specified and is_two_valued must have shape "
                f"({schema.n_units},); got {shapes}."
            )
        self.ranges = UnitRanges.make_unbounded(schema.n_units) if ranges is None else ranges
        if {bounds.shape for bounds in self.ranges} != {(2, schema.n_units)}:
            raise ValueError(f"The bounds in ranges must have shape (2, {schema.n_units}).")
        self.kinds = kinds
        self.is_user_specified = is_user_specified
        self.is_two_valued = is_two_valued
        self.schema = schema
        has_units = schema.sizes > 0
        self.layout = Layout(kinds[schema.starts[has_units]], schema.sizes[has_units])
        self.support = get_unit_attribute(kinds, "support")
        scaled_bounds = np.clip((self.ranges.clip_bounds - offset) / scale, *self.support)
        low, high = np.clip(scaled_bounds, -_MAX_SCALED_VALUE, _MAX_SCALED_VALUE)
        self.affine = AffineTransform(offset, scale, low, high)
        self.is_continuous = np.isinf(self.support[1])

    @classmethod
    def from_specification(
        cls, kinds: np.ndarray, offset: np.ndarray, scale: np.ndarray, schema: ColumnSchema
    ) -> FeatureEncoder:
        """Create the encoder of a model that is built from parameters instead of fitted."""
        is_user_specified = np.full(len(kinds), True)
        is_two_valued = np.full(len(kinds), False)
        return cls(kinds, offset, scale, is_user_specified, is_two_valued, schema)

    @classmethod
    def make_identity(cls, layout: Layout) -> FeatureEncoder:
        """Create an encoder without scaling, whose categories are the integers from 0."""
        categories = [
            np.arange(size) if kind == "categorical" else None
            for kind, size in zip(layout.kinds, layout.sizes, strict=True)
        ]
        return cls.from_specification(
            np.repeat(layout.kinds, layout.sizes),
            np.zeros(layout.n_units),
            np.ones(layout.n_units),
            ColumnSchema(categories),
        )

    @cached_property
    def is_identity(self) -> bool:
        """Whether the affine transform has offset 0 and scale 1 for every unit."""
        return not self.affine.offset.any() and bool((self.affine.scale == 1).all())

    @property
    def log_jacobian(self) -> float:
        """The log density of scaled values minus the log density of unscaled values."""
        return float(np.log(self.affine.scale[self.is_continuous]).sum())

    @cached_property
    def unscaled_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The minimum and maximum unscaled value of each unit, with a rounding tolerance."""
        low = self.affine.offset + self.affine.scale * (self.support[0] - ROUNDING_TOLERANCE)
        high = self.affine.offset + self.affine.scale * (self.support[1] + ROUNDING_TOLERANCE)
        return low, high

    @cached_property
    def _unclipped_bounds(self) -> np.ndarray:
        """The bounds, of shape (2, n_units), within which an unscaled value is not clipped."""
        return np.clip(self.ranges.clip_bounds, *self.unscaled_bounds)

    @cached_property
    def expected_bounds(self) -> np.ndarray:
        """The bounds, of shape (2, n_units), outside which an unscaled value is reported."""
        margins = np.outer([-_FAR_EXCESS, _FAR_EXCESS], self.affine.scale)
        return np.clip(self._unclipped_bounds + margins, *self.ranges.expected_bounds)

    @cached_property
    def _valid_bounds(self) -> np.ndarray:
        """The finite bounds, of shape (2, n_units), within which a value needs no further check."""
        max_value = np.finfo(np.float64).max
        return np.clip(self._unclipped_bounds, *self.expected_bounds).clip(-max_value, max_value)

    @cached_property
    def _common_range(self) -> tuple[float, float]:
        """The intersection of `_valid_bounds` over all units."""
        return float(self._valid_bounds[0].max()), float(self._valid_bounds[1].min())

    def get_unit_kinds(self, names: ColumnNames) -> str | dict[Hashable, str]:
        """Return the unit type if it is the same for all columns, else a dict by column name."""
        kinds = self.layout.kinds.tolist()
        if len(set(kinds)) == 1:
            return kinds[0]
        column_indices = np.flatnonzero(self.schema.sizes).tolist()
        return {names[index]: kind for index, kind in zip(column_indices, kinds, strict=True)}

    def encode(self, data: RawRows, names: ColumnNames) -> EncodedRows:
        """Align and expand `data`. Reject infinity, and values outside a user-specified type."""
        cells = self.schema.align_categories(data, names)
        matrix = self.schema.expand_to_units(cells)
        has_missing = False
        has_out_of_range = False
        common_low, common_high = self._common_range
        low, high = self._valid_bounds
        for block in _iter_row_blocks(matrix):
            minimum = float(block.min())
            if common_low <= minimum and float(block.max()) <= common_high:
                continue
            if not isinstance(block, np.ndarray):
                check_finite(matrix, self.schema.get_column_name_per_unit(names))
            if math.isnan(minimum):
                has_missing = True
            minima, maxima = _compute_extremes(block)
            if ((minima < low) | (maxima > high)).any():
                if np.isinf([minima, maxima]).any():
                    check_finite(matrix, self.schema.get_column_name_per_unit(names))
                self.check_ranges(minima, maxima, names)
                has_out_of_range = True
        return EncodedRows(cells, matrix, has_missing, has_out_of_range)

    def clip_outliers(self, matrix: Matrix) -> Matrix:
        """Return the unscaled unit values in `matrix`, clipped to `ranges.clip_bounds`."""
        return clip_lazily(matrix, self.ranges.clip_bounds)

    def check_ranges(self, minima: np.ndarray, maxima: np.ndarray, names: ColumnNames) -> None:
        """Raise `InputError` if a user-specified unit's `minima` or `maxima` are out of bounds."""
        low, high = self.unscaled_bounds
        is_out_of_range = self.is_user_specified & ((minima < low) | (maxima > high))
        if not is_out_of_range.any():
            return
        unit_index = int(is_out_of_range.argmax())
        name = self.schema.get_column_name_per_unit(names)[unit_index]
        kind = str(self.kinds[unit_index])
        support_low, support_high = UNIT_TYPES[kind].support
        raise InputError(
            f"Column {name!r} ranges from {minima[unit_index]:g} to {maxima[unit_index]:g}, but "
            f"{kind!r} units take values from {support_low:g} to {support_high:g}. Use "
            "`visible='gaussian'` for real values, or `visible='auto'`."
        )

    def make_table(self, engine: Engine, rows: EncodedRows) -> DeviceTable:
        """Return a table that yields the scaled unit values of `rows` on `engine`."""
        return engine.make_table(rows.matrix, self.affine, has_missing=rows.has_missing)

    def compute_clipping_penalties(self, values: np.ndarray) -> np.ndarray:
        """Return the free energy, in nats, that clipping adds to each of the unscaled `values`.

        For a scaled distance d from the clipped value, it is 2 d^2 plus the penalty of an unknown
        category, which is reached linearly at d = `_FAR_EXCESS`.
        """
        low, high = self._unclipped_bounds
        excess = np.fmax(np.maximum(low - values, values - high), 0)
        excess = np.minimum(excess, _MAX_SCALED_VALUE * self.affine.scale) / self.affine.scale
        unknown_penalty = self.schema.unknown_category_penalty or 0.0
        ramp = np.minimum(excess / _FAR_EXCESS, 1)
        return unknown_penalty * ramp + _EXCESS_PRECISION / 2 * excess**2

    def sum_clipping_penalties(self, rows: EncodedRows) -> np.ndarray | float:
        """Return the sum of `compute_clipping_penalties` over each of `rows`."""
        if not rows.has_out_of_range:
            return 0.0
        return collect_blocks(
            lambda block: self.compute_clipping_penalties(to_dense(rows.matrix[block])).sum(axis=1),
            *rows.matrix.shape,
        )

    def compute_energy_corrections(self, rows: EncodedRows) -> np.ndarray | float:
        """Return the row-dependent terms that the encoding adds to the free energy.

        They are the schema's corrections and the clipping penalties, minus the part of
        `log_jacobian` that belongs to missing values.
        """
        corrections = self.schema.compute_energy_corrections(rows.cells)
        corrections = corrections + self.sum_clipping_penalties(rows)
        if rows.has_missing and self.is_continuous.any():
            continuous_columns = self.schema.variable_indices[self.is_continuous]
            is_missing = np.isnan(rows.cells[:, continuous_columns])
            log_scales = np.log(self.affine.scale[self.is_continuous])
            corrections = corrections - np.einsum("ij,j->i", is_missing, log_scales)
        return corrections

    def compute_export_inputs(
        self, rows: EncodedRows, imputed_units: np.ndarray | None, origins: np.ndarray | float = 0
    ) -> np.ndarray:
        """Return `rows` in the input format of an exported model.

        Parameters
        ----------
        rows : EncodedRows
        imputed_units : ndarray of shape (n_rows, n_units) or None
            The scaled unit values with missing values imputed; None if `rows` is complete.
        origins : ndarray of shape (n_units,) or float
            Subtracted before the conversion to float32.

        Returns
        -------
        inputs : ndarray of shape (n_rows, n_units), float32
            One-hot categories and unscaled numbers. The exported graph applies the asinh
            transform and the scaling.
        """
        one_hot_schema = replace(self.schema, asinh_transform=None)
        values = to_dense(one_hot_schema.expand_to_units(rows.cells))
        inputs = np.subtract(values, origins, out=np.empty(values.shape, np.float32))
        if imputed_units is None:
            return inputs
        imputed_values = imputed_units * self.affine.scale + self.affine.offset
        transform = self.schema.asinh_transform
        if transform is not None:
            unit_transform = transform.map_columns(self.schema.starts)
            imputed_values = unit_transform.inverse_transform_rows(imputed_values)
        np.copyto(inputs, imputed_values - origins, where=np.isnan(inputs))
        return inputs

    def decode_table(self, values: np.ndarray, match_format: bool = False) -> ColumnTable:
        """Convert scaled unit values to input columns.

        With `match_format`, round them to the values, precision and range of the training data.
        """
        if match_format:
            midpoint = (self.affine.low + self.affine.high) / 2
            nearest_extreme = np.where(values > midpoint, self.affine.high, self.affine.low)
            is_binary = self.is_two_valued & ~self.is_continuous & (self.kinds != "categorical")
            values = np.where(is_binary, nearest_extreme, values).astype(np.float64)
        if not self.is_identity:
            values = (values * self.affine.scale + self.affine.offset).astype(values.dtype)
        return self.schema.collapse_units(values, match_format)

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Convert scaled unit values to an array of shape (n_rows, n_columns)."""
        return self.decode_table(values).to_array()

    def fit_independent_units(self, statistics: ColumnStatistics, n_rows: int) -> Units:
        """Return independent units that match the mean and variance of the scaled data."""
        mean = (statistics.mean - self.affine.offset) / self.affine.scale
        # The offset of a constant with too few values is rounded, and `mean` would restore it.
        is_rare = n_rows * (1 - statistics.missing_fraction) < MIN_ROWS_PER_VALUE - 0.5
        mean[is_rare & (statistics.low == statistics.high) & (self.kinds == "gaussian")] = 0
        if (alphabet_size := self._get_alphabet_size()) is not None:
            # Dirichlet prior, whose mean is the frequency of each residue over all sites.
            site_means = mean.reshape(-1, alphabet_size)
            prior_weight = _ALPHABET_PSEUDOCOUNT / (n_rows + _ALPHABET_PSEUDOCOUNT)
            mean = (site_means + prior_weight * (site_means.mean(axis=0) - site_means)).ravel()
        variance = statistics.variance / self.affine.scale**2
        return make_units(get_numpy_engine(), self.layout).matching(mean, variance, n_rows)

    def _get_alphabet_size(self) -> int | None:
        """Return the number of categories if all columns have the same letters, else None."""
        alphabet = self.schema.categories[0]
        if alphabet is None or alphabet.dtype != "U1":
            return None
        is_shared = all(
            categories is not None and np.array_equal(categories, alphabet)
            for categories in self.schema.categories
        )
        return len(alphabet) if is_shared else None


def _iter_row_blocks(matrix: Matrix) -> Iterator[np.ndarray | sparse.csr_array]:
    """Yield blocks of the rows of a dense `matrix`, or a sparse one as a single block."""
    if isinstance(matrix, np.ndarray | LazyMatrix):
        for rows in iter_blocks(*matrix.shape):
            yield matrix[rows]
    else:
        yield matrix


def _compute_extremes(block: np.ndarray | sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and maximum of each column of `block`, ignoring NaN."""
    if isinstance(block, np.ndarray):
        if len(block) == 1:
            return block[0], block[0]
        return np.fmin.reduce(block), np.fmax.reduce(block)
    return block.min(axis=0).toarray().ravel(), block.max(axis=0).toarray().ravel()


def get_unit_attribute(kinds: np.ndarray, name: str) -> np.ndarray:
    """Return the class attribute `name` of each unit's type, with units along the last axis."""
    distinct_kinds, kind_indices = np.unique(kinds, return_inverse=True)
    attributes = np.array([getattr(UNIT_TYPES[kind], name) for kind in distinct_kinds])
    return attributes[kind_indices].T


def check_finite(matrix: Matrix, names: ColumnNames) -> None:
    """Raise `InputError` at the first infinite value, or NaN if `matrix` is sparse."""
    if sparse.issparse(matrix):
        _check_sparse_finite(sparse.coo_array(matrix), names)
        return
    for row_slice in iter_blocks(*matrix.shape):
        positions = np.argwhere(np.isinf(matrix[row_slice]))
        if len(positions) > 0:
            row, column = positions[0]
            raise InputError(
                f"Row {row_slice.start + row}, column {names[column]!r} of the data contains "
                "infinity."
            )


def _check_sparse_finite(matrix: sparse.coo_array, names: ColumnNames) -> None:
    is_finite = np.isfinite(matrix.data)
    if is_finite.all():
        return
    index = is_finite.argmin()
    location = f"Row {matrix.row[index]}, column {names[matrix.col[index]]!r} of the sparse matrix"
    if np.isnan(matrix.data[index]):
        raise InputError(f"{location} contains NaN. Missing values require a dense array.")
    raise InputError(f"{location} contains infinity.")
