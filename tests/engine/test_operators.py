"""Linear operators, compared with explicit matrix formulas and with the reference engine."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from deepbelief.engine import (
    ColumnViews,
    GradientFactors,
    Optimizer,
    ProcessGroup,
    TrainableOperator,
    get_engine,
    get_numpy_engine,
)
from deepbelief.models.block_operator import BlockOperator

REFERENCE_ENGINE = get_numpy_engine()
# Sizes on both sides of the vector, group, panel and task boundaries of the CPU kernels.
SIZES = [1, 2, 5, 6, 7, 15, 16, 17, 47, 49, 55, 63, 64, 65, 130, 193, 400]
OPTIMIZERS = [
    Optimizer(epsilon=1e-3),
    Optimizer(momentum=0.5, epsilon=1e-2, weight_decay=0.1),
    Optimizer(adaptive=False, weight_decay=0.01),
    Optimizer(adaptive=False, momentum=0.0),
]


class ReplicatedProcessGroup(ProcessGroup):
    """Simulates two ranks that hold identical data."""

    size = 2

    def all_reduce_sum(self, *arrays):
        return [self.size * array for array in arrays]


def iter_shapes_and_densities(rng, n_cases):
    """Yield (n_rows, n_inputs, n_outputs, density)."""
    for _ in range(n_cases):
        yield *rng.choice(SIZES, 3).tolist(), rng.choice([0, 0.02, 0.3, 0.45, 1])


def make_rows(rng, shape, density):
    return rng.normal(size=shape) * (rng.random(shape) < density)


def make_factors(rng, n_rows, shape, density=1.0):
    inputs = make_rows(rng, (n_rows, shape[0]), density)
    return GradientFactors(inputs, rng.random((n_rows, shape[1])), rng.normal(size=n_rows) / n_rows)


def convert_factors(engine, factors):
    return [GradientFactors(*map(engine.asarray, term)) for term in factors]


def convert_offsets(engine, offsets):
    return None if offsets is None else tuple(map(engine.asarray, offsets))


def read_views(engine, views):
    if isinstance(views, ColumnViews):
        return np.concatenate(views.parts, axis=-1)
    return engine.to_numpy(views)


def make_block_operator(engine, rng, shapes):
    return BlockOperator([engine.make_operator(rng.normal(size=shape)) for shape in shapes])


def test_forward_and_adjoint_match_numpy(engine):
    rng = np.random.default_rng(0)
    for n_rows, n_inputs, n_outputs, density in iter_shapes_and_densities(rng, 120):
        matrix = rng.normal(size=(n_inputs, n_outputs))
        inputs = make_rows(rng, (n_rows, n_inputs), density)
        outputs = make_rows(rng, (n_rows, n_outputs), density)
        operator = engine.make_operator(matrix)
        assert_allclose(engine.to_numpy(operator.to_matrix()), matrix, rtol=1e-6)
        forward_product = operator.forward(engine.asarray(inputs))
        adjoint_product = operator.adjoint(engine.asarray(outputs))
        assert_allclose(engine.to_numpy(forward_product), inputs @ matrix, atol=2e-4)
        assert_allclose(engine.to_numpy(adjoint_product), outputs @ matrix.T, atol=2e-4)


def test_compute_gradient_matches_formula_and_preserves_weights(engine):
    rng = np.random.default_rng(0)
    for n_rows, n_inputs, n_outputs, density in iter_shapes_and_densities(rng, 20):
        matrix = rng.normal(size=(n_inputs, n_outputs)).astype(np.float32)
        factors = [
            make_factors(rng, n_term_rows, matrix.shape, density) for n_term_rows in (n_rows, 7)
        ]
        offsets = (rng.random(n_inputs), rng.random(n_outputs))
        shrinkage = rng.random(n_outputs)
        expected = -0.3 * matrix - shrinkage * np.sign(matrix)
        for inputs, outputs, row_weights in factors:
            expected += (inputs - offsets[0]).T * row_weights @ (outputs - offsets[1])

        operator = engine.make_operator(matrix)
        gradient = operator.compute_gradient(
            convert_factors(engine, factors),
            convert_offsets(engine, offsets),
            0.3,
            engine.asarray(shrinkage),
        )
        assert_allclose(
            read_views(engine, operator.get_views(gradient.values)), expected, atol=1e-4
        )
        assert_array_equal(engine.to_numpy(operator.to_matrix()), matrix)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(
    "process_group", [ProcessGroup(), ReplicatedProcessGroup()], ids=["local", "distributed"]
)
def test_gradient_step_matches_single_process_reference(engine, optimizer, process_group):
    rng = np.random.default_rng(1)
    for n_rows, n_inputs, n_outputs, density in iter_shapes_and_densities(rng, 25):
        matrix = rng.normal(size=(n_inputs, n_outputs))
        offsets = (rng.random(n_inputs), rng.random(n_outputs)) if rng.random() < 0.5 else None
        operator = engine.make_operator(matrix)
        moments = operator.make_moments()
        reference_operator = REFERENCE_ENGINE.make_operator(matrix)
        reference_moments = reference_operator.make_moments()
        for step_parameters in optimizer.compute_step_parameters(np.full(3, 0.05), 0):
            factors = [make_factors(rng, n_rows, matrix.shape, density)]
            if rng.random() < 0.5:
                factors.append(make_factors(rng, rng.integers(1, 30), matrix.shape, density))
            local_factors = [
                term._replace(row_weights=term.row_weights / process_group.size) for term in factors
            ]
            expected = reference_operator.apply_gradient_step(
                factors, offsets, reference_moments, optimizer, step_parameters
            )
            actual = operator.apply_gradient_step(
                convert_factors(engine, local_factors),
                convert_offsets(engine, offsets),
                moments,
                optimizer,
                engine.asarray(step_parameters),
                process_group=process_group,
            )
            for actual_vector, expected_vector in zip(actual, expected, strict=True):
                if expected_vector is None:
                    assert actual_vector is None
                else:
                    assert_allclose(
                        engine.to_numpy(actual_vector), expected_vector, atol=2e-3, rtol=1e-3
                    )
        assert_allclose(
            engine.to_numpy(operator.to_matrix()), reference_operator.to_matrix(), atol=2e-4
        )
        transpose = operator.adjoint(engine.asarray(np.eye(n_outputs)))
        assert_allclose(engine.to_numpy(transpose), reference_operator.to_matrix().T, atol=2e-4)


def test_packed_operator_rejects_mismatched_shapes():
    engine = get_engine()
    operator = engine.make_operator(np.ones((3, 4)))
    rows = engine.zeros((2, 5))
    with pytest.raises(ValueError, match="has 5 columns, expected 3"):
        operator.forward(rows)
    with pytest.raises(ValueError, match="has 5 columns, expected 4"):
        operator.adjoint(rows)
    with pytest.raises(ValueError, match=r"expected \(2, 3\) and \(2, 4\)"):
        operator.compute_gradient([GradientFactors(rows, rows, engine.zeros((2,)))])


@pytest.mark.parametrize("shape", [(130, 193), (4096, 5), (65, 1000)])
@pytest.mark.parametrize("weight_mean", [0, 30, -30])
def test_quantized_products_do_not_overflow(shape, weight_mean):
    engine = get_engine()
    rng = np.random.default_rng(0)
    matrix = rng.normal(weight_mean, 1, shape)
    quantized_operator = engine.make_operator(matrix).quantize_for_binary_inputs(1000)
    for multiply, weights in (
        (quantized_operator.forward, matrix),
        (quantized_operator.adjoint, matrix.T),
    ):
        random_rows = rng.random((20, len(weights))) < np.linspace(0, 1, 20)[:, None]
        # The last two rows maximize and minimize the product with column 0.
        rows = np.vstack([random_rows, weights[:, 0] > 0, weights[:, 0] < 0])
        max_error = np.abs(multiply(engine.asarray(rows)) - rows @ weights).max()
        assert 0 < max_error < 1e-4 * np.sqrt(len(weights)) * np.abs(weights).sum(axis=0).max()


def test_block_operator_matches_its_dense_matrix(engine):
    rng = np.random.default_rng(0)
    operator = make_block_operator(engine, rng, [(5, 4), (3, 4), (3, 2)])
    matrix = engine.to_numpy(operator.to_matrix())
    assert matrix.shape == (8, 6)
    assert not matrix[:5, 4:].any()
    term = make_factors(rng, 9, matrix.shape)
    (device_term,) = convert_factors(engine, [term])
    forward_product = operator.forward(device_term.inputs)
    adjoint_product = operator.adjoint(device_term.outputs)
    assert_allclose(engine.to_numpy(forward_product), term.inputs @ matrix, atol=1e-5)
    assert_allclose(engine.to_numpy(adjoint_product), term.outputs @ matrix.T, atol=1e-5)

    gradient = operator.compute_gradient([device_term])
    expected = REFERENCE_ENGINE.make_operator(matrix).compute_gradient([term])
    expected_blocks = [expected.values[:5, :4], expected.values[5:, :4], expected.values[5:, 4:]]
    for views, expected_block in zip(
        operator.get_views(gradient.values), expected_blocks, strict=True
    ):
        assert_allclose(read_views(engine, views), expected_block, atol=1e-5)
    assert_allclose(engine.to_numpy(gradient.input_sum), expected.input_sum, atol=1e-5)
    assert_allclose(engine.to_numpy(gradient.output_sum), expected.output_sum, atol=1e-5)


def test_quantized_block_operator_multiplies_but_is_not_trainable():
    engine = get_engine()
    rng = np.random.default_rng(0)
    operator = make_block_operator(engine, rng, [(200, 150), (10, 150)])
    quantized_operator = operator.quantize_for_binary_inputs(1000)
    assert not isinstance(quantized_operator, TrainableOperator)
    inputs = engine.asarray(rng.random((9, 210)) < 0.5)
    outputs = engine.asarray(rng.random((9, 150)) < 0.5)
    assert_allclose(quantized_operator.forward(inputs), operator.forward(inputs), atol=0.1)
    assert_allclose(quantized_operator.adjoint(outputs), operator.adjoint(outputs), atol=0.1)
