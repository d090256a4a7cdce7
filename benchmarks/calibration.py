"""Held-out log loss with rare positives, against the base rate and gradient boosting."""

import warnings

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.dummy import DummyClassifier
from sklearn.metrics import log_loss

import deepbelief as db
from benchmarks.arguments import make_parser
from benchmarks.formatting import print_header, print_row
from benchmarks.tables import UCI_OPTIONS, TableSpec, load_table, make_boosting_pipeline

POSITIVE_RATES = (0.01, 0.04, 0.2)
N_TRAINING_ROWS = 1_000
N_TEST_ROWS = 5_000
N_GENERATED_COLUMNS = 20

LOGIT_FUNCTIONS = {
    "linear": lambda X: X[:, 0] + 0.5 * X[:, 1],
    "interaction": lambda X: 1.5 * X[:, 0] * X[:, 1] + X[:, 2],
    "noise": lambda X: np.zeros(len(X)),
}
REAL_TABLES = {
    "adult": TableSpec("adult-train.csv.gz", UCI_OPTIONS, [14]),
    "shoppers": TableSpec("shoppers.csv.gz", {}, ["Revenue"]),
    "mammography": TableSpec("mammography.csv", {"header": None, "quotechar": "'"}, [6]),
}
DEFAULT_TABLE_NAMES = ("linear", "interaction", "adult")


def generate_split(compute_logits, positive_rate, rng):
    """Return X_train, y_train, X_test, y_test, with Gaussian columns and logistic labels."""
    X = rng.normal(size=(N_TRAINING_ROWS + N_TEST_ROWS, N_GENERATED_COLUMNS))
    logits = compute_logits(X)
    intercept = brentq(lambda bias: expit(logits + bias).mean() - positive_rate, -30, 30)
    y = rng.random(len(X)) < expit(logits + intercept)
    frame = pd.DataFrame(X)
    return (
        frame[:N_TRAINING_ROWS],
        y[:N_TRAINING_ROWS],
        frame[N_TRAINING_ROWS:],
        y[N_TRAINING_ROWS:],
    )


def subsample_split(frame, target, positive_rate, rng):
    """Return X_train, y_train, X_test, y_test, in which the rarer class has `positive_rate`."""
    y = (frame[target] == frame[target].value_counts().idxmin()).to_numpy()
    X = frame.drop(columns=target)
    class_rates = np.array([1 - positive_rate, positive_rate])
    max_rows = min(N_TRAINING_ROWS + N_TEST_ROWS, *(np.bincount(y) / class_rates))
    train_indices = []
    test_indices = []
    for label, class_rate in enumerate(class_rates):
        indices = rng.permutation(np.flatnonzero(y == label))[: round(class_rate * max_rows)]
        n_training_rows = round(class_rate * N_TRAINING_ROWS)
        train_indices.extend(indices[:n_training_rows])
        test_indices.extend(indices[n_training_rows:])
    return X.iloc[train_indices], y[train_indices], X.iloc[test_indices], y[test_indices]


def measure_log_losses(X_train, y_train, X_test, y_test, seed, device):
    """Return the test log loss of the base rate, of deepbelief and of gradient boosting."""
    models = [
        DummyClassifier(),
        db.DBNClassifier(random_state=seed, device=device),
        make_boosting_pipeline(X_train, is_classification=True),
    ]
    return [log_loss(y_test, model.fit(X_train, y_train).predict_proba(X_test)) for model in models]


def print_summary(table_name, rate_label, log_losses):
    """Print the mean of each column of `log_losses`, and the highest ratio to the base rate."""
    log_losses = np.array(log_losses)
    worst_ratio = np.max(log_losses[:, 1] / log_losses[:, 0])
    means = [f"{mean:.4f}" for mean in log_losses.mean(axis=0)]
    print_row(table_name, rate_label, *means, f"{worst_ratio:.3f}")


def main():
    parser = make_parser(__doc__, [*LOGIT_FUNCTIONS, *REAL_TABLES])
    parser.set_defaults(only=DEFAULT_TABLE_NAMES)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5), help="the random seeds")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print_header("Table", "Positives", "Base rate", "deepbelief", "Boosting", "Worst / base rate")
    all_log_losses = []
    for name in arguments.only:
        spec = REAL_TABLES.get(name)
        frame = None if spec is None else load_table(arguments.data_directory, spec)
        for positive_rate in POSITIVE_RATES:
            log_losses = []
            for seed in arguments.seeds:
                rng = np.random.default_rng(seed)
                if spec is None:
                    split = generate_split(LOGIT_FUNCTIONS[name], positive_rate, rng)
                else:
                    split = subsample_split(frame, spec.targets[0], positive_rate, rng)
                log_losses.append(measure_log_losses(*split, seed, arguments.device))
            print_summary(name, f"{positive_rate:.0%}", log_losses)
            all_log_losses += log_losses
    print_summary("all", "", all_log_losses)


if __name__ == "__main__":
    main()
