"""The interface between the training loop and an update rule."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

from deepbelief.data.dataset import Batch
from deepbelief.engine import Array, Optimizer, ProcessGroup
from deepbelief.training.state import Model, TrainState

type RunSteps = Callable[[Iterable[Batch], Array], None]
"""Applies one update for each batch, with the corresponding row of optimizer step parameters."""


class TrainingAlgorithm[ModelT: Model](ABC):
    """Base class of per-batch update rules for `model`. Subclasses create `state`."""

    state: TrainState

    def __init__(self, model: ModelT, optimizer: Optimizer, process_group: ProcessGroup) -> None:
        self.model = model
        self.engine = model.engine
        self.optimizer = optimizer
        self.process_group = process_group

    @abstractmethod
    def apply_update(self, batch: Batch, step_parameters: Array) -> None:
        """Take one optimizer step.

        To support CUDA graph capture, this method must update `state` in place, never copy a
        value back to the host, and create no array whose shape depends on values.
        """

    def make_run_steps(self, has_missing: bool) -> RunSteps:
        """Return a function that advances `state` by a chunk of batches from one data set."""

        def apply_step(
            step_parameters: Array, values: Array, weights: Array, targets: Array | None = None
        ) -> None:
            self.apply_update(Batch(values, weights, targets, has_missing), step_parameters)

        step: Callable[..., None] = apply_step
        if self.process_group.size == 1:  # Collective operations cannot be captured.
            step = self.engine.capture_step(apply_step, self.state.random)

        def run_steps(batches: Iterable[Batch], step_parameters: Array) -> None:
            for index, batch in enumerate(batches):
                if batch.targets is None:
                    step(step_parameters[index], batch.values, batch.weights)
                else:
                    step(step_parameters[index], batch.values, batch.weights, batch.targets)
                self.state.step += 1

        return run_steps
