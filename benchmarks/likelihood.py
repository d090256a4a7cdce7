"""Test log-likelihoods in nats, for comparison with published values."""

import numpy as np
from sklearn.model_selection import ParameterGrid

import deepbelief as db
from benchmarks import datasets
from benchmarks.arguments import make_parser
from benchmarks.formatting import print_header, print_row
from benchmarks.scoring import estimate_log_likelihood
from benchmarks.timing import measure_seconds

LONG_FIT_PARAMETERS = {"gibbs_steps": 10, "n_epochs": 150, "weight_decay": 1e-5, "l1_penalty": 7e-5}
PENALTY_GRID = {"weight_decay": [1e-3, 3e-3, 1e-2, 3e-2], "l1_penalty": [0.0, 3e-4, 1e-3]}


def print_log_likelihood(name, model, X_test, *notes):
    log_likelihood = estimate_log_likelihood(model, X_test)
    log_z_note = f"log Z {log_likelihood.log_z:.2f} in {log_likelihood.ais_seconds:.0f} s"
    all_notes = "; ".join([log_z_note, *notes])
    print_row(
        name,
        f"**{log_likelihood.lower}**",
        log_likelihood.ais,
        log_likelihood.reverse_ais,
        all_notes,
    )


def benchmark_published_rbm(data_directory, parameters):
    parameter_arrays, X_test = datasets.load_cd25_rbm(data_directory)
    rbm = db.RBM.from_parameters(*parameter_arrays, **parameters)
    print_log_likelihood("The published CD-25 RBM", rbm, X_test)


def evaluate_on_mnist(name, data_directory, parameters):
    X_train = datasets.load_binarized_mnist(data_directory, "train", "valid")
    X_test = datasets.load_binarized_mnist(data_directory, "test")
    rbm = db.RBM(500, **parameters)
    seconds = measure_seconds(rbm.fit, X_train)
    print_log_likelihood(name, rbm, X_test, f"trained in {seconds:.0f} s")


def benchmark_mnist_defaults(data_directory, parameters):
    evaluate_on_mnist("Binarized MNIST, defaults", data_directory, parameters)


def benchmark_mnist_long(data_directory, parameters):
    evaluate_on_mnist(
        "Binarized MNIST, long training", data_directory, parameters | LONG_FIT_PARAMETERS
    )


def benchmark_deep_defaults(data_directory, parameters):
    """Compare two-layer models with an RBM, on data that was not used to tune the defaults."""
    n_sites = 60
    alleles, _ = datasets.load_haplotypes(data_directory)
    haplotype_pairs = alleles[:, 500 : 500 + n_sites].reshape(-1, 2, n_sites)
    haplotype_pairs = np.random.default_rng(0).permutation(haplotype_pairs)
    X_train = haplotype_pairs[:2000].reshape(-1, n_sites)
    X_test = haplotype_pairs[2000:].reshape(-1, n_sites)
    for estimator_class in db.RBM, db.DBN, db.DBM:
        model = estimator_class(**parameters).fit(X_train)
        print_log_likelihood(f"{n_sites} SNPs, {estimator_class.__name__}, defaults", model, X_test)


def benchmark_small_sets(data_directory, parameters):
    """Tune the penalties on the validation split, and test only the best model."""
    for name in "adult", "dna", "nips":
        X_train = datasets.load_binary_benchmark(data_directory, name, "train")
        X_validation = datasets.load_binary_benchmark(data_directory, name, "valid")
        X_test = datasets.load_binary_benchmark(data_directory, name, "test")
        print_log_likelihood(f"{name}, defaults", db.RBM(200, **parameters).fit(X_train), X_test)
        candidates = []
        for penalties in ParameterGrid(PENALTY_GRID):
            rbm = db.RBM(200, **penalties, **parameters).fit(X_train)
            log_z = rbm.log_partition(n_chains=100, n_steps=1000).value
            validation_score = -rbm.free_energy(X_validation).mean() - log_z
            candidates.append((validation_score, penalties, rbm))
        _, best_penalties, best_rbm = max(candidates, key=lambda candidate: candidate[0])
        print_log_likelihood(f"{name}, tuned", best_rbm, X_test, str(best_penalties))


BENCHMARKS = {
    "published": benchmark_published_rbm,
    "small_sets": benchmark_small_sets,
    "deep_defaults": benchmark_deep_defaults,
    "mnist_defaults": benchmark_mnist_defaults,
    "mnist_long": benchmark_mnist_long,
}


def main():
    arguments = make_parser(__doc__, BENCHMARKS).parse_args()
    parameters = {"random_state": 0, "device": arguments.device}
    print_header("Model", "Lower estimate", "AIS", "Reverse AIS", "Notes")
    for name in arguments.only:
        BENCHMARKS[name](arguments.data_directory, parameters)


if __name__ == "__main__":
    main()
