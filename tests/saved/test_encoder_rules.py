"""The rules in a migrated checkpoint rebuild the encoders that format version 1 had."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from deepbelief.data.column_table import ColumnTable
from deepbelief.engine import get_numpy_engine
from deepbelief.preprocessing.piecewise_linear import PiecewiseLinearEncoder
from deepbelief.preprocessing.unit_selection import fit_encoder
from deepbelief.serialization.input_codecs import decode_encoder_rules
from deepbelief.serialization.migrations.v1_encoder import V1_ENCODER_RULES

V1_RULES = decode_encoder_rules(dict(V1_ENCODER_RULES))

# The expected numbers in this module were computed with the release that wrote format version 1.


def fit_v1_encoder(data):
    n_rows, n_columns = data.shape
    weights = np.ones(n_rows)
    return fit_encoder(get_numpy_engine(), data, weights, "auto", range(n_columns), V1_RULES)[0]


def test_scaling_is_neither_clipped_nor_rounded():
    X = np.column_stack([np.sin(np.arange(200)), np.exp(np.arange(200) / 21) + 3.21, np.zeros(200)])
    X[0] = [9999, 4.21, 187_345]
    encoder = fit_v1_encoder(X)
    assert_allclose(encoder.affine.offset, [49.99952998, 1.948308233, 0.0])
    assert_allclose(encoder.affine.scale, [705.2662978, 1.926486869, 187345.0])
    assert_allclose(encoder.schema.asinh_transform.center, [20.70662679])
    assert encoder.affine.high[0] == pytest.approx(1e15)


def test_categories_are_the_observed_values_of_each_column():
    residues = np.array([list("MKLVWD")] * 20 + [list("ARLIWE")])
    categories = fit_v1_encoder(ColumnTable.from_array(residues)).schema.categories
    assert ["".join(values) for values in categories] == ["AM", "KR", "L", "IV", "W", "DE"]


def test_piecewise_linear_knots_are_unrounded_quantiles():
    rows = np.sin(np.arange(200))[:, None]
    encoder = PiecewiseLinearEncoder.fit(rows, np.array([0]), V1_RULES)
    assert_allclose(encoder.starts, [-0.999990207, -0.702407786, 0.0, 0.70865914])
