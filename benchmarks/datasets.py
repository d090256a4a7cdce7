"""Loaders for the public data sets that benchmarks/README.md lists, and synthetic data."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

import deepbelief as db

N_CLUSTERS = 20


def make_synthetic_data(n_rows, n_columns, density):
    """Draw float32 rows from `N_CLUSTERS` clusters: binary with mean `density`, or real if 1."""
    rng = np.random.default_rng(0)
    cluster_indices = rng.integers(N_CLUSTERS, size=n_rows)
    noise = rng.random((n_rows, n_columns), np.float32)
    if density == 1:
        centers = rng.random((N_CLUSTERS, n_columns), np.float32)
        return (centers[cluster_indices] + noise) / 2
    probabilities = rng.beta(density, 1 - density, (N_CLUSTERS, n_columns)).astype(np.float32)
    return (noise < probabilities[cluster_indices]).astype(np.float32)


def write_synthetic_table(path, n_rows):
    """Write a CSV file with a label and 49 normal, log-normal, categorical and binary columns.

    The first five of those columns have 2% missing values.
    """
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((n_rows, 6), np.float32)
    is_positive = factors[:, 0] * factors[:, 1] + factors[:, 2] > 0
    columns = {"label": np.where(is_positive, "yes", "no")}
    for index in range(49):
        values = factors @ rng.normal(0, 0.5, 6) + rng.normal(0, 0.5, n_rows)
        category_codes = np.digitize(values, [-1, 0, 1])
        column_variants = [
            values.round(3),
            values.round(2),
            np.exp(values).round(2),
            pd.Categorical.from_codes(category_codes, ["low", "mid", "up", "top"]),
            (values > 0).astype(int),
        ]
        missing_fraction = 0.02 if index < len(column_variants) else 0.0
        is_missing = rng.random(n_rows) < missing_fraction
        columns[f"c{index}"] = pd.Series(column_variants[index % len(column_variants)]).mask(
            is_missing
        )
    csv.write_csv(pa.table(columns), path)


def get_mnist_paths(data_directory, split):
    """Return the paths of the images and of the labels."""
    directory = data_directory / "mnist"
    return (
        directory / f"{split}-images-idx3-ubyte.gz",
        directory / f"{split}-labels-idx1-ubyte.gz",
    )


def load_mnist(data_directory, split="train"):
    images_path, labels_path = get_mnist_paths(data_directory, split)
    return db.read_table(images_path), db.read_table(labels_path).ravel()


def load_binarized_mnist(data_directory, *splits):
    """Return the concatenation of `splits`."""
    directory = data_directory / "binarized-mnist"
    paths = [directory / f"binarized_mnist_{split}.amat.gz" for split in splits]
    return np.concatenate([np.loadtxt(path, np.float32) for path in paths])


def load_binary_benchmark(data_directory, name, split):
    path = data_directory / f"binary-benchmarks/{name}.{split}.data.gz"
    return np.loadtxt(path, np.float32, delimiter=",")


def load_cd25_rbm(data_directory):
    """Return the weights, visible bias and hidden bias of the published RBM, and its test set."""
    with np.load(data_directory / "cd25-rbm/cd25_500.npz") as archive:
        parameters = [archive[name] for name in ("weights", "visible_bias", "hidden_bias")]
        return parameters, archive["test"].astype(np.float32)


def load_ww_domain(data_directory):
    return db.read_alignment(data_directory / "sequences/WW_domain_MSA.fasta.gz").residues


def load_haplotypes(data_directory):
    """Return the alleles, in two consecutive rows per individual, and each row's individual."""
    fields = np.loadtxt(data_directory / "sequences/805_SNP_1000G_real.hapt.gz", str)
    individual_ids = np.array([name.rpartition("_")[0] for name in fields[:, 1]])
    return fields[:, 2:].astype(np.float32), individual_ids
