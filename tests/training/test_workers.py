"""Distributed training, in real processes that communicate over the loopback interface."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import deepbelief as db
from tests.helpers import make_binary_clusters

pytestmark = pytest.mark.torch
pytest.importorskip("torch")

REPOSITORY_ROOT = Path(__file__).parents[2]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def start_workers(arguments):
    """Start two worker processes with the command-line `arguments`, and return them."""
    # A launcher would terminate the remaining worker when one worker exits.
    environment = os.environ | {
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": find_free_port(),
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, "-m", "deepbelief", *arguments.split()]
    return [
        subprocess.Popen(
            command, env=environment | {"RANK": str(rank)}, stderr=subprocess.PIPE, text=True
        )
        for rank in range(2)
    ]


def wait_for_success(workers):
    """Assert that every worker exits with code 0, and return the standard error of each."""
    stderr_outputs = [worker.communicate(timeout=300)[1] for worker in workers]
    assert [worker.returncode for worker in workers] == [0, 0], stderr_outputs
    return stderr_outputs


def test_script_passes_under_torchrun(tmp_path):
    options = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {find_free_port()}"
    launcher = [sys.executable, "-m", "torch.distributed.run", *options.split()]
    command = [*launcher, "-m", "tests.training.worker_script", tmp_path]
    subprocess.run(command, cwd=REPOSITORY_ROOT, check=True, timeout=300)


def test_killed_worker_aborts_training_and_resume_is_bit_identical(run_command):
    X, y = make_binary_clusters(301)
    np.save("rows.npy", np.column_stack([X, y]))
    arguments = "train rows.npy --target -1 --hidden 9 --epochs 60 --pretrain-epochs 9 --seed 0"
    rank_0_output, rank_1_output = wait_for_success(start_workers(f"{arguments} -o expected"))
    assert "Saved expected" in rank_0_output
    assert rank_1_output == ""
    assert db.load("expected").score(X, y) > 0.95

    rank_0_process, rank_1_process = start_workers(f"{arguments} -o model --checkpoint-every 0")
    while not Path("model.checkpoint").exists():
        assert rank_0_process.poll() is None
        time.sleep(0.002)
    rank_1_process.kill()
    rank_1_process.communicate()
    assert "Error: Another worker" in rank_0_process.communicate(timeout=60)[1]

    assert "(stored: 2, current: 1)" in run_command(f"{arguments} -o model --resume", 1)
    wait_for_success(start_workers(f"{arguments} -o model --resume"))
    assert Path("model").read_bytes() == Path("expected").read_bytes()
