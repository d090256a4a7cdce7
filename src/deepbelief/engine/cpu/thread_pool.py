"""A work-stealing thread pool for all kernels.

A kernel publishes a job of indexed tasks in a shared array and starts running them itself. Workers
poll that array from compiled code, so dispatch takes about a microsecond and needs no GIL. If no
worker is available, or another caller is using the pool, the caller runs every task. Tasks are
partitioned by shape only and write disjoint memory, so results do not depend on the thread count.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import joblib
import numba
import numpy as np

from deepbelief.engine.cpu import atomics
from deepbelief.engine.cpu.jit import JitFunction, jit_inline, jit_kernel

type PoolHandle = tuple[np.ndarray, int]
"""The pool's shared state, and the number of threads for one job."""

# Indices into the shared state. Fields that different threads write are on separate cache lines.
_LOCK = 0
_COMPLETED_COUNT = 16
_FUNCTION_ADDRESS = 32
_ARGUMENTS_ADDRESS = 33
_THREAD_COUNT = 34
_FIRST_DEQUE = 48  # A deque is a range of task indices, packed as (start << 32) | stop.
_DEQUE_STRIDE = 16

_MIN_CYCLES_PER_THREAD = 8_000  # With fewer cycles, dispatch overhead exceeds the speedup.
_MAX_SPIN_COUNT = 4_000  # An idle worker polls for about a millisecond, and then sleeps.


@jit_inline
def _run_tasks(shared_state: np.ndarray, worker_index: int) -> int:
    """Run the deque of `worker_index`, then steal from the tails of the other deques.

    The fixed assignment of deques keeps the same weights in a worker's cache across jobs. Return
    the number of tasks run.
    """
    n_threads = atomics.load_acquire(shared_state, _THREAD_COUNT)
    if worker_index >= n_threads:
        return 0
    completed_count = 0
    for deque_offset in range(n_threads):
        deque_index = _FIRST_DEQUE + (worker_index + deque_offset) % n_threads * _DEQUE_STRIDE
        while True:
            deque = atomics.load_acquire(shared_state, deque_index)
            start = deque >> 32
            stop = deque & 0xFFFFFFFF
            if start >= stop:
                break
            if deque_offset == 0:
                task_index = start
                remaining_deque = deque + (1 << 32)
            else:
                task_index = stop - 1
                remaining_deque = deque - 1
            if atomics.compare_and_swap(shared_state, deque_index, deque, remaining_deque):
                # Load the addresses after the swap: they are valid until this task completes.
                function_address = atomics.load_acquire(shared_state, _FUNCTION_ADDRESS)
                atomics.call_task(function_address, shared_state[_ARGUMENTS_ADDRESS], task_index)
                completed_count += 1
    if completed_count:
        atomics.add_atomically(shared_state, _COMPLETED_COUNT, completed_count)
    return completed_count


@jit_inline
def _run_job(pool: PoolHandle, n_tasks: int, addresses: tuple[int, int]) -> None:
    shared_state, n_threads = pool
    function_address, arguments_address = addresses
    if n_threads == 1 or n_tasks <= 1 or not atomics.compare_and_swap(shared_state, _LOCK, 0, 1):
        for task_index in range(n_tasks):
            atomics.call_task(function_address, arguments_address, task_index)
        return
    shared_state[_FUNCTION_ADDRESS] = function_address
    shared_state[_ARGUMENTS_ADDRESS] = arguments_address
    shared_state[_COMPLETED_COUNT] = 0
    atomics.store_release(shared_state, _THREAD_COUNT, n_threads)
    for worker_index in range(n_threads - 1, -1, -1):
        start = n_tasks * worker_index // n_threads
        stop = n_tasks * (worker_index + 1) // n_threads
        deque_index = _FIRST_DEQUE + worker_index * _DEQUE_STRIDE
        atomics.store_release(shared_state, deque_index, (start << 32) | stop)
    _run_tasks(shared_state, 0)
    while atomics.load_acquire(shared_state, _COMPLETED_COUNT) < n_tasks:
        atomics.yield_thread()
    atomics.store_release(shared_state, _LOCK, 0)


@jit_kernel
def _poll_for_tasks(shared_state: np.ndarray, worker_index: int, max_spin_count: int) -> None:
    """Run tasks until `max_spin_count` consecutive polls find none."""
    spin_count = 0
    while spin_count < max_spin_count:
        if _run_tasks(shared_state, worker_index):
            spin_count = 0
        else:
            spin_count += 1
            atomics.yield_thread()


def parallel_task(task: Callable[..., None]) -> JitFunction:
    """Convert `task(task_index, *arguments)` to `run_job(pool, n_tasks, arguments)`."""
    get_addresses = atomics.make_address_getter(jit_inline(task))

    def run_job(pool: PoolHandle, n_tasks: int, arguments: tuple[object, ...]) -> None:
        _run_job(pool, n_tasks, get_addresses(arguments))

    run_job.__qualname__ = f"{task.__qualname__}_job"
    return jit_inline(run_job)


def _get_default_thread_count() -> int:
    """Return the usable core count, limited by NUMBA_NUM_THREADS and OMP_NUM_THREADS."""
    n_threads = min(numba.config.NUMBA_NUM_THREADS, joblib.cpu_count())
    omp_limit = os.environ.get("OMP_NUM_THREADS", "")
    if omp_limit.isdigit():
        n_threads = min(n_threads, int(omp_limit))
    return max(1, n_threads)


class ThreadPool:
    """The worker threads and their shared state. The calling thread is worker 0."""

    def __init__(self) -> None:
        self.resize(_get_default_thread_count())

    def resize(self, size: int) -> None:
        """Reinitialize the pool with `size` threads, including the calling thread."""
        self.size = size
        self._shared_state = np.zeros(_FIRST_DEQUE + size * _DEQUE_STRIDE, np.int64)
        self._executor = ThreadPoolExecutor(max(size - 1, 1), "deepbelief")
        self._idle_workers = set(range(1, size))
        self._is_compiled = False

    def get_handle(self, estimated_cycles: int) -> PoolHandle:
        """Return the handle for a job of `estimated_cycles` CPU cycles, and wake its workers."""
        n_threads = min(self.size, max(estimated_cycles // _MIN_CYCLES_PER_THREAD, 1))
        if n_threads > 1 and self._idle_workers:
            self._wake_workers(n_threads)
        return self._shared_state, n_threads

    def _wake_workers(self, n_threads: int) -> None:
        # Local references keep running workers unaffected by a later `resize`.
        shared_state = self._shared_state
        idle_workers = self._idle_workers
        if not self._is_compiled:
            # Compile in this thread, so that no worker holds Numba's compiler lock during a fork.
            _poll_for_tasks(shared_state, 0, 0)
            self._is_compiled = True

        def run_worker(worker_index: int) -> None:
            _poll_for_tasks(shared_state, worker_index, _MAX_SPIN_COUNT)
            idle_workers.add(worker_index)

        for worker_index in idle_workers.intersection(range(n_threads)):
            # KeyError: another caller woke this worker. RuntimeError: the interpreter is exiting.
            with suppress(KeyError, RuntimeError):
                idle_workers.remove(worker_index)
                self._executor.submit(run_worker, worker_index)


THREAD_POOL = ThreadPool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: THREAD_POOL.resize(THREAD_POOL.size))
