"""One call of `fit` or `partial_fit`: its arguments, current result and user callbacks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackContext, with_callbacks
from sklearn.utils.metadata_routing import process_routing

from deepbelief.estimators._fitted_state import FittedState
from deepbelief.estimators._input_validation import RowsLike
from deepbelief.training.context import ExecutionContext, FitObserver
from deepbelief.training.stage import StageState, TrainingCallback

STATE_ATTRIBUTE = "_fitted_state"


@dataclass(frozen=True)
class FitArguments:
    X: RowsLike
    y: Any = None
    X_unlabeled: RowsLike | None = None
    sample_weight: ArrayLike | None = None
    X_val: RowsLike | None = None
    y_val: Any = None
    groups: ArrayLike | None = None


class FitResult:
    """Builds the fitted state after training, on `KeyboardInterrupt`, or for a callback."""

    def __init__(self) -> None:
        self.keep_on_interrupt = False
        self._make_state: Callable[[], FittedState] | None = None
        self._wrap_state: Callable[[Any], FittedState] = lambda state: state

    def set_builder(
        self, make_state: Callable[[], FittedState], *, keep_on_interrupt: bool = True
    ) -> None:
        self._make_state = make_state
        self.keep_on_interrupt = keep_on_interrupt

    def set_wrapper(self, wrap_state: Callable[[Any], FittedState]) -> None:
        """Set the function that converts an inner estimator's state to the outer estimator's."""
        self._wrap_state = wrap_state

    def make_state(self) -> FittedState | None:
        """Return the current state, or None before `set_builder`, as in classifier pretraining."""
        return None if self._make_state is None else self._wrap_state(self._make_state())


@dataclass(frozen=True)
class FitSession:
    estimator_name: str
    """The name of the outermost estimator class, for error messages."""
    arguments: FitArguments
    context: ExecutionContext
    result: FitResult


@with_callbacks  # Calls the teardown hooks, also after an exception.
def run_session(
    estimator: BaseEstimator,
    method: str,
    session: FitSession,
    train_model: Callable[[FitSession], None],
) -> None:
    """Call `train_model` with the callbacks of `estimator`, and assign it the fitted state."""
    result = session.result
    observer = None
    if vars(estimator).get("_skl_callbacks"):
        observer = CallbackObserver(estimator, method, session.arguments, result)
        observer.begin_task(observer.root_task)
        session = replace(session, context=replace(session.context, observer=observer))
    try:
        train_model(session)
    except KeyboardInterrupt:
        if result.keep_on_interrupt:
            setattr(estimator, STATE_ATTRIBUTE, result.make_state())
        raise
    setattr(estimator, STATE_ATTRIBUTE, result.make_state())
    if observer is not None:
        observer.end_task(observer.root_task)


class CallbackObserver(FitObserver):
    """Reports the task tree fit > stage > epoch to scikit-learn's callbacks.

    A callback that returns True after an epoch ends the training of the current model. After a
    stage, it also skips the training of all later models.
    """

    def __init__(
        self, estimator: BaseEstimator, method: str, arguments: FitArguments, result: FitResult
    ) -> None:
        self._estimator = estimator
        self._arguments = arguments
        self._result = result
        self._metadata = _route_metadata(estimator, method, arguments)
        self._is_cancelled = False
        self.root_task = estimator._init_callback_context(method, max_subtasks=None)

    def begin_task(self, task: CallbackContext) -> None:
        task.call_on_fit_task_begin(**self._make_hook_arguments("on_fit_task_begin"))

    def end_task(self, task: CallbackContext) -> bool:
        """Return whether a callback requests a stop."""
        return task.call_on_fit_task_end(**self._make_hook_arguments("on_fit_task_end"))

    @contextmanager
    def observe_stage(self, state: StageState) -> Iterator[TrainingCallback]:
        if self._is_cancelled:
            state.stop_reason = "callback"
            yield TrainingCallback()
            return
        n_epochs = state.stage.epochs.stop - state.epoch
        task = self.root_task.subcontext(state.stage.identifier, max_subtasks=n_epochs)
        self.begin_task(task)
        yield _EpochTaskCallback(self, task)
        self._is_cancelled = any(state.algorithm.process_group.all_gather(self.end_task(task)))

    def _make_hook_arguments(self, hook: str) -> dict[str, Any]:
        return {
            "estimator": self._estimator,
            "X": self._arguments.X,
            "y": self._arguments.y,
            "metadata": self._metadata[hook],
            "reconstruction_attributes": self._make_snapshot,
        }

    def _make_snapshot(self) -> dict[str, FittedState] | None:
        state = self._result.make_state()
        return None if state is None else {STATE_ATTRIBUTE: state}


class _EpochTaskCallback(TrainingCallback):
    def __init__(self, observer: CallbackObserver, stage_task: CallbackContext) -> None:
        self._observer = observer
        self._stage_task = stage_task

    def on_epoch_begin(self, state: StageState) -> None:
        self._epoch_task = self._stage_task.subcontext("epoch")
        self._observer.begin_task(self._epoch_task)

    def on_epoch_end(self, state: StageState) -> None:
        should_stop = self._observer.end_task(self._epoch_task)
        if any(state.algorithm.process_group.all_gather(should_stop)):
            state.stop_reason = "callback"


def _route_metadata(estimator: BaseEstimator, method: str, arguments: FitArguments) -> Any:
    """Return, for each hook, the arguments of `fit` that the callbacks take."""
    if not get_config()["enable_metadata_routing"]:
        return estimator._get_manual_callback_params(arguments.sample_weight)
    metadata = {
        "sample_weight": arguments.sample_weight,
        "X_val": arguments.X_val,
        "y_val": arguments.y_val,
    }
    provided_metadata = {name: value for name, value in metadata.items() if value is not None}
    return process_routing(estimator, method, **provided_metadata).callback
