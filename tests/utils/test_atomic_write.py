"""Durability, permissions, locking and termination of file writes."""

import os
import signal
import stat
import subprocess
import sys

import pytest

import deepbelief as db
from deepbelief.exceptions import InputError
from deepbelief.utils.atomic_write import add_name_affixes, atomic_write

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Requires POSIX files and signals")

TERMINATED_WRITER_SCRIPT = """
import signal, sys
from deepbelief.utils.atomic_write import atomic_write
signal_number = signal.Signals[sys.argv[2]]
signal.signal(signal_number, signal.SIG_DFL)
with atomic_write(sys.argv[1]) as stream:
    stream.write(b"new")
    signal.raise_signal(signal_number)
"""


@pytest.fixture
def output_path(tmp_path):
    path = tmp_path / "output"
    path.write_bytes(b"old")
    return path


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP"])
def test_termination_deletes_temporary_file(output_path, signal_name):
    command = [sys.executable, "-c", TERMINATED_WRITER_SCRIPT, output_path, signal_name]
    assert subprocess.run(command, check=False).returncode == -signal.Signals[signal_name]
    assert list(output_path.parent.iterdir()) == [output_path]
    assert output_path.read_bytes() == b"old"


def test_directory_is_synced_after_rename(output_path, monkeypatch):
    sync_calls = []

    def record_sync(descriptor):
        sync_calls.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), output_path.read_bytes()))

    monkeypatch.setattr(os, "fsync", record_sync)
    with atomic_write(output_path) as stream:
        stream.write(b"new")
    assert sync_calls == [(False, b"old"), (True, b"new")]


def test_read_only_file_is_not_replaced(output_path):
    output_path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"), atomic_write(output_path):
        pass
    assert output_path.read_bytes() == b"old"


def test_shortened_names_remain_distinct(tmp_path):
    names = {add_name_affixes(tmp_path / ("模" * 84 + end), suffix=".lock").name for end in "ab"}
    assert len(names) == 2
    assert all(len(os.fsencode(name)) <= 255 for name in names)


def test_checkpoint_file_is_exclusive(tmp_path):
    checkpoint_path = tmp_path / "checkpoint"
    with (
        db.checkpointing(checkpoint_path),
        pytest.raises(InputError, match="another run"),
        db.checkpointing(checkpoint_path),
    ):
        pass
    assert not list(tmp_path.iterdir())
