"""The part of a checkpoint that belongs to one `fit`.

A resumed fit runs again from its start and skips the completed training. The computation between
stages is determined by its seed, its stored inputs (the encoder and the splits) and the stages'
results. Resumption is therefore transparent to estimators and algorithms.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from deepbelief.engine import get_numpy_engine
from deepbelief.exceptions import CheckpointError
from deepbelief.serialization.trees import MALFORMED_TREE_ERRORS, Tree, consume_keys
from deepbelief.training.callbacks import EarlyStopping
from deepbelief.training.checkpoint_file import CheckpointFile, FingerprintKey, InputKey
from deepbelief.training.fingerprint import describe_differences
from deepbelief.training.stage import StageState, TrainingCallback, check_history
from deepbelief.training.state import copy_tree_to_host, get_parameter_views, load_tree_in_place


class FitCheckpoint:
    def __init__(self, file: CheckpointFile) -> None:
        self._file = file
        self._record = file.start_fit()
        self._unrestored_stages = deque(self._record["stages"])

    def verify_fingerprint(self, key: FingerprintKey, fingerprint: Mapping[str, str]) -> None:
        stored_fingerprint = self._record["fingerprints"][key]
        if stored_fingerprint is None:
            self._record["fingerprints"][key] = dict(fingerprint)
        elif differences := describe_differences(stored_fingerprint, fingerprint):
            raise CheckpointError(
                f"The checkpoint {self._file.path} differs in {differences}. Use the same "
                "arguments, or delete it."
            )

    def get_or_store_input[T](
        self, key: InputKey, value: T, encode: Callable[[T], Any], decode: Callable[[Any], T]
    ) -> T:
        """Return the stored input if the fit is being resumed. Otherwise store `value`."""
        inputs = self._record["inputs"]
        if inputs[key] is None:
            inputs[key] = encode(value)
            return value
        with self._wrap_restore_errors():
            return decode(inputs[key])

    def restore_or_store_rng(self, rng: np.random.Generator) -> None:
        inputs = self._record["inputs"]
        if inputs["rng_state"] is None:
            inputs["rng_state"] = rng.bit_generator.state
        else:
            with self._wrap_restore_errors():
                _restore_rng_state(rng, inputs["rng_state"])

    @contextmanager
    def track_stage(
        self,
        state: StageState,
        early_stopping: EarlyStopping[Any] | None,
        rng: np.random.Generator,
    ) -> Iterator[TrainingCallback]:
        """Restore the stage if it is stored, and yield the callback that stores it."""
        identifier = state.stage.identifier
        if self._unrestored_stages and state.stage.epochs:  # An empty stage is never stored.
            with self._wrap_restore_errors():
                if (next_identifier := self._unrestored_stages.popleft()) != identifier:
                    raise ValueError(f"expected the stage {identifier}, got {next_identifier}")
                _restore_stage(self._record["stages"][identifier], state, early_stopping, rng)
                if self._unrestored_stages and not state.is_finished:
                    raise ValueError(f"the stage {identifier} is unfinished but is not the last")
        was_finished = state.is_finished

        def store_stage() -> None:
            tree = _encode_stage(state, early_stopping, rng)
            self._drop_finished_continuations()
            self._record["stages"][identifier] = tree
            self._file.is_dirty = True

        with self._file.defer_signals():
            yield _CheckpointWriter(self._file, store_stage)
            if not was_finished:
                store_stage()

    def _drop_finished_continuations(self) -> None:
        """Set "continuation" to None in each finished stage, up to and including this fit's."""
        for record in self._file.records:
            for stage_tree in record["stages"].values():
                if stage_tree["batch"] == 0:  # An unfinished stage is stored after a batch.
                    stage_tree["continuation"] = None
            if record is self._record:
                return

    @contextmanager
    def _wrap_restore_errors(self) -> Iterator[None]:
        try:
            yield
        except MALFORMED_TREE_ERRORS as error:
            raise CheckpointError(
                f"The checkpoint {self._file.path} does not match this model: {error!r}."
            ) from error


class _CheckpointWriter(TrainingCallback):
    def __init__(self, file: CheckpointFile, store_stage: Callable[[], None]) -> None:
        self._file = file
        self._store_stage = store_stage

    def on_chunk_end(self, state: StageState) -> None:
        if self._file.should_write():
            self._store_stage()
            self._file.write()
            self._file.raise_pending_signal()


def _encode_stage(
    state: StageState, early_stopping: EarlyStopping[Any] | None, rng: np.random.Generator
) -> Tree:
    algorithm = state.algorithm
    engine = algorithm.engine
    process_state = {
        "sampler_state": copy_tree_to_host(engine, algorithm.state.sampler_state),
        "random_state": algorithm.state.random.state,
    }
    return {
        "n_epochs": state.stage.n_epochs,
        "batch_size": state.stage.batch_size,
        "epoch": state.epoch,
        "batch": state.batch,
        "shuffle_seed": state.shuffle_seed,
        "stop_reason": state.stop_reason,
        "step": algorithm.state.step,
        "rng_state": rng.bit_generator.state,
        "history": [record for record in state.history if record["stage"] == state.stage.name],
        "parameters": copy_tree_to_host(engine, algorithm.state.parameters),
        "early_stopping": _encode_early_stopping(early_stopping),
        "continuation": {
            "optimizer_state": copy_tree_to_host(engine, algorithm.state.optimizer_state),
            "processes": algorithm.process_group.all_gather(process_state),
        },
    }


def _encode_early_stopping(early_stopping: EarlyStopping[Any] | None) -> Tree | None:
    if early_stopping is None or early_stopping.selected_model is None:
        return None
    model = early_stopping.selected_model
    return {
        "best_row_scores": early_stopping.best_row_scores,
        "selected_epoch": early_stopping.selected_epoch,
        "selected_model": copy_tree_to_host(model.engine, get_parameter_views(model)),
    }


def _restore_stage(
    tree: Tree,
    state: StageState,
    early_stopping: EarlyStopping[Any] | None,
    rng: np.random.Generator,
) -> None:
    algorithm = state.algorithm
    with consume_keys(tree) as node:
        schedule = (node.pop("n_epochs"), node.pop("batch_size"))
        if schedule != (state.stage.n_epochs, state.stage.batch_size):
            raise ValueError(f"{state.stage.title} has (n_epochs, batch_size) = {schedule}")
        state.epoch = node.pop("epoch")
        state.batch = node.pop("batch")
        state.shuffle_seed = node.pop("shuffle_seed")
        state.stop_reason = node.pop("stop_reason")
        history = check_history(node.pop("history"))
        state.history.extend(history)
        algorithm.state.step = node.pop("step")
        _restore_rng_state(rng, node.pop("rng_state"))
        load_tree_in_place(algorithm.engine, algorithm.state.parameters, node.pop("parameters"))
        if (continuation := node.pop("continuation")) is not None:
            _restore_continuation(continuation, state)
        elif not state.is_finished:
            raise ValueError(f"{state.stage.title} is unfinished but has no optimizer state")
        if (early_stopping_tree := node.pop("early_stopping")) is not None:
            if early_stopping is None:
                raise ValueError(f"{state.stage.title} has an unexpected early-stopping state")
            _restore_early_stopping(early_stopping_tree, early_stopping, state)
        elif any("validation" in record for record in history):
            raise ValueError(f"{state.stage.title} was validated but has no early-stopping state")


def _restore_rng_state(rng: np.random.Generator, state: Tree) -> None:
    """Set the state of `rng` after validating the keys of `state`: NumPy ignores unknown keys."""
    expected_state = rng.bit_generator.state
    if (
        state.keys() != expected_state.keys()
        or state["state"].keys() != expected_state["state"].keys()
    ):
        raise ValueError(f"invalid generator state {state}")
    rng.bit_generator.state = state


def _restore_continuation(tree: Tree, state: StageState) -> None:
    engine = state.algorithm.engine
    train_state = state.algorithm.state
    with consume_keys(tree) as node:
        load_tree_in_place(engine, train_state.optimizer_state, node.pop("optimizer_state"))
        process_tree = node.pop("processes")[state.algorithm.process_group.rank]
    with consume_keys(process_tree) as node:
        load_tree_in_place(engine, train_state.sampler_state, node.pop("sampler_state"))
        train_state.random.state = node.pop("random_state")


def _restore_early_stopping(
    tree: Tree, early_stopping: EarlyStopping[Any], state: StageState
) -> None:
    engine = get_numpy_engine(state.algorithm.engine.dtype)
    model = state.algorithm.model.to(engine)
    with consume_keys(tree) as node:
        load_tree_in_place(engine, get_parameter_views(model), node.pop("selected_model"))
        early_stopping.selected_model = model
        early_stopping.selected_epoch = node.pop("selected_epoch")
        best_row_scores = node.pop("best_row_scores")
    if best_row_scores is None:
        best_row_scores = early_stopping.monitor.score_rows(model.to(state.algorithm.engine))
    early_stopping.best_row_scores = best_row_scores
