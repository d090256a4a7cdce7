"""Elementwise operations and optimizer steps, compared with float64 references."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from deepbelief.engine import Optimizer, get_engine, get_numpy_engine

REFERENCE_ENGINE = get_numpy_engine()
SIZES = [1, 2, 5, 6, 7, 15, 16, 17, 47, 49, 55, 63, 64, 65, 130, 193, 400]


@pytest.mark.parametrize(
    "optimizer",
    [
        Optimizer(epsilon=1e-3),
        Optimizer(momentum=0.5, epsilon=1e-2, weight_decay=0.1),
        Optimizer(adaptive=False, weight_decay=0.01),
        Optimizer(adaptive=False, momentum=0.0),
    ],
)
@pytest.mark.parametrize("size", [1, 16, 37])
def test_vector_step_matches_published_update_rule(engine, optimizer, size):
    rng = np.random.default_rng(0)
    learning_rate = 0.1
    beta = optimizer.momentum
    parameter = engine.zeros((size,))
    moments = engine.zeros((2, size))
    expected, first_moment, second_moment = np.zeros((3, size))
    schedule = optimizer.compute_step_parameters(np.full(5, learning_rate), 0)
    for step, step_parameters in enumerate(engine.asarray(schedule), start=1):
        gradient, shift = rng.normal(size=(2, size))
        engine.apply_gradient_step(
            parameter,
            engine.asarray(gradient),
            moments,
            optimizer,
            step_parameters,
            engine.asarray(shift),
        )
        if optimizer.adaptive:
            first_moment = beta * first_moment + (1 - beta) * gradient
            second_moment = 0.999 * second_moment + 0.001 * gradient**2
            denominator = np.sqrt(second_moment / (1 - 0.999**step)) + optimizer.epsilon
            update_direction = first_moment / (1 - beta**step) / denominator
        else:
            first_moment = beta * first_moment + gradient
            update_direction = first_moment
        expected += learning_rate * update_direction - shift
    assert_allclose(engine.to_numpy(parameter), expected, atol=1e-5)


@pytest.mark.parametrize(
    "method_name", ["sigmoid", "softplus_sum", "log_softmax", "sigmoid_backward"]
)
def test_activation_matches_reference(engine, method_name):
    rng = np.random.default_rng(2)
    for _ in range(40):
        shape = rng.choice(SIZES, 2)
        field = (rng.normal(size=shape) * rng.choice([0.1, 5, 1000])).astype(np.float32)
        arrays = [field, field[0] / 2]
        scalars = []
        tolerance = 1e-6
        if method_name == "log_softmax":
            arrays = [field]
            tolerance += 2e-7 * np.abs(field).max()
        elif method_name == "sigmoid_backward":
            arrays = [field, rng.random(shape, np.float32)]
            scalars = [0.8]
        actual = getattr(engine, method_name)(*map(engine.asarray, arrays), *scalars)
        expected = getattr(REFERENCE_ENGINE, method_name)(
            *map(REFERENCE_ENGINE.asarray, arrays), *scalars
        )
        assert_allclose(engine.to_numpy(actual), expected, rtol=1e-5, atol=tolerance)


def test_cpu_sigmoid_has_small_relative_error_for_negative_logits():
    engine = get_engine()
    field = np.linspace(-55, 0, 500, dtype=np.float32)[None]
    expected = REFERENCE_ENGINE.sigmoid(field.astype(np.float64), 0)
    assert_allclose(engine.sigmoid(field, engine.zeros((500,))), expected, rtol=1e-6)


def test_cpu_kernels_reject_mismatched_bias_size():
    engine = get_engine()
    field = engine.zeros((2, 5))
    bias = engine.zeros((4,))
    with pytest.raises(ValueError, match=r"cannot broadcast 4 values to shape \(2, 5\)"):
        engine.sigmoid(field, bias)
    with pytest.raises(ValueError, match="bias has 4 values, expected 5"):
        engine.make_segment_softmax(np.array([2, 3])).softmax(field, bias)
