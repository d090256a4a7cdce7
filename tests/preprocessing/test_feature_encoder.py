import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.preprocessing import MinMaxScaler

import deepbelief as db
from deepbelief.engine import get_numpy_engine
from deepbelief.estimators._input_validation import convert_rows
from deepbelief.exceptions import InputError
from deepbelief.preprocessing.unit_selection import fit_encoder

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

BINARY_ROWS = np.random.default_rng(0).integers(2, size=(200, 20))
UNIFORM_ROWS = np.random.default_rng(1).random((200, 20))
LOGNORMAL_ROWS = np.exp(1.5 * np.random.default_rng(2).normal(size=(400, 1)))
STUDENT_T_ROWS = np.random.default_rng(3).standard_t(1.5, (400, 1))
CATEGORICAL_ROWS = np.array([["red", "S"], ["blue", "L"], ["red", "M"], ["red", "S"]] * 10)
DIGIT_IMAGES = load_digits().data
MIN_MAX_SCALED_ROWS = MinMaxScaler().fit_transform(load_breast_cancer().data)


def fit_rbm(X, **parameters):
    return db.RBM(4, n_epochs=1, random_state=0, **parameters).fit(X)


def fit_encoder_and_encode_rows(data, sample_weight=None):
    """Return the fitted encoder and the encoded rows, for `visible="auto"`."""
    n_rows, n_columns = data.shape
    if sample_weight is None:
        sample_weight = np.ones(n_rows)
    encoder, rows, _ = fit_encoder(
        get_numpy_engine(), data, sample_weight, "auto", range(n_columns)
    )
    return encoder, rows


@pytest.mark.parametrize(
    ("X", "expected_kind"),
    [
        (BINARY_ROWS, "bernoulli"),
        (BINARY_ROWS[:, :3].astype(float), "bernoulli"),
        (255 * BINARY_ROWS, "bernoulli"),
        (BINARY_ROWS * 1e-3 - 7, "bernoulli"),
        (2 * BINARY_ROWS - 1, "spin"),
        (DIGIT_IMAGES, "bernoulli"),
        (DIGIT_IMAGES / 16, "bernoulli"),
        (255 - DIGIT_IMAGES * 255 // 16, "bernoulli"),
        (MIN_MAX_SCALED_ROWS, "gaussian"),
        (UNIFORM_ROWS, "gaussian"),
        ((256 * UNIFORM_ROWS).astype(np.uint8), "gaussian"),
    ],
)
def test_unit_type_is_inferred_from_values(X, expected_kind):
    assert fit_rbm(X).visible_ == expected_kind


def test_single_non_binary_value_selects_gaussian_units():
    X = np.random.default_rng(0).integers(2, size=(100_000, 2)).astype(float)
    X[5, 1] = 0.5
    assert fit_rbm(X).visible_ == {0: "bernoulli", 1: "gaussian"}


@pytest.fixture
def numeric_frame():
    return pd.DataFrame(
        {
            "dose": 3 + 4 * BINARY_ROWS[:, 0],
            "spin": 1 - 2 * BINARY_ROWS[:, 1],
            "radius": MIN_MAX_SCALED_ROWS[:200, 0],
        }
    )


def test_samples_take_the_training_values_of_each_column(numeric_frame):
    rbm = fit_rbm(numeric_frame)
    assert rbm.visible_ == {"dose": "bernoulli", "spin": "spin", "radius": "gaussian"}
    samples = rbm.sample(200, random_state=0)
    assert set(samples["dose"]) == {3, 7}
    assert set(samples["spin"]) == {-1, 1}
    assert samples["radius"].nunique() > 150


def test_visible_mapping_overrides_inferred_unit_type(numeric_frame):
    assert fit_rbm(numeric_frame, visible={"dose": "gaussian"}).visible_["dose"] == "gaussian"


def test_visible_mapping_rejects_unknown_column(numeric_frame):
    with pytest.raises(InputError, match="column 'does', which is not in the data"):
        fit_rbm(numeric_frame, visible={"does": "gaussian"})


def test_images_are_scaled_to_the_unit_interval():
    unit_images = DIGIT_IMAGES / 16
    byte_images = 255 * unit_images
    byte_rbm = fit_rbm(byte_images)
    expected = fit_rbm(unit_images).transform(unit_images)
    assert_allclose(byte_rbm.transform(byte_images), expected, atol=1e-6)
    assert set(np.unique(byte_rbm.sample(5, random_state=0))) == {0, 255}


def test_inferred_bernoulli_units_clip_out_of_range_input():
    rbm = fit_rbm(DIGIT_IMAGES / 16)
    X = DIGIT_IMAGES - 1
    assert_allclose(rbm.transform(X), rbm.transform(np.clip(X, 0, 1)))


def test_min_max_scaled_input_is_not_clipped():
    rbm = fit_rbm(MIN_MAX_SCALED_ROWS)
    assert not np.allclose(rbm.transform(np.full((1, 30), 1.3)), rbm.transform(np.ones((1, 30))))


@pytest.mark.parametrize("method_name", ["fit", "partial_fit", "transform", "score", "gibbs"])
def test_user_specified_unit_type_rejects_out_of_range_input(method_name):
    rbm = fit_rbm(BINARY_ROWS[:, :2], visible="bernoulli")
    with pytest.raises(InputError, match=r"Column 0 ranges from -1 to 2, .* 0 to 1.*'gaussian'"):
        getattr(rbm, method_name)([[-1, 0.5], [2, 255]])


def test_weighted_scaling_matches_repeated_rows():
    X = np.random.default_rng(0).normal(size=(50, 2))
    repeat_counts = np.arange(50) % 3
    weighted_encoder, _ = fit_encoder_and_encode_rows(X, repeat_counts.astype(float))
    expected_encoder, _ = fit_encoder_and_encode_rows(np.repeat(X, repeat_counts, axis=0))
    assert_allclose(weighted_encoder.affine.offset, expected_encoder.affine.offset)
    assert_allclose(weighted_encoder.affine.scale, expected_encoder.affine.scale)


def test_text_columns_of_a_mixed_table_are_categorical():
    frame = pd.DataFrame(
        {
            "color": CATEGORICAL_ROWS[:, 0],
            "radius": MIN_MAX_SCALED_ROWS[:40, 0],
            "size": CATEGORICAL_ROWS[:, 1],
        }
    )
    rbm = fit_rbm(frame)
    assert rbm.visible_ == {"color": "categorical", "radius": "gaussian", "size": "categorical"}
    assert rbm.categories_[2].tolist() == ["L", "M", "S"]
    assert rbm.weights_.shape == (6, 4)
    samples = rbm.sample(300, random_state=0)
    assert set(samples["color"]) == {"red", "blue"}
    assert set(samples["size"]) == {"S", "M", "L"}
    assert_allclose(fit_rbm(frame.to_numpy().tolist()).weights_, rbm.weights_)


def test_categorical_distribution_is_normalized_and_matches_the_data():
    rbm = db.RBM(4, n_epochs=500, random_state=0).fit(CATEGORICAL_ROWS)
    all_states = [[color, size] for color in ("red", "blue") for size in "SML"]
    probabilities = np.exp(rbm.score_samples(all_states))
    assert_allclose(probabilities, [0.5, 0.25, 0, 0, 0, 0.25], atol=0.05)
    assert probabilities.sum() == pytest.approx(1, abs=1e-5)
    conditional_samples = rbm.sample(200, [["blue", "?"]], random_state=0)
    assert np.mean(conditional_samples[:, 1] == "L") > 0.85
    reconstruction = rbm.inverse_transform(rbm.transform(CATEGORICAL_ROWS))
    assert_array_equal(reconstruction[:, 0], CATEGORICAL_ROWS[:, 0])


def test_unknown_category_has_low_finite_log_likelihood():
    rbm = fit_rbm([[0, 0], [0, 1], [0, 0], [0, 1]], visible="categorical")
    unknown_score, known_score = rbm.score_samples([[1, 0], [0, 0]])
    assert -10 < unknown_score < known_score - 1


@pytest.mark.parametrize(
    ("X", "visible", "message"),
    [
        ([[None, ""], [None, "?"]], "auto", "All columns are ignored"),
        ([["1"], ["two"]], "gaussian", "text 'two'"),
        (np.arange(2000)[:, None], "categorical", "2000 categories"),
        ([[1.0], [-1.0]], "relu", "'relu' units take values from 0"),
        (np.append(np.arange(100, 130), -9999)[:, None], "relu", "ranges from -9999"),
    ],
)
def test_unencodable_columns_raise_input_error(X, visible, message):
    with pytest.raises(InputError, match=message):
        fit_rbm(X, visible=visible)


@pytest.mark.parametrize("X", [LOGNORMAL_ROWS, 5 - LOGNORMAL_ROWS, STUDENT_T_ROWS])
def test_asinh_transformed_density_is_normalized_and_scores_above_gaussian(X):
    rbm = fit_rbm(X)
    grid = np.sinh(np.linspace(-12, 12, 200_001))
    density = np.exp(rbm.score_samples(grid[:, None]))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=1e-3)
    assert rbm.score(X) > fit_rbm(X, visible="gaussian").score(X) + 0.3
    samples = rbm.sample(4000, random_state=0)
    assert np.mean(samples < np.median(X)) == pytest.approx(0.5, abs=0.15)


def test_asinh_transform_of_sparse_input_matches_dense():
    dense_rows = LOGNORMAL_ROWS.reshape(-1, 2) * (UNIFORM_ROWS[:, :2] < 0.7)
    sparse_rows = sparse.csr_array(dense_rows)
    encoder, _ = fit_encoder_and_encode_rows(sparse_rows)
    assert encoder.schema.asinh_transform.columns.tolist() == [0, 1]
    expected = fit_rbm(dense_rows).score_samples(dense_rows)
    assert_allclose(fit_rbm(sparse_rows).score_samples(sparse_rows), expected, rtol=1e-5)


def test_rare_spelling_variants_are_merged_except_in_short_codes():
    frame = pd.DataFrame({"region": ["north", "south"] * 20, "genotype": ["Aa", "aa"] * 20})
    variant_frame = frame.copy()
    variant_frame.loc[:1, "region"] = ["NORTH", "south."]
    variant_frame.loc[0, "genotype"] = "AA"
    rbm = fit_rbm(variant_frame, visible={"genotype": "categorical"})
    assert rbm.categories_[0].tolist() == ["north", "south"]
    assert rbm.categories_[1].tolist() == ["AA", "Aa", "aa"]
    assert_allclose(rbm.free_energy(variant_frame[1:]), rbm.free_energy(frame[1:]))


def test_export_inputs_are_one_hot_unscaled_and_imputed():
    frame = pd.DataFrame({"color": ["blue", "red"] * 200, "income": LOGNORMAL_ROWS[:, 0]})
    encoder, complete_rows = fit_encoder_and_encode_rows(convert_rows(frame, "RBM"))
    assert encoder.schema.asinh_transform.columns.tolist() == [1]
    expected = np.column_stack([np.tile(np.eye(2), (200, 1)), LOGNORMAL_ROWS])
    inputs = encoder.compute_export_inputs(complete_rows, None)
    assert inputs.dtype == np.float32
    assert_allclose(inputs, expected, rtol=1e-6)

    # `imputed_units` is 0 at observed values, which `compute_export_inputs` must not read from it.
    scaled_units = (complete_rows.matrix - encoder.affine.offset) / encoder.affine.scale
    imputed_units = np.zeros_like(scaled_units)
    imputed_units[0, :2] = scaled_units[0, :2]
    imputed_units[1, 2] = scaled_units[1, 2]
    frame.loc[0, "color"] = None
    frame.loc[1, "income"] = np.nan
    incomplete_rows = encoder.encode(convert_rows(frame, "RBM"), range(2))
    inputs = encoder.compute_export_inputs(incomplete_rows, imputed_units)
    assert_allclose(inputs, expected, rtol=1e-6)
