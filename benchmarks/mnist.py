"""MNIST test error with default settings: with all labels, and with 1,000 labels."""

import tempfile
from pathlib import Path

import numpy as np

import deepbelief as db
from benchmarks import datasets
from benchmarks.arguments import make_parser
from benchmarks.formatting import print_row
from benchmarks.timing import measure_command, run_evaluate_command

LAYER_SIZES = (500, 500, 2000)


def benchmark_all_labels(data_directory, device, seed):
    """Train through the command line, and print the time and peak memory of that process."""
    train_images, train_labels = datasets.get_mnist_paths(data_directory, "train")
    test_images, test_labels = datasets.get_mnist_paths(data_directory, "t10k")
    flags = ["--hidden", ",".join(map(str, LAYER_SIZES)), "--seed", seed, "--device", device, "-q"]
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_path = Path(temporary_directory, "model.safetensors")
        seconds, peak_megabytes = measure_command(
            "train", train_images, "--labels", train_labels, *flags, "-o", model_path
        )
        print(f"seed {seed}: trained in {seconds:.0f} s and {peak_megabytes:.0f} MB")
        metrics = run_evaluate_command(model_path, test_images, "--labels", test_labels)
    return {"all labels, pretrained": metrics["error"]}


def measure_relu_network_error(X_train, y_train, X_test, y_test, seed):
    """Train a PyTorch network with the dropout and number of updates of `DBNClassifier`."""
    import torch

    from benchmarks import peers_torch

    torch.manual_seed(seed)
    network = peers_torch.make_network((784, *LAYER_SIZES, 10), torch.nn.ReLU, 0.35, 0.2)
    peers_torch.train_network(
        network, X_train / np.float32(255), y_train, 100, "cpu", n_epochs=360, use_one_cycle=True
    )
    y_pred = network(torch.tensor(X_test / np.float32(255))).argmax(1).numpy()
    return np.mean(y_pred != y_test)


def benchmark_few_labels(data_directory, device, seed):
    """Train with 100 labels of each digit."""
    X, y = datasets.load_mnist(data_directory)
    X_test, y_test = datasets.load_mnist(data_directory, "t10k")
    shuffled_indices = np.random.default_rng(seed).permutation(len(y))
    labeled_indices = np.concatenate(
        [shuffled_indices[y[shuffled_indices] == digit][:100] for digit in range(10)]
    )
    X_labeled = X[labeled_indices]
    y_labeled = y[labeled_indices]
    parameters = {"random_state": seed, "device": device, "verbose": False}
    pretrained_model = db.DBNClassifier(LAYER_SIZES, **parameters)
    pretrained_model.fit(X_labeled, y_labeled, X_unlabeled=np.delete(X, labeled_indices, axis=0))
    baseline_model = db.DBNClassifier(LAYER_SIZES, pretrain_epochs=0, **parameters)
    baseline_model.fit(X_labeled, y_labeled)
    relu_error = measure_relu_network_error(X_labeled, y_labeled, X_test, y_test, seed)
    return {
        "1,000 labels, pretrained on all images": 1 - pretrained_model.score(X_test, y_test),
        "1,000 labels, random initialization": 1 - baseline_model.score(X_test, y_test),
        "1,000 labels, ReLU network": relu_error,
    }


def benchmark_random_initialization(data_directory, device, seed):
    model = db.DBNClassifier(LAYER_SIZES, pretrain_epochs=0, random_state=seed, device=device)
    model.fit(*datasets.load_mnist(data_directory))
    error = 1 - model.score(*datasets.load_mnist(data_directory, "t10k"))
    return {"all labels, random initialization": error}


# Each function returns a dict from setting to test error.
BENCHMARKS = {
    "all_labels": benchmark_all_labels,
    "few_labels": benchmark_few_labels,
    "random_initialization": benchmark_random_initialization,
}


def main():
    parser = make_parser(__doc__, BENCHMARKS)
    parser.add_argument("--seeds", type=int, default=3, help="the number of seeds")
    arguments = parser.parse_args()
    for name in arguments.only:
        errors_by_seed = [
            BENCHMARKS[name](arguments.data_directory, arguments.device, seed)
            for seed in range(arguments.seeds)
        ]
        for setting in errors_by_seed[0]:
            errors = [seed_errors[setting] for seed_errors in errors_by_seed]
            formatted_errors = ", ".join(f"{error:.2%}" for error in errors)
            print_row(setting, f"**{np.mean(errors):.2%}**", formatted_errors)


if __name__ == "__main__":
    main()
