"""Helpers that interrupt a fit after a given number of chunks."""

import itertools
import signal
from contextlib import contextmanager

import pytest

import deepbelief as db
from deepbelief.training.checkpoint_file import CheckpointFile


@contextmanager
def raise_signal_after(n_chunks, signal_number=signal.SIGINT):
    """Raise `signal_number` when a checkpointed fit has completed `n_chunks` chunks."""
    should_write = CheckpointFile.should_write
    chunk_numbers = itertools.count(1)

    def raise_signal_and_check_write(checkpoint_file):
        if next(chunk_numbers) == n_chunks:
            signal.raise_signal(signal_number)
        return should_write(checkpoint_file)

    # A shell starts its background jobs with SIGINT ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(CheckpointFile, "should_write", raise_signal_and_check_write)
            yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def write_checkpoint(path, n_chunks, model, *fit_arguments):
    """Start a fit that checkpoints to `path`, and interrupt it after `n_chunks` chunks."""
    with raise_signal_after(n_chunks), pytest.raises(KeyboardInterrupt), db.checkpointing(path):
        model.fit(*fit_arguments)
