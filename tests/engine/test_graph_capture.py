"""Training steps must be capturable as CUDA graphs. This is checked on CPU tensors, without a GPU.

A graph replays device operations with fixed shapes. It cannot contain a read by the host, a tensor
created from host data, or an operation whose output shape depends on values.
"""

import numpy as np
import pytest

import deepbelief as db
from deepbelief.units import UNIT_TYPES

torch = pytest.importorskip("torch")

from torch.overrides import TorchFunctionMode  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from deepbelief.engine.torch.engine import TorchEngine  # noqa: E402

pytestmark = [
    pytest.mark.torch,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

HOST_READ = "host synchronization"
HOST_TRANSFER = "host-to-device transfer"
DYNAMIC_SHAPE = "value-dependent shape"

aten = torch.ops.aten
# On the CPU, these methods access memory directly and never reach the dispatcher.
HOST_READ_METHODS = {
    torch.Tensor.numpy,
    torch.Tensor.tolist,
    torch.Tensor.cpu,
    torch.Tensor.__array__,
}
INDEXING_OPERATORS = {aten.index, aten.index_put, aten.index_put_}

RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=40)
BINARY_ROWS = (RNG.random((40, 6)) < 0.4).astype(np.float32)
REAL_ROWS = RNG.normal(size=(40, 6)).astype(np.float32)
CATEGORY_CODES = RNG.integers(3, size=(40, 4))
VISIBLE_DATA = {
    "bernoulli": BINARY_ROWS,
    "spin": 2 * BINARY_ROWS - 1,
    "gaussian": REAL_ROWS,
    "relu": np.abs(REAL_ROWS),
    "drelu": REAL_ROWS,
    "categorical": CATEGORY_CODES,
}
MIXED_ROWS = np.column_stack([BINARY_ROWS[:, 0], REAL_ROWS[:, 0], CATEGORY_CODES[:, 0]]).astype(
    np.float32
)
MIXED_KINDS = {0: "bernoulli", 1: "gaussian", 2: "categorical"}
COMMON_PARAMS = {"n_epochs": 1, "batch_size": 16, "device": "torch:cpu", "random_state": 0}


class GraphCaptureError(AssertionError):
    """An operation that a CUDA graph cannot record."""


class HostReadDetector(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in HOST_READ_METHODS:
            raise GraphCaptureError(f"{HOST_READ}: {function.__name__}")
        return function(*args, **(kwargs or {}))


class OperatorDetector(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if torch.Tag.data_dependent_output in operator.tags:
            raise GraphCaptureError(f"{HOST_READ}: {operator}")
        if operator.overloadpacket is aten.lift_fresh:
            raise GraphCaptureError(f"{HOST_TRANSFER}: {operator}")
        if has_dynamic_shape(operator, args):
            raise GraphCaptureError(f"{DYNAMIC_SHAPE}: {operator}")
        return operator(*args, **(kwargs or {}))


def has_dynamic_shape(operator, args):
    if operator.overloadpacket in INDEXING_OPERATORS:
        # Integer indices determine the shape statically. A mask is converted by `nonzero`.
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return torch.Tag.dynamic_output_shape in operator.tags


class StepChecker:
    """A mock of `TorchEngine.capture_step` that runs each step under both detector modes."""

    def __init__(self):
        self.call_counts = []
        self.injected_operation = None

    def capture_step(self, step, random):
        step_index = len(self.call_counts)
        self.call_counts.append(0)

        def run_checked_step(*arguments):
            assert all(isinstance(argument, torch.Tensor) for argument in arguments)
            self.call_counts[step_index] += 1
            with HostReadDetector(), OperatorDetector():
                step(*arguments)
                if self.injected_operation is not None:
                    self.injected_operation(arguments[0].clone())

        return run_checked_step

    def count_checked_steps(self):
        return np.count_nonzero(self.call_counts)


@pytest.fixture
def checker(monkeypatch):
    step_checker = StepChecker()
    monkeypatch.setattr(TorchEngine, "capture_step", step_checker.capture_step)
    return step_checker


def add_missing_values(values):
    is_missing = np.random.default_rng(1).random(values.shape) < 0.15
    return np.where(is_missing, np.nan, values).astype(np.float32)


@pytest.mark.parametrize(
    ("operation", "violation"),
    [
        pytest.param(lambda values: values[0].item(), HOST_READ, id="item"),
        pytest.param(lambda values: bool(values[0] > 0), HOST_READ, id="bool"),
        pytest.param(lambda values: float(values[0]), HOST_READ, id="float"),
        pytest.param(lambda values: torch.equal(values, values), HOST_READ, id="equal"),
        pytest.param(lambda values: values.numpy(), HOST_READ, id="numpy"),
        pytest.param(lambda values: values.tolist(), HOST_READ, id="tolist"),
        pytest.param(lambda values: values.cpu(), HOST_READ, id="cpu"),
        pytest.param(np.asarray, HOST_READ, id="numpy_asarray"),
        pytest.param(lambda _: torch.tensor(1.0), HOST_TRANSFER, id="tensor"),
        pytest.param(lambda _: torch.as_tensor([1.0]), HOST_TRANSFER, id="as_tensor"),
        pytest.param(lambda _: torch.asarray(REAL_ROWS), HOST_TRANSFER, id="torch_asarray"),
        pytest.param(lambda _: torch.from_numpy(REAL_ROWS), HOST_TRANSFER, id="from_numpy"),
        pytest.param(lambda values: values[[0, 1]], HOST_TRANSFER, id="list_index"),
        pytest.param(torch.nonzero, DYNAMIC_SHAPE, id="nonzero"),
        pytest.param(torch.unique, DYNAMIC_SHAPE, id="unique"),
        pytest.param(lambda values: values[values > 0], DYNAMIC_SHAPE, id="mask_index"),
        pytest.param(
            lambda values: values.index_put_((values > 0,), values[0]),
            DYNAMIC_SHAPE,
            id="mask_assignment",
        ),
    ],
)
def test_detector_rejects_injected_violation(checker, operation, violation):
    checker.injected_operation = operation
    with pytest.raises(GraphCaptureError, match=violation):
        db.RBM(4, **COMMON_PARAMS).fit(BINARY_ROWS)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "cd"},
        {"method": "pcd", "gibbs_steps": 2},
        {"method": "pcd", "gibbs_steps": "auto"},  # "auto" enables mode jumps.
        {"method": "tempering", "gibbs_steps": 1},
        {"method": "tempering", "gibbs_steps": "auto"},
        {"method": "exact"},
        {"sparsity_target": 0.1},
        {"l1_penalty": 0.01},
        {"l1_squared_penalty": 0.05, "weight_decay": 0.01},
        {"optimizer": "sgd", "centered": False},
    ],
    ids=str,
)
def test_rbm_step_is_capturable(checker, options):
    db.RBM(4, **COMMON_PARAMS, **options).fit(BINARY_ROWS)
    assert checker.count_checked_steps() == 1


@pytest.mark.parametrize("kind", list(UNIT_TYPES))
@pytest.mark.parametrize("has_missing", [False, True])
def test_rbm_step_is_capturable_for_each_unit_type(checker, kind, has_missing):
    X = add_missing_values(VISIBLE_DATA[kind]) if has_missing else VISIBLE_DATA[kind]
    hidden = "bernoulli" if kind == "categorical" else kind
    db.RBM(4, visible=kind, hidden=hidden, **COMMON_PARAMS).fit(X)
    assert checker.count_checked_steps() == 1


@pytest.mark.parametrize("method", ["cd", "pcd", "tempering", "exact"])
def test_rbm_step_is_capturable_for_mixed_units_with_missing_values(checker, method):
    db.RBM(4, visible=MIXED_KINDS, method=method, **COMMON_PARAMS).fit(
        add_missing_values(MIXED_ROWS)
    )
    assert checker.count_checked_steps() == 1


@pytest.mark.parametrize(
    ("estimator_class", "options", "y"),
    [
        (db.DBM, {"pretrain_epochs": 1}, None),
        (db.DBM, {"pretrain_epochs": 1, "method": "tempering", "l1_squared_penalty": 0.05}, None),
        (db.DBN, {"up_down_epochs": 1}, None),
        (db.GenerativeClassifier, {"pretrain_epochs": 1, "up_down_epochs": 1}, LABELS),
        (
            db.DBNClassifier,
            {"pretrain_epochs": 1, "dropout": 0.2, "input_dropout": 0.1, "label_smoothing": 0.1},
            LABELS,
        ),
        (db.DBMClassifier, {"pretrain_epochs": 1, "dropout": 0.2}, LABELS),
        (db.DBNRegressor, {"pretrain_epochs": 1, "dropout": 0.2}, REAL_ROWS[:, 0]),
        (db.DeepAutoencoder, {"pretrain_epochs": 1, "dropout": 0.2}, None),
    ],
)
@pytest.mark.parametrize("has_missing", [False, True])
def test_deep_model_steps_are_capturable(checker, estimator_class, options, y, has_missing):
    X = add_missing_values(BINARY_ROWS) if has_missing else BINARY_ROWS
    hidden_layer_sizes = (5, 4)
    estimator_class(hidden_layer_sizes, **COMMON_PARAMS, **options).fit(X, y)
    # One step for each pretrained layer, and at least one for joint training.
    assert checker.count_checked_steps() > len(hidden_layer_sizes)
