"""Compare samples from models of proteins and haplotypes with held-out sequences."""

from functools import partial

import numpy as np
from sklearn.model_selection import train_test_split

import deepbelief as db
from benchmarks import datasets
from benchmarks.arguments import make_parser
from benchmarks.timing import measure_seconds, time_call

MAX_DISTANCE_QUERIES = 3000


def encode_one_hot(sequences, alphabet):
    return (sequences[..., None] == alphabet).reshape(len(sequences), -1).astype(np.float32)


def compute_site_statistics(sequences, alphabet):
    """Return single-site frequencies, and connected correlations between different sites."""
    if len(alphabet) == 2:  # The indicator of one allele determines the other.
        alphabet = alphabet[1:]
    one_hot = encode_one_hot(sequences, alphabet)
    site_indices = np.arange(one_hot.shape[1]) // len(alphabet)
    return one_hot.mean(axis=0), np.cov(one_hot.T)[site_indices[:, None] < site_indices]


def print_correlations(label, sequences, X_test, alphabet):
    frequencies, covariances = compute_site_statistics(sequences, alphabet)
    expected_frequencies, expected_covariances = compute_site_statistics(X_test, alphabet)
    site_correlation = np.corrcoef(frequencies, expected_frequencies)[0, 1]
    pair_correlation = np.corrcoef(covariances, expected_covariances)[0, 1]
    print(f"{label} against test rows: sites {site_correlation:.4f}, pairs {pair_correlation:.3f}")


def print_nearest_distances(label, sequences, X_train, alphabet):
    """Summarize the Hamming distance from each sequence to the nearest training sequence."""
    queries = encode_one_hot(sequences[:MAX_DISTANCE_QUERIES], alphabet)
    match_counts = queries @ encode_one_hot(X_train, alphabet).T
    distances = sequences.shape[1] - match_counts.max(axis=1)
    print(
        f"{label} to the nearest training row: median {np.median(distances):.0f}, "
        f"duplicates {np.mean(distances == 0):.1%}"
    )


def benchmark_samples(name, sequences, groups, device):
    """Hold out 20% of `groups`, and draw as many samples as there are training rows."""
    _, test_groups = train_test_split(np.unique(groups), test_size=0.2, random_state=0)
    is_test = np.isin(groups, test_groups)
    X_train = sequences[~is_test]
    X_test = sequences[is_test]
    rbm = db.RBM(100, random_state=0, device=device)
    fit_seconds = measure_seconds(rbm.fit, X_train)
    samples, sample_seconds = time_call(partial(rbm.sample, len(X_train), random_state=0))
    print(f"\n{name}: trained in {fit_seconds:.0f} s, sampled in {sample_seconds:.0f} s")
    alphabet = np.unique(sequences)
    print_correlations("Samples", samples, X_test, alphabet)
    print_correlations("Training rows", X_train, X_test, alphabet)
    print_nearest_distances("Samples", samples, X_train, alphabet)
    print_nearest_distances("Test rows", X_test, X_train, alphabet)


def main():
    arguments = make_parser(__doc__).parse_args()
    proteins = datasets.load_ww_domain(arguments.data_directory)
    # Most sequences have duplicates, which must not be split across the training and test sets.
    _, sequence_ids = np.unique(proteins, axis=0, return_inverse=True)
    benchmark_samples("WW domain", proteins, sequence_ids.ravel(), arguments.device)
    alleles, individual_ids = datasets.load_haplotypes(arguments.data_directory)
    benchmark_samples("Haplotypes", alleles, individual_ids, arguments.device)


if __name__ == "__main__":
    main()
