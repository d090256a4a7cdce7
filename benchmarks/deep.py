"""The published MNIST results of deep models, with settings tuned on held-out training images."""

import numpy as np

import deepbelief as db
from benchmarks import datasets
from benchmarks.arguments import make_parser
from benchmarks.formatting import print_header, print_row
from benchmarks.scoring import estimate_log_likelihood
from benchmarks.timing import measure_seconds

N_TRAINING_IMAGES = 55_000


def measure_test_error(model, data_directory):
    seconds = measure_seconds(model.fit, *datasets.load_mnist(data_directory))
    error = 1 - model.score(*datasets.load_mnist(data_directory, "t10k"))
    return f"**{error:.2%}**", seconds


def measure_reconstruction_error(model, data_directory):
    X_train, _ = datasets.load_mnist(data_directory)
    X_test, _ = datasets.load_mnist(data_directory, "t10k")
    seconds = measure_seconds(model.fit, X_train)
    return f"**{-model.score(X_test):.2f}**", seconds


def sample_binarized_images(data_directory, n_copies=10):
    """Return `n_copies` random binarizations of the first `N_TRAINING_IMAGES` images."""
    images, _ = datasets.load_mnist(data_directory)
    rng = np.random.default_rng(0)
    binarized_copies = []
    for _ in range(n_copies):
        binarized_images = rng.integers(255, size=images.shape, dtype=np.uint8) < images
        binarized_copies.append(binarized_images[:N_TRAINING_IMAGES])
    return np.concatenate(binarized_copies)


def measure_likelihood_bound(model, data_directory):
    seconds = measure_seconds(model.fit, sample_binarized_images(data_directory))
    return format_bound(model, datasets.load_binarized_mnist(data_directory, "test")), seconds


def format_bound(model, X):
    bound = estimate_log_likelihood(model, X)
    X_subset = X[:500]
    mean_increase = np.mean(
        model.score_samples(X_subset, "importance") - model.score_samples(X_subset)
    )
    return (
        f"**{bound.lower}** (AIS {bound.ais}; reverse AIS {bound.reverse_ais}); "
        f"importance sampling adds {mean_increase:.2f}"
    )


# Each function returns the formatted result of its model, and the training time in seconds.
BENCHMARKS = {
    "classifier": (
        measure_test_error,
        db.DBNClassifier(
            (500, 500, 2000),
            pretrain_epochs=15,
            n_epochs=80,
            dropout=0.25,
            input_dropout=0.3,
            label_smoothing=0.1,
        ),
    ),
    "generative": (
        measure_test_error,
        db.GenerativeClassifier(
            (1000, 2000),
            pretrain_epochs=20,
            n_epochs=50,
            gibbs_steps=1,
            discriminative_weight=0.97,
            sparsity_target=0.08,
        ),
    ),
    "autoencoder": (measure_reconstruction_error, db.DeepAutoencoder((1000, 500, 250, 30))),
    "dbn": (
        measure_likelihood_bound,
        db.DBN((500, 1000), n_epochs=7, gibbs_steps=8, weight_decay=1e-5),
    ),
    "dbm": (
        measure_likelihood_bound,
        db.DBM((500, 1000), pretrain_epochs=2, n_epochs=7, gibbs_steps=5, weight_decay=1e-5),
    ),
}


def main():
    arguments = make_parser(__doc__, BENCHMARKS).parse_args()
    print_header("Model", "Result", "Training minutes")
    for name in arguments.only:
        measure_model, model = BENCHMARKS[name]
        model.set_params(random_state=0, device=arguments.device)
        result, seconds = measure_model(model, arguments.data_directory)
        print_row(name, result, f"{seconds / 60:.1f}")


if __name__ == "__main__":
    main()
