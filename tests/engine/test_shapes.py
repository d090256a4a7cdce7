"""Every CPU kernel on unaligned and empty shapes. See docs/architecture.md for Valgrind usage."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from deepbelief.engine import GradientFactors, Optimizer, get_engine, get_numpy_engine

CPU_ENGINE = get_engine()
REFERENCE_ENGINE = get_numpy_engine()
SIZES = [1, 2, 5, 6, 7, 15, 16, 17, 47, 49, 63, 64, 65, 130, 193, 260]
DENSITIES = [0, 0.05, 0.5, 1]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def iter_shapes(rng, n_sizes):
    """Yield a row count, which may be 0, followed by `n_sizes` positive sizes."""
    for _ in range(60):
        yield int(rng.choice([0, 0, *SIZES])), *rng.choice(SIZES, n_sizes).tolist()


def make_binary_rows(rng, n_rows, n_columns):
    return CPU_ENGINE.asarray(rng.random((n_rows, n_columns)) < rng.choice(DENSITIES))


def test_dense_sparse_and_quantized_products_match_numpy(rng):
    for n_rows, n_inputs, n_outputs in iter_shapes(rng, 2):
        matrix = rng.normal(size=(n_inputs, n_outputs))
        inputs = make_binary_rows(rng, n_rows, n_inputs)
        outputs = make_binary_rows(rng, n_rows, n_outputs)
        packed_operator = CPU_ENGINE.make_operator(matrix)
        sparse_product = packed_operator.forward(CPU_ENGINE.from_sparse(sparse.csr_array(inputs)))
        assert_allclose(sparse_product, inputs @ matrix, atol=2e-4)
        for operator in packed_operator, packed_operator.quantize_for_binary_inputs(1000):
            assert_allclose(operator.forward(inputs), inputs @ matrix, atol=0.1)
            assert_allclose(operator.adjoint(outputs), outputs @ matrix.T, atol=0.1)


@pytest.mark.parametrize(
    "optimizer", [Optimizer(epsilon=1e-2), Optimizer(adaptive=False, momentum=0.0)]
)
def test_weight_step_with_shrinkage_matches_reference(rng, optimizer):
    (step_parameters,) = optimizer.compute_step_parameters(np.array([0.05]), 0)
    for n_rows, n_inputs, n_outputs in iter_shapes(rng, 2):
        matrix = rng.normal(size=(n_inputs, n_outputs))
        terms = []
        for n_term_rows in max(n_rows, 1), rng.choice([0, 7]):
            inputs = make_binary_rows(rng, n_term_rows, n_inputs)
            outputs = rng.random((n_term_rows, n_outputs))
            terms.append((inputs, outputs, rng.normal(size=n_term_rows) / 100))
        offsets = (rng.random(n_inputs), rng.random(n_outputs))
        shrinkage = rng.random(n_outputs)
        engine_outputs = []
        for engine in CPU_ENGINE, REFERENCE_ENGINE:
            operator = engine.make_operator(matrix)
            statistics = operator.apply_gradient_step(
                [GradientFactors(*map(engine.asarray, term)) for term in terms],
                tuple(map(engine.asarray, offsets)),
                operator.make_moments(),
                optimizer,
                engine.asarray(step_parameters),
                engine.asarray(shrinkage),
            )
            engine_outputs.append(np.concatenate([operator.to_matrix().ravel(), *statistics]))
        actual, expected = engine_outputs
        assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize("size", [0, *SIZES])
def test_vector_step_matches_reference(rng, size):
    optimizer = Optimizer(epsilon=1e-2)
    (step_parameters,) = optimizer.compute_step_parameters(np.ones(1), 0)
    vectors = rng.normal(size=(3, size))
    engine_outputs = []
    for engine in CPU_ENGINE, REFERENCE_ENGINE:
        parameter, gradient, shift = map(engine.copy, vectors)
        moments = engine.zeros((2, size))
        update = engine.apply_gradient_step(
            parameter, gradient, moments, optimizer, engine.asarray(step_parameters), shift
        )
        engine_outputs.append(np.concatenate([parameter, update, moments.ravel()]))
    actual, expected = engine_outputs
    assert_allclose(actual, expected, atol=1e-4)


def test_elementwise_operations_match_reference(rng):
    for n_rows, n_columns in iter_shapes(rng, 1):
        field = CPU_ENGINE.asarray(rng.normal(size=(n_rows, n_columns)))
        bias = CPU_ENGINE.asarray(rng.normal(size=n_columns))
        for method_name, arrays in [
            ("sigmoid", (field, bias)),
            ("softplus_sum", (field, bias)),
            ("truncated_mean", (field,)),
            ("truncated_log_mass", (field,)),
        ]:
            expected = getattr(REFERENCE_ENGINE, method_name)(
                *map(REFERENCE_ENGINE.asarray, arrays)
            )
            assert_allclose(
                getattr(CPU_ENGINE, method_name)(*arrays), expected, rtol=1e-3, atol=1e-4
            )


def test_take_columns_matches_numpy_and_checks_bounds(rng):
    for n_rows, n_columns, n_selected in iter_shapes(rng, 2):
        values = CPU_ENGINE.asarray(rng.normal(size=(n_rows, n_columns)))
        column_indices = rng.integers(n_columns, size=n_selected)
        assert_array_equal(
            CPU_ENGINE.take_columns(values, column_indices), values[:, column_indices]
        )
        with pytest.raises(IndexError):
            CPU_ENGINE.take_columns(CPU_ENGINE.zeros((1, n_columns)), np.array([n_columns]))


def test_samples_have_expected_shape_and_support(rng):
    random_stream = CPU_ENGINE.make_random_stream(0)
    for n_rows, n_columns in iter_shapes(rng, 1):
        field = CPU_ENGINE.asarray(rng.normal(size=(n_rows, n_columns)))
        assert_array_equal(
            random_stream.bernoulli(1e9 * field, CPU_ENGINE.zeros((n_columns,))), field > 0
        )
        assert_array_equal(random_stream.dropout(field, 1.0), field)
        for samples in random_stream.uniform(field.shape), random_stream.truncated_normal(field):
            assert samples.shape == field.shape
            assert (samples >= 0).all()


def test_segment_softmax_matches_reference_and_samples_one_hot(rng):
    for n_rows, n_segments, max_size in iter_shapes(rng, 2):
        segment_sizes = rng.integers(1, min(max_size, 40) + 1, min(n_segments, 20))
        field = CPU_ENGINE.asarray(rng.normal(size=(n_rows, segment_sizes.sum())))
        bias = CPU_ENGINE.asarray(rng.normal(size=segment_sizes.sum()))
        segment_softmax = CPU_ENGINE.make_segment_softmax(segment_sizes)
        reference_softmax = REFERENCE_ENGINE.make_segment_softmax(segment_sizes)
        for method_name in "softmax", "log_normalizer":
            actual = getattr(segment_softmax, method_name)(field, bias)
            expected = getattr(reference_softmax, method_name)(field, bias)
            assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
        samples = segment_softmax.sample(field, bias, CPU_ENGINE.make_random_stream(0))
        segment_starts = np.cumsum(segment_sizes) - segment_sizes
        assert (np.add.reduceat(samples, segment_starts, axis=1) == 1).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_gather_and_column_scan_match_numpy(rng, dtype):
    for n_selected, n_rows, n_columns in iter_shapes(rng, 2):
        matrix = rng.integers(9, size=(n_rows, n_columns)).astype(dtype)
        row_indices = rng.integers(n_rows, size=n_selected)
        assert_array_equal(CPU_ENGINE.make_table(matrix).take(row_indices), matrix[row_indices])
        statistics = CPU_ENGINE.summarize_columns(matrix, np.arange(n_rows), np.ones(n_rows))
        assert_allclose(statistics.mean, matrix.mean(axis=0, dtype=np.float64), atol=1e-9)
