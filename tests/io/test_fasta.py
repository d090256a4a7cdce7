import gzip
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import deepbelief as db
from deepbelief.exceptions import DataFormatError, InputError


def parse_fasta_text(directory, text, filename="family.fasta"):
    path = directory / filename
    content = text.encode()
    path.write_bytes(gzip.compress(content) if filename.endswith(".gz") else content)
    names, residues = db.read_alignment(path)
    return dict(zip(names, map("".join, residues), strict=True))


@pytest.mark.parametrize(
    ("text", "filename"),
    [
        (">a one\nMKW-L\n>b\nMR--F\n", "family.fasta"),
        ("\ufeff\r\n>a one\r\nMKW\r\n-L\r\n\r\n>b\r\nMR- -F", "family.fa.gz"),
        (">a one\rmkw.l\r>b\rMrXBF\r", "family.txt"),
        (">a one\nMKWZL\n>b\nMR*UF\n", "family.fasta"),
        (">a one\nMK..W-L\n>b\nMRaa--F\n", "family.a2m"),
        (">a one\nMKW-L\n>b\nMRaa--Fy\n", "family.A3M.gz"),
    ],
)
def test_case_insertions_and_nonstandard_residues_are_normalized(tmp_path, text, filename):
    assert parse_fasta_text(tmp_path, text, filename) == {"a one": "MKW-L", "b": "MR--F"}


def test_n_becomes_a_gap_only_in_nucleotide_sequences(tmp_path):
    assert parse_fasta_text(tmp_path, ">a\nACGTACGTACGTNR\n") == {"a": "ACGTACGTACGT--"}
    assert parse_fasta_text(tmp_path, ">a\nMKWNR\n") == {"a": "MKWNR"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (">a\nMKW\n>short one\nMK\n", "record 'short one' has 2 columns"),
        (">a\nMKW\n>b\nM7W\n", "record 'b' contains '7'"),
        (">a\n>b\nMK\n", "record 'a' has no aligned residues"),
        ("", "no FASTA record"),
    ],
)
def test_malformed_alignment_error_names_the_record(tmp_path, text, message):
    with pytest.raises(DataFormatError, match=message):
        parse_fasta_text(tmp_path, text)


@pytest.mark.parametrize("filename", ["output.fasta", "output.fasta.gz"])
def test_write_read_round_trip(tmp_path, filename):
    residues = [list("MKW-L"), list("MR--F")]
    db.write_alignment(tmp_path / filename, residues)
    alignment = db.read_alignment(tmp_path / filename)
    assert alignment.names == ["sequence_1", "sequence_2"]
    assert_array_equal(alignment.residues, residues)


def test_write_alignment_rejects_wrong_name_count(tmp_path):
    with pytest.raises(InputError, match="`names`"):
        db.write_alignment(tmp_path / "output.fasta", [["M"], ["K"]], ["a"])


@pytest.mark.parametrize("identity", [0.5, 0.8, 1.0])
def test_sequence_weights_are_inverse_neighbor_counts(identity):
    rng = np.random.default_rng(0)
    residues = np.where(rng.random((300, 10)) < 0.7, "A", rng.choice(list("CDE-"), (300, 10)))
    match_counts = (residues[:, None] == residues).sum(axis=2)
    neighbor_counts = (match_counts >= round(10 * identity)).sum(axis=1)
    assert_allclose(db.sequence_weights(residues, identity), 1 / neighbor_counts)


@pytest.mark.parametrize(
    ("text", "filename"),
    [
        ("#5\t1\n>a\nMKW-L\n>b\nMRee--F\n\0", "colabfold.a3m"),
        ("#3,2\t1,1\n>a\nMKW-L\n>b\nMRee--F\n", "complex.txt"),
        (">ss_pred PSIPRED\nCCHHC\n>ss_conf\n98765\n>a\nMKW-L\n>b\nMR--F\n", "hhsuite.a3m"),
        ("#family\n>ss_dssp\nCCHHC\n>a\nMKW-L\n>b\nMR--F\n#\n", "database.a3m"),
        ("# STOCKHOLM 1.0\r\na MKW.L\r\nb\tMR..F\r\n//\r\n", "seed.sto"),
        (
            "# STOCKHOLM 1.0\na MK..\nb MRe.\n#=GC RF xx..\n\na W-L\nb --F\n#=GC RF xxx\n//",
            "hmm.sto",
        ),
        ("CLUSTAL W (1.83) multiple sequence alignment\n\n\na   MKW-L\nb   MR--F\n", "family.aln"),
    ],
)
def test_alignment_formats_give_the_same_residues(tmp_path, text, filename):
    assert parse_fasta_text(tmp_path, text, filename) == {"a": "MKW-L", "b": "MR--F"}
    assert_array_equal(db.read_table(tmp_path / filename), [list("MKW-L"), list("MR--F")])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# STOCKHOLM 1.0\na MKW\n", "must end with '//'"),
        ("# STOCKHOLM 1.0\na MKW\nb MK\n//\n", "different lengths"),
        ("# STOCKHOLM 1.0\na MKW\n//\n" * 2, "not one valid stockholm alignment"),
    ],
)
def test_malformed_stockholm_file_is_rejected(tmp_path, text, message):
    with pytest.raises(DataFormatError, match=message):
        parse_fasta_text(tmp_path, text, "family.sto")


def test_crlf_table_whose_header_starts_like_fasta_is_a_table(tmp_path):
    path = tmp_path / "table.csv"
    path.write_bytes(b">50,age\r\n1,60\r\n0,40\r\n")
    assert db.read_table(path).shape == (2, 2)


def test_explicit_alphabet_overrides_detection(tmp_path):
    path = tmp_path / "peptide.fasta"
    path.write_text(">a\nGANT\n")
    assert db.read_alignment(path, alphabet="protein").residues.tolist() == [list("GANT")]


def test_given_sequence_is_parsed_with_the_alphabet_of_the_model(run_command):
    rng = np.random.default_rng(0)
    db.write_alignment("family.fasta", rng.choice(list("ACDEFGHIKLMNPQRSTVWY"), (300, 8)))
    Path("given.fasta").write_text(">a\n??N?T???\n")
    run_command("train family.fasta --model rbm --hidden 4 --epochs 1 --seed 0 -o model")
    run_command("sample model --given given.fasta -n 20 --seed 0 -o samples.fasta")
    assert (db.read_alignment("samples.fasta").residues[:, [2, 4]] == ["N", "T"]).all()
