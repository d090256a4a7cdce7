import numpy as np
import pytest

import deepbelief as db

AMINO_ACIDS = list("ACDEFGHIKLMNPQRSTVWY")


def fit_rbm(sequences):
    residues = np.array([list(sequence) for sequence in sequences])
    return db.RBM(4, n_epochs=20, random_state=0).fit(residues)


@pytest.mark.parametrize(
    ("sequences", "expected_alphabet"),
    [
        (["MKLVWD", "MRLIWE"], AMINO_ACIDS),
        (["MKLVWD", "MR-IWE"], ["-", *AMINO_ACIDS]),
        (["AACGTT", "AACGTA"], list("ACGT")),
        (["YNYNYN", "NYNYNY"], list("NY")),
    ],
)
def test_every_site_has_the_full_alphabet(sequences, expected_alphabet):
    for categories in fit_rbm(sequences * 10).categories_:
        assert categories.tolist() == expected_alphabet


def test_unseen_residues_rank_below_seen_ones_and_by_overall_frequency():
    rbm = fit_rbm(["MKLVWDLL"] * 50 + ["MRLIWELL"] * 49 + ["AKLVWDLL"])
    mutants = np.array([list(f"{residue}KLVWDLL") for residue in "MALC"])
    assert (np.diff(rbm.score_samples(mutants)) < 0).all()
