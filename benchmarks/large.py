"""Streaming of synthetic data that exceeds available memory, and resuming after SIGKILL."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import deepbelief as db
from benchmarks.arguments import make_parser
from benchmarks.timing import DEEPBELIEF_COMMAND, measure_command, measure_seconds

N_COLUMNS = 784
NPY_HEADER_BYTES = 128


def write_sorted_rows(path, n_classes, rows_per_class):
    """Write a float32 .npy file of noisy binary patterns, sorted by class."""
    rng = np.random.default_rng(0)
    shape = (n_classes * rows_per_class, N_COLUMNS)
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(n_classes):
            probabilities = rng.beta(0.3, 2, N_COLUMNS).astype(np.float32)
            is_active = rng.random((rows_per_class, N_COLUMNS), np.float32) < probabilities
            file.write(is_active.astype(np.float32))
        os.fsync(file.fileno())


def evict_from_page_cache(path):
    if hasattr(os, "posix_fadvise"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def benchmark_streaming(temporary_directory, n_classes=100, rows_per_class=32_000):
    """Time one epoch of CD-5 on 10 GB from disk, and on the first fifth of the rows in memory."""
    path = temporary_directory / "rows.npy"
    n_rows = n_classes * rows_per_class
    write_sorted_rows(path, n_classes, rows_per_class)
    evict_from_page_cache(path)
    flags = ["--hidden", 500, "--epochs", 1, "--method", "cd", "-q"]
    model_path = temporary_directory / "model"
    seconds, peak_megabytes = measure_command("train", path, *flags, "-o", model_path)
    streaming_rate = n_rows / seconds

    values = np.fromfile(path, np.float32, n_rows // 5 * N_COLUMNS, offset=NPY_HEADER_BYTES)
    X = values.reshape(-1, N_COLUMNS)
    db.RBM(500, n_epochs=1).fit(X[::100])  # Loads the compiled kernels.
    rbm = db.RBM(500, n_epochs=1, method="cd", verbose=False)
    in_memory_rate = len(X) / measure_seconds(rbm.fit, X)
    print(
        f"{path.stat().st_size / 1e9:.1f} GB in {seconds:.0f} s and {peak_megabytes:.0f} MB: "
        f"{streaming_rate:,.0f} rows per second, {streaming_rate / in_memory_rate:.0%} of the "
        f"{in_memory_rate:,.0f} in memory"
    )


def benchmark_resume(temporary_directory, n_classes=10, rows_per_class=500):
    """Send SIGKILL at a random time after each start, until the resumed training completes."""
    rng = np.random.default_rng(0)
    rows_path = temporary_directory / "rows.npy"
    labels_path = temporary_directory / "labels.npy"
    expected_path = temporary_directory / "uninterrupted"
    model_path = temporary_directory / "model"
    write_sorted_rows(rows_path, n_classes, rows_per_class)
    np.save(labels_path, np.arange(n_classes).repeat(rows_per_class))
    arguments = ["train", rows_path, "--labels", labels_path, "--hidden", "300,300"]
    arguments += ["--seed", "0", "-q"]
    measure_command(*arguments, "-o", expected_path)

    resume_flags = ["--resume", "--checkpoint-every", "0.02"]
    command = [*DEEPBELIEF_COMMAND, *arguments, *resume_flags, "-o", model_path]
    n_kills = 0
    n_interrupted_writes = 0
    while not model_path.exists():
        start_time = time.time()
        process = subprocess.Popen(command, stderr=subprocess.PIPE)
        # The first checkpoint updates the modification time of the directory.
        while process.poll() is None and temporary_directory.stat().st_mtime < start_time:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 2))
        if process.poll() is None:
            n_kills += 1
            process.kill()
        elif process.returncode != 0:
            raise RuntimeError(f"Resuming failed: {process.communicate()[1].decode()}")
        process.communicate()
        if any(temporary_directory.glob("*.partial")):
            n_interrupted_writes += 1
    is_identical = model_path.read_bytes() == expected_path.read_bytes()
    print(
        f"{n_kills} kills, {n_interrupted_writes} of them during a write. "
        f"Identical to the uninterrupted model: {is_identical}"
    )


BENCHMARKS = {"streaming": benchmark_streaming, "resume": benchmark_resume}


def main():
    arguments = make_parser(__doc__, BENCHMARKS, requires_data=False).parse_args()
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as temporary_directory:
            BENCHMARKS[name](Path(temporary_directory))


if __name__ == "__main__":
    main()
