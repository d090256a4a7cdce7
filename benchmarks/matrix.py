"""Time RBM training against peers over shapes, densities and batch sizes, on the CPU."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.neural_network import BernoulliRBM

import deepbelief as db
from benchmarks import datasets
from benchmarks.arguments import make_parser
from benchmarks.formatting import format_two_digits, print_header, print_row
from benchmarks.scoring import estimate_log_likelihood
from benchmarks.timing import (
    measure_min_seconds,
    measure_seconds,
    print_environment,
    time_interleaved,
)

BEST_KNOWN_PEER_SCORE = -110.7  # The test log-likelihood of BernoulliRBM's best known setting.


class Configuration(NamedTuple):
    name: str
    n_rows: int
    n_visible: int
    n_hidden: int
    density: float
    batch_size: int
    is_sparse: bool = False


CONFIGURATIONS = [
    Configuration("Tiny", 2_000, 16, 8, 0.3, 10),
    Configuration("Tiny", 20_000, 64, 32, 0.3, 100),
    Configuration("Odd widths", 20_000, 123, 77, 0.1, 100),
    Configuration("Odd widths", 10_000, 777, 333, 0.1, 100),
    Configuration("Half dense", 10_000, 784, 500, 0.5, 100),
    Configuration("Dense, grayscale", 10_000, 784, 500, 1.0, 100),
    Configuration("Wide", 2_000, 20_000, 200, 0.003, 100),
    Configuration("Wide, CSR", 2_000, 20_000, 200, 0.003, 100, is_sparse=True),
    Configuration("CSR", 10_000, 2_000, 300, 0.03, 100, is_sparse=True),
    Configuration("Many hidden", 4_000, 784, 4_000, 0.1, 100),
    Configuration("Batch 1", 2_000, 784, 500, 0.1, 1),
    Configuration("Batch 1,000", 40_000, 784, 500, 0.1, 1_000),
    Configuration("Batch 4,000", 40_000, 784, 500, 0.1, 4_000),
]


def make_one_epoch_rbm(n_hidden, batch_size, **parameters):
    return db.RBM(
        n_hidden,
        visible="bernoulli",
        n_epochs=1,
        batch_size=batch_size,
        verbose=False,
        **parameters,
    )


def time_configuration(name, X, n_hidden, batch_size, n_rounds):
    from benchmarks import peers_jax

    rbm = make_one_epoch_rbm(n_hidden, batch_size, gibbs_steps=1)
    peer = BernoulliRBM(n_hidden, batch_size=batch_size, n_iter=1, learning_rate=0.05)
    candidates = [partial(rbm.fit, X), partial(peer.fit, X)]
    if not sparse.issparse(X):
        candidates.append(peers_jax.make_epoch_function(X, n_hidden, batch_size, use_adam=True))
    deepbelief_seconds, *peer_seconds = time_interleaved(candidates, n_rounds)
    speedups = [f"{np.median(seconds / deepbelief_seconds):.1f}x" for seconds in peer_seconds]
    if sparse.issparse(X):
        speedups.append("")
    n_rows, n_visible = X.shape
    density = (X != 0).sum() / (n_rows * n_visible)
    print_row(
        name,
        f"{n_rows:,} x {n_visible:,} x {n_hidden:,}",
        f"{format_two_digits(100 * density)}%",
        f"{batch_size:,}",
        f"{np.median(deepbelief_seconds):.2g}",
        *speedups,
    )


def benchmark_configurations(data_directory, n_rounds):
    """Time one epoch of PCD-1 on each configuration."""
    print_header(
        "Data", "Rows x visible x hidden", "Density", "Batch", "Seconds", "scikit-learn", "JAX"
    )
    images, _ = datasets.load_mnist(data_directory)
    time_configuration("Grayscale MNIST", images / np.float32(255), 500, 100, n_rounds)
    for name, n_rows, n_visible, n_hidden, density, batch_size, is_sparse in CONFIGURATIONS:
        X = datasets.make_synthetic_data(n_rows, n_visible, density)
        if is_sparse:
            X = sparse.csr_array(X)
        time_configuration(name, X, n_hidden, batch_size, n_rounds)


def benchmark_sweeps_in_training(data_directory, n_rounds, n_extra_sweeps=20):
    """Time `n_extra_sweeps` additional Gibbs sweeps per update, relative to the peer."""
    batch_size = 100
    X = datasets.load_binarized_mnist(data_directory, "valid")
    peer = BernoulliRBM(500, batch_size=batch_size, n_iter=1, learning_rate=0.05).fit(X)

    def run_peer_sweeps():
        v = X[:batch_size]
        for _ in range(n_extra_sweeps * len(X) // batch_size):
            v = peer.gibbs(v)

    # Use CD, because a long PCD fit ends with mode reweighting, which would bias the timing.
    baseline_rbm = make_one_epoch_rbm(500, batch_size, method="cd", gibbs_steps=2)
    extended_rbm = make_one_epoch_rbm(500, batch_size, method="cd", gibbs_steps=2 + n_extra_sweeps)
    candidates = [partial(baseline_rbm.fit, X), partial(extended_rbm.fit, X), run_peer_sweeps]
    baseline_seconds, extended_seconds, peer_seconds = time_interleaved(candidates, n_rounds)
    speedup = np.median(peer_seconds / (extended_seconds - baseline_seconds))
    print(f"Gibbs sweeps inside training: {speedup:.1f}x scikit-learn")


def benchmark_time_to_likelihood(data_directory, n_rounds):
    """Train on increasing numbers of rows until the test log-likelihood matches the peer's best."""
    X_train = datasets.load_binarized_mnist(data_directory, "train", "valid")
    X_test = datasets.load_binarized_mnist(data_directory, "test")
    peer = BernoulliRBM(500, batch_size=100, n_iter=15, learning_rate=0.05, random_state=0)
    peer_seconds = measure_seconds(peer.fit, X_train)
    peer_rbm = db.RBM.from_parameters(
        peer.components_.T, peer.intercept_visible_, peer.intercept_hidden_, random_state=0
    )
    peer_score = estimate_log_likelihood(peer_rbm, X_test).lower.value
    target_score = max(peer_score, BEST_KNOWN_PEER_SCORE)
    for n_rows in 15_000, 30_000, 60_000:
        rbm = db.RBM(500, n_epochs=1, verbose=False, random_state=0)
        seconds = np.median(time_interleaved([partial(rbm.fit, X_train[:n_rows])], n_rounds))
        score = estimate_log_likelihood(rbm, X_test).lower.value
        if score >= target_score:
            break
    print(
        f"Lower of AIS and reverse AIS. scikit-learn: {peer_score:.1f} nats in "
        f"{peer_seconds:.1f} s. One epoch on {n_rows:,} rows: {score:.1f} nats in {seconds:.2f} s, "
        f"a speedup of {peer_seconds / seconds:.0f}x"
    )


def benchmark_machine_limits(data_directory, n_rounds):
    """Time a dense product, and a pass over 784 x 500 weights with their two Adam moments."""
    matrix_size = 2_000
    matrix = np.ones((matrix_size, matrix_size), np.float32)
    product_seconds = measure_min_seconds(partial(np.matmul, matrix, matrix), n_repeats=10)
    optimizer_state = np.ones(3 * 784 * 500, np.float32)
    update_state = partial(np.negative, optimizer_state, out=optimizer_state)
    update_seconds = measure_min_seconds(update_state, n_repeats=5, n_calls=100)
    print(
        f"OpenBLAS: {2 * matrix_size**3 / product_seconds / 1e9:.0f} GFLOP/s. "
        "One core reads and writes the weights and two moments in "
        f"{1e6 * update_seconds:.0f} microseconds"
    )


BENCHMARKS = {
    "configurations": benchmark_configurations,
    "sweeps_in_training": benchmark_sweeps_in_training,
    "time_to_likelihood": benchmark_time_to_likelihood,
    "machine_limits": benchmark_machine_limits,
}


def main():
    parser = make_parser(__doc__, BENCHMARKS)
    parser.add_argument("--rounds", type=int, default=3, help="the number of timed rounds")
    arguments = parser.parse_args()
    if arguments.device != "cpu":
        parser.error(f"--device must be cpu for this benchmark; got {arguments.device}")
    print_environment(arguments.device)
    for name in arguments.only:
        BENCHMARKS[name](arguments.data_directory, arguments.rounds)


if __name__ == "__main__":
    main()
