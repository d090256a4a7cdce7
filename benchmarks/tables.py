"""Prediction, imputation and outlier detection on unprocessed tables, against scikit-learn."""

import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import ensemble, impute, neural_network
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold, cross_validate, train_test_split
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

import deepbelief as db
from benchmarks import datasets
from benchmarks.arguments import make_parser
from benchmarks.formatting import print_header, print_row
from benchmarks.timing import measure_command, time_call

MAX_IMPUTATION_ROWS = 4_000  # The time of KNNImputer is quadratic in the number of rows.
MASKED_FRACTION = 0.2


class TableSpec(NamedTuple):
    file_name: str
    read_options: dict
    targets: list
    is_classification: bool = True
    identifiers: tuple = ()
    """The columns that are dropped for the peers. deepbelief must detect them."""


UCI_OPTIONS = {"header": None, "na_values": "?", "skipinitialspace": True}
TABLES = {
    "titanic": TableSpec("titanic.csv", {}, ["survived"], identifiers=("name", "ticket", "cabin")),
    "adult": TableSpec("adult-train.csv.gz", UCI_OPTIONS, [14]),
    "breast cancer": TableSpec("breast-cancer-wisconsin.data", UCI_OPTIONS, [10], identifiers=(0,)),
    "mammography": TableSpec("mammography.csv", {"header": None, "quotechar": "'"}, [6]),
    "wine, as classes": TableSpec("winequality-red.csv", {"sep": ";"}, ["quality"]),
    "wine": TableSpec("winequality-red.csv", {"sep": ";"}, ["quality"], is_classification=False),
    "energy": TableSpec(
        "ENB2012_data.xlsx", {"engine": "calamine"}, ["Y1", "Y2"], is_classification=False
    ),
}


def load_table(data_directory, spec):
    """Return a pandas data frame, which deepbelief and the peers both accept."""
    path = data_directory / "tables" / spec.file_name
    read_frame = pd.read_excel if path.suffix == ".xlsx" else pd.read_csv
    return read_frame(path, **spec.read_options)


def split_columns_by_type(frame, identifiers):
    """Return the indices of the numeric columns and the text columns, excluding `identifiers`."""
    numeric_indices = []
    text_indices = []
    for index, (name, dtype) in enumerate(frame.dtypes.items()):
        if name in identifiers:
            continue
        if dtype.kind in "if":
            numeric_indices.append(index)
        else:
            text_indices.append(index)
    return numeric_indices, text_indices


def make_mlp_pipeline(X, is_classification, identifiers=()):
    numeric_indices, text_indices = split_columns_by_type(X, identifiers)
    one_hot_encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    scaler = make_pipeline(impute.SimpleImputer(add_indicator=True), StandardScaler())
    transformer = make_column_transformer(
        (one_hot_encoder, text_indices), (scaler, numeric_indices)
    )
    if is_classification:
        return make_pipeline(transformer, neural_network.MLPClassifier(random_state=0))
    regressor = neural_network.MLPRegressor(max_iter=1000, random_state=0)
    return make_pipeline(
        transformer, TransformedTargetRegressor(regressor, transformer=StandardScaler())
    )


def make_boosting_pipeline(X, is_classification, identifiers=()):
    numeric_indices, text_indices = split_columns_by_type(X, identifiers)
    ordinal_encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    transformer = make_column_transformer(
        (ordinal_encoder, text_indices), ("passthrough", numeric_indices)
    )
    categorical_features = list(range(len(text_indices))) if text_indices else None
    parameters = {"categorical_features": categorical_features, "random_state": 0}
    if is_classification:
        return make_pipeline(transformer, ensemble.HistGradientBoostingClassifier(**parameters))
    regressor = ensemble.HistGradientBoostingRegressor(**parameters)
    return make_pipeline(transformer, MultiOutputRegressor(regressor))


def benchmark_prediction(data_directory, table_names, device):
    print_header("Table", "Metric", "deepbelief", "MLP", "Boosting", "Seconds per fit")
    for name in table_names:
        spec = TABLES[name]
        frame = load_table(data_directory, spec)
        X = frame.drop(columns=spec.targets)
        if spec.is_classification:
            y = frame[spec.targets[0]]
            estimator_class = db.DBNClassifier
            splitter_class = StratifiedKFold
        else:
            y = frame[spec.targets]
            estimator_class = db.DBNRegressor
            splitter_class = KFold
        models = [
            estimator_class(random_state=0, device=device),
            make_mlp_pipeline(X, spec.is_classification, spec.identifiers),
            make_boosting_pipeline(X, spec.is_classification, spec.identifiers),
        ]
        folds = splitter_class(5, shuffle=True, random_state=0)
        method_results = [
            cross_validate(model, X, y, cv=folds, error_score="raise") for model in models
        ]
        scores = [f"{method_result['test_score'].mean():.3f}" for method_result in method_results]
        timings = ", ".join(
            f"{np.median(method_result['fit_time']):.1f}" for method_result in method_results
        )
        print_row(name, "accuracy" if spec.is_classification else "R2", *scores, timings)


def impute_with_peer(imputer, frame, numeric_indices, text_indices):
    """Impute standardized numbers and one-hot categories, and decode categories by argmax."""
    numeric_values = frame.iloc[:, numeric_indices].to_numpy(float)
    mean = np.nanmean(numeric_values, axis=0)
    std = np.nanstd(numeric_values, axis=0)
    # A regression on all the indicators of a column learns only that they sum to 1.
    drop_first = isinstance(imputer, impute.IterativeImputer)
    blocks = [(numeric_values - mean) / std]
    category_lists = []
    for index in text_indices:
        column = frame.iloc[:, index]
        indicators = pd.get_dummies(column, dtype=float).where(column.notna(), axis=0)
        category_lists.append(indicators.columns)
        blocks.append(indicators.iloc[:, 1:] if drop_first else indicators)

    block_ends = np.cumsum([block.shape[1] for block in blocks])
    imputed_matrix = imputer.fit_transform(np.hstack(blocks))
    imputed_numbers, *indicator_blocks = np.split(imputed_matrix, block_ends[:-1], axis=1)
    imputed_frame = frame.astype(object)
    imputed_frame.iloc[:, numeric_indices] = imputed_numbers * std + mean
    for index, categories, block in zip(
        text_indices, category_lists, indicator_blocks, strict=True
    ):
        if drop_first:
            block = np.column_stack([1 - block.sum(axis=1), block])
        imputed_frame.iloc[:, index] = categories[block.argmax(axis=1)]
    return imputed_frame


def format_imputation_errors(imputed_frame, frame, is_masked, numeric_indices, text_indices):
    """Format the standardized RMSE of masked numbers, and the error rate of masked categories."""
    expected = frame.iloc[:, numeric_indices].to_numpy(float)
    actual = imputed_frame.iloc[:, numeric_indices].to_numpy(float)
    errors = (actual - expected) / np.nanstd(expected, axis=0)
    rmse = np.sqrt(np.mean(errors[is_masked[:, numeric_indices]] ** 2))
    if not text_indices:
        return f"{rmse:.3f}"
    expected_categories = frame.iloc[:, text_indices].to_numpy()
    is_incorrect = imputed_frame.iloc[:, text_indices].to_numpy() != expected_categories
    return f"{rmse:.3f}; {is_incorrect[is_masked[:, text_indices]].mean():.1%}"


def benchmark_imputation(data_directory, table_names, device):
    print_header("Table", "deepbelief", "Mean or mode", "KNN", "Iterative", "Seconds")
    for name in table_names:
        if name == "wine, as classes":  # Duplicates the file of "wine".
            continue
        spec = TABLES[name]
        frame = load_table(data_directory, spec)
        if len(frame) > MAX_IMPUTATION_ROWS:
            frame = frame.sample(MAX_IMPUTATION_ROWS, random_state=0)
        if spec.is_classification:
            frame = frame.astype(dict.fromkeys(spec.targets, "category"))
        column_indices = split_columns_by_type(frame, spec.identifiers)
        is_masked = np.random.default_rng(0).random(frame.shape) < MASKED_FRACTION
        is_masked &= frame.notna().to_numpy()
        masked_frame = frame.mask(is_masked)

        imputer = db.RBMImputer(random_state=0, device=device)
        method_results = [time_call(imputer.fit_transform, masked_frame)]
        for peer in impute.SimpleImputer(), impute.KNNImputer(), impute.IterativeImputer():
            method_results.append(time_call(impute_with_peer, peer, masked_frame, *column_indices))
        errors = [
            format_imputation_errors(imputed_frame, frame, is_masked, *column_indices)
            for imputed_frame, _ in method_results
        ]
        print_row(name, *errors, ", ".join(f"{seconds:.1f}" for _, seconds in method_results))


def benchmark_outliers(data_directory, table_names, device, n_seeds=5):
    """Print the mean and standard deviation of the ROC AUC on the mammography table."""
    frame = load_table(data_directory, TABLES["mammography"])
    X = frame.iloc[:, :-1]
    is_outlier = frame.iloc[:, -1].to_numpy() == 1
    all_indices = np.arange(len(X))

    def split_for_novelty_detection(seed):
        train_indices, test_indices = train_test_split(
            all_indices, test_size=0.5, random_state=seed
        )
        return train_indices[~is_outlier[train_indices]], test_indices

    def compute_auc(model, train_indices, test_indices):
        scores = model.fit(X.iloc[train_indices]).score_samples(X.iloc[test_indices])
        return roc_auc_score(is_outlier[test_indices], -scores)

    splits_by_setting = {
        "the inliers of one half": [split_for_novelty_detection(seed) for seed in range(n_seeds)],
        "all rows": [(all_indices, all_indices)] * n_seeds,
    }
    print_header("Trained on", "deepbelief", "Isolation forest")
    for setting, splits in splits_by_setting.items():
        summaries = []
        for model in db.RBMOutlierDetector(device=device), ensemble.IsolationForest():
            aucs = [
                compute_auc(model.set_params(random_state=seed), *split)
                for seed, split in enumerate(splits)
            ]
            summaries.append(f"{np.mean(aucs):.3f} ± {np.std(aucs):.3f}")
        print_row(setting, *summaries)


def benchmark_scale(data_directory, table_names, device, row_counts=(1_000, 100_000, 1_000_000)):
    """Measure the `train` command on synthetic tables of 50 columns."""
    print_header("Rows", "Model", "Seconds", "MB")
    # Write the tables in a subprocess: a child process's peak RSS includes its parent's.
    with tempfile.TemporaryDirectory() as temporary_directory, ProcessPoolExecutor(1) as executor:
        table_path = Path(temporary_directory, "table.csv")
        model_path = Path(temporary_directory, "model")
        flags = ["--seed", 0, "--device", device, "-q", "-o", model_path]
        for n_rows in row_counts:
            executor.submit(datasets.write_synthetic_table, table_path, n_rows).result()
            for model_name, task_flags in ("classifier", ["--target", "label"]), ("RBM", []):
                seconds, peak_megabytes = measure_command("train", table_path, *task_flags, *flags)
                print_row(f"{n_rows:,}", model_name, f"{seconds:.1f}", f"{peak_megabytes:.0f}")


BENCHMARKS = {
    "prediction": benchmark_prediction,
    "imputation": benchmark_imputation,
    "outliers": benchmark_outliers,
    "scale": benchmark_scale,
}


def main():
    parser = make_parser(__doc__, BENCHMARKS)
    parser.add_argument(
        "--tables",
        nargs="+",
        choices=TABLES,
        default=TABLES,
        help="the tables for prediction and imputation",
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.only:
        BENCHMARKS[name](arguments.data_directory, arguments.tables, arguments.device)


if __name__ == "__main__":
    main()
