"""The training loop. It advances a `TrainState` in chunks of batches, and invokes callbacks."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import islice

import numpy as np

from deepbelief.data.batch_loader import count_batches, iter_batches
from deepbelief.data.dataset import Dataset
from deepbelief.training.algorithm import RunSteps, TrainingAlgorithm
from deepbelief.training.callbacks import (
    DivergenceCheck,
    EarlyStopping,
    HistoryRecorder,
    ProgressReporter,
    check_divergence,
)
from deepbelief.training.context import ExecutionContext
from deepbelief.training.stage import HistoryRecord, Stage, StageState, StopReason, TrainingCallback
from deepbelief.training.state import Model, copy_tree_to_host, load_tree_in_place
from deepbelief.training.validation_metrics import Monitor
from deepbelief.utils.random import draw_seed

# Bounds the delay of a checkpoint or a signal, and the rate of messages between processes.
_BATCHES_PER_CHUNK = 16


def run_stage[ModelT: Model](
    algorithm: TrainingAlgorithm[ModelT],
    data: Dataset,
    stage: Stage,
    context: ExecutionContext,
    history: list[HistoryRecord],
    monitor: Monitor[ModelT] | None = None,
    early_stopping: EarlyStopping[ModelT] | None = None,
) -> StopReason | None:
    """Train for `stage.epochs`, append to `history`, and return the `StopReason` or None."""
    n_batches = count_batches(len(data), stage.batch_size, context.process_group)
    state = StageState(stage=stage, algorithm=algorithm, n_batches=n_batches, history=history)
    _broadcast_parameters(algorithm, context)
    callbacks: list[TrainingCallback] = [DivergenceCheck(), HistoryRecorder(monitor)]
    if early_stopping is not None:
        callbacks.append(early_stopping)
    with ExitStack() as stack:
        if context.checkpoint is not None:
            checkpoint_context = context.checkpoint.track_stage(state, early_stopping, context.rng)
            callbacks.append(stack.enter_context(checkpoint_context))
        if state.is_finished:
            return state.stop_reason
        progress = context.report_progress(stage.title, len(stage.epochs) * len(data), "rows")
        callbacks.append(stack.enter_context(context.observer.observe_stage(state)))
        callbacks.append(ProgressReporter(stack.enter_context(progress)))
        run_steps = algorithm.make_run_steps(data.table.has_missing)
        while not state.is_finished:
            _run_epoch(state, run_steps, data, context, callbacks)
        if state.stop_reason == "callback":  # The last epoch may not have been evaluated.
            check_divergence(algorithm.model, stage, state.epoch - 1)
    return state.stop_reason


def _run_epoch(
    state: StageState,
    run_steps: RunSteps,
    data: Dataset,
    context: ExecutionContext,
    callbacks: Sequence[TrainingCallback],
) -> None:
    algorithm = state.algorithm
    for callback in callbacks:
        callback.on_epoch_begin(state)
    learning_rates = state.stage.compute_learning_rates(state.epoch, state.n_batches)
    first_step = algorithm.state.step - state.batch
    step_parameters = algorithm.engine.asarray(
        algorithm.optimizer.compute_step_parameters(learning_rates, first_step)
    )
    if state.shuffle_seed is None:
        state.shuffle_seed = draw_seed(context.rng)
    batches = iter_batches(
        data, state.n_batches, state.shuffle_seed, context.process_group, state.batch
    )
    with np.errstate(all="ignore"):  # DivergenceCheck reports overflow, with its cause.
        while state.batch < state.n_batches:
            end_batch = min(state.batch + _BATCHES_PER_CHUNK, state.n_batches)
            run_steps(
                islice(batches, end_batch - state.batch), step_parameters[state.batch : end_batch]
            )
            state.batch = end_batch
            for callback in callbacks:
                callback.on_chunk_end(state)
    for callback in callbacks:
        callback.on_epoch_end(state)
    state.epoch += 1
    state.batch = 0
    state.shuffle_seed = None


def _broadcast_parameters[ModelT: Model](
    algorithm: TrainingAlgorithm[ModelT], context: ExecutionContext
) -> None:
    """Start every process from rank 0's parameters, since processors can round differently."""
    if context.process_group.size == 1:
        return
    bit_generator = context.rng.bit_generator
    local_parameters = copy_tree_to_host(algorithm.engine, algorithm.state.parameters)
    parameters, rng_state = context.process_group.broadcast((local_parameters, bit_generator.state))
    load_tree_in_place(algorithm.engine, algorithm.state.parameters, parameters)
    bit_generator.state = rng_state
