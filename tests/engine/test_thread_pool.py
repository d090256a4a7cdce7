"""Determinism of the CPU engine across thread counts, callers, forks and instruction sets."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import deepbelief as db
from deepbelief.engine.cpu.thread_pool import THREAD_POOL

X = (np.random.default_rng(0).random((600, 300)) < 0.3).astype(np.float32)
Y = X[:, :2].sum(axis=1).astype(int)

SAVE_FREE_ENERGY_SCRIPT = """
import sys
import numpy as np
import deepbelief as db

X = (np.random.default_rng(0).random((200, 70)) < 0.3).astype(np.float32)
rbm = db.RBM(70, n_epochs=3, method="cd", random_state=0).fit(X)
np.save(sys.argv[1], rbm.free_energy(X))
"""

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def fit_classifier():
    classifier = db.DBNClassifier(
        (200, 130), pretrain_epochs=2, n_epochs=4, batch_size=100, random_state=0
    )
    return classifier.fit(X, Y)


def fit_and_enqueue_probabilities(queue):
    queue.put(fit_classifier().predict_proba(X))


@pytest.fixture
def thread_pool():
    """Provide the pool with two threads, regardless of OMP_NUM_THREADS, and restore its size."""
    original_size = THREAD_POOL.size
    THREAD_POOL.resize(2)
    yield THREAD_POOL
    THREAD_POOL.resize(original_size)


def test_seeded_results_are_bit_identical_for_any_thread_count(thread_pool):
    def compute_weights_and_samples(n_threads):
        thread_pool.resize(n_threads)
        rbm = db.RBM(150, visible="gaussian", n_epochs=2, batch_size=100, random_state=0).fit(X)
        return [*fit_classifier().coefs_, rbm.weights_, rbm.gibbs(X, 3, random_state=0)]

    expected_arrays = compute_weights_and_samples(1)
    for n_threads in 2, 5:
        for actual, expected in zip(
            compute_weights_and_samples(n_threads), expected_arrays, strict=True
        ):
            assert_array_equal(actual, expected)


@pytest.mark.usefixtures("thread_pool")
def test_concurrent_fit_and_predict_match_serial_results():
    classifier = fit_classifier()
    expected = classifier.predict_proba(X)
    with ThreadPoolExecutor(4) as executor:
        probability_arrays = list(executor.map(classifier.predict_proba, [X] * 40))
        fit_futures = [executor.submit(fit_classifier) for _ in range(4)]
    probability_arrays.extend(future.result().predict_proba(X) for future in fit_futures)
    for actual in probability_arrays:
        assert_array_equal(actual, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="os.fork is unavailable")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.usefixtures("thread_pool")
def test_fit_in_forked_child_matches_parent():
    expected = fit_classifier().predict_proba(X)
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    context.Process(target=fit_and_enqueue_probabilities, args=(queue,), daemon=True).start()
    assert_array_equal(queue.get(timeout=60), expected)


def test_omp_num_threads_limits_pool_size():
    script = "from deepbelief.engine.cpu.thread_pool import THREAD_POOL; print(THREAD_POOL.size)"
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).strip() == b"1"


def test_kernels_without_vector_extensions_match_native_kernels(tmp_path):
    def compute_free_energy(environment_overrides):
        output_path = tmp_path / "free_energy.npy"
        command = [sys.executable, "-c", SAVE_FREE_ENERGY_SCRIPT, output_path]
        subprocess.run(command, env=os.environ | environment_overrides, check=True)
        return np.load(output_path)

    expected = compute_free_energy({})
    assert_allclose(compute_free_energy({"NUMBA_CPU_NAME": "generic"}), expected, rtol=1e-3)
