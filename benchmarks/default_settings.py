"""Time every estimator and command with default settings, on synthetic tables of three sizes."""

import subprocess
import tempfile
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import IsolationForest
from sklearn.impute import KNNImputer
from sklearn.neural_network import MLPClassifier

import deepbelief as db
from benchmarks.arguments import make_parser
from benchmarks.datasets import make_synthetic_data, write_synthetic_table
from benchmarks.formatting import format_two_digits, print_header, print_row
from benchmarks.tables import make_mlp_pipeline
from benchmarks.timing import measure_command, measure_min_seconds, measure_seconds

ROW_COUNTS = (100, 1_000, 10_000)
COMMAND_TEMPLATES = {
    "--help": "--help",
    "inspect": "inspect {data}",
    "train --target": "train {data} --target label --seed 0 -q -o {data}.net",
    "predict": "predict {data}.net {data} -o {data}.out.csv",
    "evaluate a classifier": "evaluate {data}.net {data}",
    "export": "export {data}.net -o {data}.onnx",
    "train": "train {data} --seed 0 -q -o {data}.rbm",
    "transform": "transform {data}.rbm {data} -o {data}.out.csv",
    "evaluate an RBM": "evaluate {data}.rbm {data}",
    "score": "score {data}.rbm {data} -o {data}.out.csv",
    "impute": "impute {data}.rbm {data} -o {data}.out.csv",
    "outliers": "outliers {data}.rbm {data} -o {data}.out.csv",
    "sample -n 100": "sample {data}.rbm -n 100 -o {data}.out.csv",
    "report": "report {data}.rbm {data} -o {data}.html",
}


def write_tables(directory):
    paths = []
    for n_rows in ROW_COUNTS:
        path = directory / f"{n_rows}.csv"
        write_synthetic_table(path, n_rows)
        paths.append(path)
    return paths


def print_size_header(first_column_name):
    print_header(first_column_name, *(f"{n_rows:,} rows" for n_rows in ROW_COUNTS))


def time_fit_and_method(model, method_name, X, y):
    model = clone(model)
    fit_seconds = measure_seconds(model.fit, X, y)
    method_seconds = measure_seconds(getattr(model, method_name), X)
    return f"{format_two_digits(fit_seconds)}; {format_two_digits(method_seconds)}"


def time_estimator(name, method_name, inputs, peer=None):
    """Time `peer`, or else the deepbelief estimator `name`, on each (X, y) pair of `inputs`."""
    label = f"`{name}`, `{method_name}`"
    if peer is None:
        model = getattr(db, name)(random_state=0, verbose=False)
    else:
        model = peer
        label = f"Peer: {label}"
    time_fit_and_method(model, method_name, *inputs[0])  # Loads the compiled kernels.
    print_row(label, *(time_fit_and_method(model, method_name, X, y) for X, y in inputs))


def benchmark_estimators(temporary_directory):
    """Print the duration in seconds of `fit`, and of one method on the same rows."""
    frames = [pd.read_csv(path) for path in write_tables(temporary_directory)]
    classification_inputs = [(frame.drop(columns="label"), frame["label"]) for frame in frames]
    regression_inputs = [(X.drop(columns="c5"), X["c5"]) for X, _ in classification_inputs]
    unsupervised_inputs = [(X, None) for X, _ in classification_inputs]
    one_hot_inputs = [(pd.get_dummies(X, dtype=float), None) for X, _ in classification_inputs]
    mlp_classifier = make_mlp_pipeline(classification_inputs[0][0], is_classification=True)
    mlp_regressor = make_mlp_pipeline(regression_inputs[0][0], is_classification=False)

    print_size_header("Estimator")
    for name in "RBM", "DBN", "DBM", "DeepAutoencoder":
        time_estimator(name, "transform", unsupervised_inputs)
    for name in "DBNClassifier", "DBMClassifier", "GenerativeClassifier":
        time_estimator(name, "predict", classification_inputs)
    time_estimator("MLPClassifier", "predict", classification_inputs, peer=mlp_classifier)
    time_estimator("DBNRegressor", "predict", regression_inputs)
    time_estimator("MLPRegressor", "predict", regression_inputs, peer=mlp_regressor)
    time_estimator("RBMImputer", "transform", unsupervised_inputs)
    time_estimator("KNNImputer", "transform", one_hot_inputs, peer=KNNImputer())
    time_estimator("RBMOutlierDetector", "score_samples", unsupervised_inputs)
    time_estimator("IsolationForest", "score_samples", one_hot_inputs, peer=IsolationForest())


def benchmark_commands(temporary_directory):
    """Print the duration in seconds of each command, including process startup."""
    paths = write_tables(temporary_directory)
    print_size_header("Command")
    for name, template in COMMAND_TEMPLATES.items():
        timings = []
        for path in paths:
            arguments = [argument.format(data=path) for argument in template.split()]
            seconds, _ = measure_command(*arguments, output=subprocess.DEVNULL)
            timings.append(f"{format_two_digits(seconds)} s")
        print_row(f"`{name}`", *timings)


def measure_prediction_microseconds(model, X):
    model.fit(X, X[:, 0] > 0.5)
    return 1e6 * measure_min_seconds(partial(model.predict, X[:1]), n_repeats=10, n_calls=200)


def benchmark_single_row(temporary_directory):
    """Print the latency of `predict` on one row, for networks with the same layer sizes."""
    for n_columns, layer_sizes in (20, (64, 64)), (784, (500, 500)):
        X = make_synthetic_data(500, n_columns, 1.0)
        model = db.DBNClassifier(layer_sizes, pretrain_epochs=0, n_epochs=1)
        latency_microseconds = measure_prediction_microseconds(model, X)
        peer_microseconds = measure_prediction_microseconds(
            MLPClassifier(layer_sizes, max_iter=1), X
        )
        print(
            f"One row of {n_columns} columns: {latency_microseconds:.0f} microseconds; "
            f"scikit-learn, {peer_microseconds:.0f}"
        )


def measure_fit(model, X):
    """Return the duration of `fit` in seconds, and its peak memory allocation in MB."""
    fit_model = partial(model.fit, X, np.arange(X.shape[0]) % 2)
    seconds = measure_min_seconds(fit_model, n_repeats=2)
    tracemalloc.start()
    fit_model()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds, peak_bytes / 1e6


def get_size_megabytes(X):
    n_bytes = X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes
    return n_bytes / 1e6


def benchmark_row_scaling(temporary_directory):
    """Print how the time and memory of two epochs increase with ten times the rows."""
    n_rows = 4_000
    dense_rows = make_synthetic_data(n_rows, 784, 0.1)
    sparse_rows = sparse.csr_array(make_synthetic_data(n_rows, 20_000, 0.003))
    for X_small in dense_rows, sparse_rows:
        X_large = X_small[np.tile(np.arange(n_rows), 10)]
        for model in (
            db.RBM(200, n_epochs=2, method="cd", verbose=False),
            db.DBNClassifier((200, 200), n_epochs=2, pretrain_epochs=2, verbose=False),
        ):
            small_seconds, small_megabytes = measure_fit(model, X_small)
            large_seconds, large_megabytes = measure_fit(model, X_large)
            print(
                f"{type(model).__name__}, {type(X_large).__name__}: "
                f"{large_seconds / small_seconds:.1f} times as long; "
                f"{large_megabytes - small_megabytes:.0f} MB more memory, for "
                f"{get_size_megabytes(X_large) - get_size_megabytes(X_small):.0f} MB more data"
            )


BENCHMARKS = {
    "estimators": benchmark_estimators,
    "commands": benchmark_commands,
    "single_row": benchmark_single_row,
    "row_scaling": benchmark_row_scaling,
}


def main():
    arguments = make_parser(__doc__, BENCHMARKS, requires_data=False).parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as temporary_directory:
            BENCHMARKS[name](Path(temporary_directory))


if __name__ == "__main__":
    main()
