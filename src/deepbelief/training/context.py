"""The execution context of a job, built once for each public call and passed explicitly."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from deepbelief.engine import SINGLE_PROCESS, Engine, ProcessGroup, RandomStream
from deepbelief.exceptions import CheckpointError
from deepbelief.preprocessing.encoder_rules import DEFAULT_RULES, EncoderRules
from deepbelief.serialization.input_codecs import decode_encoder_rules, encode_encoder_rules
from deepbelief.training.checkpoint_file import FingerprintKey, InputKey
from deepbelief.training.fingerprint import describe_differences
from deepbelief.training.fit_checkpoint import FitCheckpoint
from deepbelief.training.stage import StageState, TrainingCallback
from deepbelief.utils.progress import ProgressCallback, report_progress


class FitObserver:
    """Connects the loop to the user's callbacks. This base class is a no-op."""

    @contextmanager
    def observe_stage(self, state: StageState) -> Iterator[TrainingCallback]:
        yield TrainingCallback()


@dataclass(frozen=True, kw_only=True)
class ExecutionContext:
    engine: Engine
    rng: np.random.Generator
    """The host's generator, which is in the same state in every process."""
    process_group: ProcessGroup = SINGLE_PROCESS
    verbose: bool | str = False
    checkpoint: FitCheckpoint | None = None
    observer: FitObserver = field(default_factory=FitObserver)
    encoder_rules: EncoderRules = DEFAULT_RULES

    def make_random_stream(self) -> RandomStream:
        """Return a rank-local random stream on `engine`."""
        return self.engine.make_rank_local_stream(self.rng, self.process_group)

    def report_progress(
        self, title: str, total: float = 0, unit: str = ""
    ) -> AbstractContextManager[ProgressCallback]:
        verbose = self.verbose if self.process_group.rank == 0 else False
        return report_progress(title, verbose, total, unit)

    def verify_fingerprint(
        self, key: FingerprintKey, compute_fingerprint: Callable[[], Mapping[str, str]]
    ) -> None:
        """Raise `CheckpointError` if the checkpoint or another rank has a different fingerprint."""
        if self.checkpoint is None and self.process_group.size == 1:
            return
        fingerprint = compute_fingerprint()
        for rank, rank_fingerprint in enumerate(self.process_group.all_gather(fingerprint)):
            if differences := describe_differences(rank_fingerprint, fingerprint):
                raise CheckpointError(
                    f"Worker {rank} differs in {differences}. Give every worker the same arguments."
                )
        if self.checkpoint is not None:
            self.checkpoint.verify_fingerprint(key, fingerprint)

    def synchronize_rng(self) -> None:
        """Set `rng` to the state in which a resumed fit started, or else to that of rank 0."""
        self.rng.bit_generator.state = self.process_group.broadcast(self.rng.bit_generator.state)
        if self.checkpoint is not None:
            self.checkpoint.restore_or_store_rng(self.rng)

    def get_encoder_rules(self) -> EncoderRules:
        """Return the rules with which a resumed fit started, or else `encoder_rules`."""
        return self.get_or_store_input(
            "encoder_rules", self.encoder_rules, encode_encoder_rules, decode_encoder_rules
        )

    def get_or_store_input[T](
        self,
        key: InputKey,
        value: T,
        encode: Callable[[T], Any] = lambda value: value,
        decode: Callable[[Any], T] = lambda tree: tree,
    ) -> T:
        """Return the stored input for `key` if present. Otherwise store and return `value`."""
        if self.checkpoint is None:
            return value
        return self.checkpoint.get_or_store_input(key, value, encode, decode)
