"""The timer of all benchmarks, and interleaved comparisons that cancel drift in machine load."""

import json
import os
import platform
import subprocess
import sys
import time
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import joblib
import numpy as np
from threadpoolctl import threadpool_info

from benchmarks.formatting import print_row

DEEPBELIEF_COMMAND = [sys.executable, "-m", "deepbelief"]
_SPIN_WAIT_SECONDS = 0.25  # Delay until the previous candidate's worker threads stop spin-waiting.


def time_call(function, *arguments):
    """Return the result of `function(*arguments)`, and its wall-clock time in seconds."""
    start_time = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start_time


def measure_seconds(function, *arguments):
    return time_call(function, *arguments)[1]


def measure_min_seconds(function, n_repeats, n_calls=1):
    """Return the seconds per call in the fastest of `n_repeats` runs of `n_calls` calls."""

    def call_repeatedly():
        for _ in range(n_calls):
            function()

    return min(measure_seconds(call_repeatedly) for _ in range(n_repeats)) / n_calls


def time_interleaved(candidates, n_rounds):
    """Return times in seconds, of shape (n_candidates, n_rounds), after one warm-up round."""
    seconds = np.empty((n_rounds + 1, len(candidates)))
    for round_index, candidate_index in np.ndindex(seconds.shape):
        time.sleep(_SPIN_WAIT_SECONDS)
        seconds[round_index, candidate_index] = measure_seconds(candidates[candidate_index])
    return seconds[1:].T


def compare_timings(workload, run_deepbelief, peers, n_rounds):
    """Print each peer's time relative to deepbelief's: the median and range over the rounds."""
    deepbelief_seconds, *peer_seconds = time_interleaved(
        [run_deepbelief, *peers.values()], n_rounds
    )
    for peer_name, seconds in zip(peers, peer_seconds, strict=True):
        speedups = seconds / deepbelief_seconds
        print_row(
            workload,
            peer_name,
            f"{np.median(seconds):.3g}",
            f"{np.median(deepbelief_seconds):.3g}",
            f"**{np.median(speedups):.1f}x**",
            f"{speedups.min():.1f}-{speedups.max():.1f}",
        )


def measure_command(*arguments, output=None):
    """Run a deepbelief command in a subprocess. Return its time in seconds and peak RSS in MB."""
    command = [*DEEPBELIEF_COMMAND, *map(str, arguments)]

    def run_process():
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, wait_status, resource_usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        if process.returncode != 0:
            raise subprocess.CalledProcessError(process.returncode, command)
        return resource_usage

    resource_usage, seconds = time_call(run_process)
    rss_units_per_megabyte = 1e6 if sys.platform == "darwin" else 1e3
    return seconds, resource_usage.ru_maxrss / rss_units_per_megabyte


def run_evaluate_command(*arguments):
    """Return the metrics that `deepbelief evaluate --json` prints."""
    command = [*DEEPBELIEF_COMMAND, "evaluate", *map(str, arguments), "--json"]
    return json.loads(subprocess.check_output(command))


def get_cpu_description():
    cpuinfo_path = Path("/proc/cpuinfo")
    if not cpuinfo_path.exists():
        return platform.processor()
    cpuinfo = cpuinfo_path.read_text()
    model_name = cpuinfo.partition("model name")[2].partition("\n")[0].strip(": \t")
    description = model_name or platform.processor()
    if "avx512f" in cpuinfo:
        return f"{description}, AVX-512"
    if "avx2" in cpuinfo:
        return f"{description}, AVX2"
    return description


def print_environment(device):
    """Print the hardware, and the versions of the installed libraries that are timed."""
    blas_kernels = ", ".join({pool.get("architecture") for pool in threadpool_info()} - {None})
    print(f"{get_cpu_description()}; {joblib.cpu_count()} cores; BLAS kernels {blas_kernels}")
    if device.startswith("cuda"):
        import torch

        print(torch.cuda.get_device_name(device))
    versions = []
    for package in "numpy", "numba", "scikit-learn", "torch", "jax", "learnergy", "rbms":
        try:
            versions.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            continue
    print("; ".join(versions))
