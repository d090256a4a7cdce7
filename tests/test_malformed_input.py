"""Malformed or oversized input gives a valid result or an InputError, and no other exception.

The environment variable DEEPBELIEF_FUZZ sets the number of random mutations in each test.
"""

import gzip
import json
import os
import shlex
import shutil
import struct
import zipfile
from functools import partial

import kaldiio
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import xlsxwriter
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse

import deepbelief as db
from deepbelief.data.column_table import ColumnTable
from deepbelief.exceptions import InputError
from deepbelief.serialization.container import _compute_checksum
from deepbelief.speech.alignments import read_segments
from deepbelief.utils import resource_limits
from tests.saved.cases import MODEL_DIRECTORY, VERSION_DIRECTORY, compute_outputs, get_inputs

pytestmark = pytest.mark.filterwarnings("ignore")

N_MUTATIONS = int(os.environ.get("DEEPBELIEF_FUZZ", 60))
ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)
MUTATION_TOKENS = [
    b"\xff\xff\xff\x7f",
    b"\0",
    b"\n",
    b'"',
    b",",
    b"-1",
    b"1e999",
    b"nan",
    b"[",
    b"9" * 30,
]


def mutate_bytes(content, rng):
    """Return `content` with 0 or more bytes at a random offset replaced by a token or a byte."""
    offset = rng.integers(len(content) + 1)
    token = (
        MUTATION_TOKENS[rng.integers(len(MUTATION_TOKENS))] if rng.random() < 0.5 else rng.bytes(1)
    )
    n_removed = rng.choice([len(token), 0, 9, len(content)], p=[0.6, 0.15, 0.15, 0.1])
    return content[:offset] + token + content[offset + n_removed :]


def iter_accepted_mutations(path, read_file, signature_size=0):
    """Mutate the file at `path` repeatedly, and yield each result that `read_file` returns.

    The first `signature_size` bytes are preserved, since changing them can give a valid text file.
    """
    rng = np.random.default_rng(0)
    original_content = path.read_bytes()
    for _ in range(N_MUTATIONS):
        content = original_content[signature_size:]
        for _ in range(rng.integers(1, 4)):
            content = mutate_bytes(content, rng)
        path.write_bytes(original_content[:signature_size] + content)
        try:
            result = read_file(path)
        except InputError as error:
            assert path.name in str(error)  # noqa: PT017
        else:
            yield result


def write_content(content, path):
    path.write_bytes(content)


def write_workbook(path):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([["a", "b", "c"], *ROWS.tolist()]):
            sheet.write_row(index, 0, row)


def read_columns(path):
    table = ColumnTable.from_array(db.read_table(path))
    return [table.get_column(index).to_list() for index in range(table.shape[1])]


def read_kaldi_entries(path):
    return list(db.read_kaldi(path))


def compute_saved_model_outputs(path):
    return compute_outputs(db.load(path))


@pytest.mark.parametrize(
    ("filename", "write_file", "read_file"),
    [
        ("data.npz", partial(np.savez_compressed, x=ROWS), read_columns),
        ("sparse.npz", partial(sparse.save_npz, matrix=sparse.csr_array(ROWS)), read_columns),
        ("data.csv.gz", partial(write_content, gzip.compress(b"a,b\n1,2\n3,4\n")), read_columns),
        ("data.xlsx", write_workbook, read_columns),
        (
            "model.safetensors",
            partial(shutil.copyfile, MODEL_DIRECTORY / "RBM.safetensors"),
            compute_saved_model_outputs,
        ),
    ],
)
def test_mutated_file_with_checksum_is_rejected_or_unchanged(
    tmp_path, filename, write_file, read_file
):
    path = tmp_path / filename
    write_file(path)
    expected = read_file(path)
    for actual in iter_accepted_mutations(path, read_file, signature_size=4):
        assert_equal(actual, expected)


def test_mutated_npy_is_rejected_or_matches_numpy(tmp_path):
    path = tmp_path / "data.npy"
    np.save(path, ROWS)
    for actual in iter_accepted_mutations(path, db.read_table, signature_size=6):
        assert_array_equal(actual, np.load(path).reshape(len(actual), -1))


def test_mutated_idx_is_rejected_or_matches_its_data_bytes(tmp_path):
    path = tmp_path / "data.idx"
    header = b"\0\0\x08\x02" + struct.pack(">2I", 8, 6)
    path.write_bytes(header + bytes(48))
    for actual in iter_accepted_mutations(path, db.read_table, signature_size=2):
        assert path.read_bytes() == header + actual.tobytes()


@pytest.mark.parametrize(
    ("filename", "write_file"),
    [
        (
            "data.csv",
            partial(write_content, b'a;b;c\n1,5;"x y";2020-01-02\n2;z;2020-03-04\n?;z;\n'),
        ),
        ("data.parquet", pd.DataFrame({"a": [1.5, 2.0], "b": ["x", "y"]}).to_parquet),
    ],
)
def test_mutated_table_is_rejected_or_well_formed(tmp_path, filename, write_file):
    path = tmp_path / filename
    write_file(path)
    for table in iter_accepted_mutations(path, db.read_table):
        n_rows, n_columns = table.shape
        assert n_rows > 0
        assert n_columns > 0
        assert table.names is None or len(set(table.names)) == n_columns
        for index in range(n_columns):
            cells = table.get_column(index).to_list()
            assert len(cells) == n_rows
            assert np.inf not in cells


def test_mutated_fasta_is_rejected_or_has_one_row_per_record(tmp_path):
    path = tmp_path / "data.fasta"
    path.write_bytes(b">first record\nACD-\n>second record\nACEF\n")
    for names, residues in iter_accepted_mutations(path, db.read_alignment):
        n_records = sum(line.startswith(b">") for line in path.read_bytes().lstrip().splitlines())
        assert len(names) == len(residues) == n_records
        assert set(residues.ravel()) <= set("ACDEFGHIKLMNPQRSTUVWY-")


def test_mutated_label_file_is_rejected_or_has_ordered_segments(tmp_path):
    path = tmp_path / "data.lab"
    path.write_bytes(b"#\n0.1 125 a\n0.2 125 b\n")
    for start_times, end_times, labels in iter_accepted_mutations(
        path, partial(read_segments, sample_rate=8000)
    ):
        assert len(start_times) == len(end_times) == len(labels) > 0
        assert np.isfinite(end_times).all()
        assert (start_times <= end_times).all()
        assert (np.diff(end_times) >= 0).all()


@pytest.mark.parametrize("ark_format", ["binary", "compressed", "text"])
def test_mutated_kaldi_archive_is_rejected_or_has_valid_entries(tmp_path, ark_format):
    path = tmp_path / "data.ark"
    if ark_format == "binary":
        kaldiio.save_ark(str(path), {"a": ROWS, "b": np.int32([1])})
    elif ark_format == "compressed":
        kaldiio.save_ark(str(path), {"a": ROWS}, compression_method=2)
    else:
        path.write_bytes(b"a [\n 0 1.5\n 2 3 ]\nb 4 4 5\n")
    for entries in iter_accepted_mutations(path, read_kaldi_entries):
        content = path.read_bytes()
        for key, array in entries:
            assert key.encode() in content
            assert array.ndim in (1, 2)
            assert array.dtype.kind in "if"
            assert array.size < len(content)


def iter_json_slots(node):
    """Yield (container, key) for every value nested in `node`."""
    keys = range(len(node)) if isinstance(node, list) else node
    for key in keys:
        yield node, key
        if isinstance(node[key], list | dict):
            yield from iter_json_slots(node[key])


@pytest.mark.parametrize(
    ("class_name", "method"),
    [
        ("DBM", "transform"),
        ("DBNClassifier", "predict_proba"),
        ("FrameClassifier", "predict_proba"),
        ("RBMOutlierDetector", "decision_function"),
    ],
)
def test_edited_metadata_with_valid_checksum_is_rejected_or_gives_a_usable_model(
    tmp_path, class_name, method
):
    original_path = MODEL_DIRECTORY / f"{class_name}.safetensors"
    edited_path = tmp_path / "model.safetensors"
    original_model = db.load(original_path)
    inputs = get_inputs(original_model)
    expected_shape = np.shape(getattr(original_model, method)(inputs))
    tensors = safetensors.numpy.load_file(original_path)
    with safetensors.safe_open(original_path, "numpy") as file:
        header_json = file.metadata()["deepbelief"]
    literals = [None, -1, 10**12, 0.5, "os", [], {"dict": []}]
    tensor_references = [{"tensor": name} for name in sorted(tensors)]

    rng = np.random.default_rng(0)
    for _ in range(N_MUTATIONS):
        header = json.loads(header_json)
        slots = list(iter_json_slots(header["content"]))
        container, key = slots[rng.integers(len(slots))]
        replacements = literals if rng.random() < 0.7 else tensor_references
        container[key] = replacements[rng.integers(len(replacements))]
        header["checksum"] = _compute_checksum(header["content"], tensors)
        safetensors.numpy.save_file(tensors, edited_path, {"deepbelief": json.dumps(header)})
        try:
            outputs = getattr(db.load(edited_path), method)(inputs)
        except InputError:
            continue
        assert np.shape(outputs) == expected_shape


@pytest.mark.parametrize(
    "flag",
    ["--sep", "--skip", "--na", "--id", "--ignore", "--encoding", "--date-format", "--device"],
)
def test_arbitrary_option_value_gives_output_or_one_error_message(run_command, flag):
    shutil.copyfile(VERSION_DIRECTORY / "table.csv", "table.csv")
    shutil.copyfile(VERSION_DIRECTORY / "RBM.safetensors", "model")
    values = ["", "-1", "0", "plan", "9" * 30, "%", "hex", "idna", ",", "é", "cuda:x", "%d%d"]
    for value in values:
        output = run_command(f"transform model table.csv {flag}={shlex.quote(value)}", None)
        assert "Traceback" not in run_command.messages
        assert run_command.messages.count("Error") == (0 if output else 1)


def test_oversized_allocation_is_rejected():
    with pytest.raises(InputError, match="weights requires about"):
        db.DBN((4, 10**13), n_epochs=1).fit(ROWS)
    with pytest.raises(InputError, match="samples requires about"):
        db.RBM(2, n_epochs=1).fit(ROWS).sample(10**14)
    with pytest.raises(InputError, match="columns, and the limit"):
        db.RBM().fit(sparse.csr_array((3, 10**9)))


@pytest.fixture
def low_decompression_limit(monkeypatch):
    monkeypatch.setattr(resource_limits, "_MAX_UNCHECKED_DECOMPRESSED_BYTES", 1 << 20)


@pytest.mark.usefixtures("low_decompression_limit")
@pytest.mark.parametrize(
    ("prefix", "repeated_bytes"),
    # If tokenizing preceded the size check, the last case would raise an encoding error instead.
    [(b"", b"\0\0"), (b"", b"11"), (b"\xff\n", b"1\n")],
    ids=["idx", "one_line", "many_lines"],
)
def test_gzip_decompression_bomb_is_rejected(tmp_path, prefix, repeated_bytes):
    path = tmp_path / "data.gz"
    path.write_bytes(gzip.compress(prefix + repeated_bytes * (1 << 24)))
    with pytest.raises(InputError, match=r"Decompressed size .* exceeds"):
        db.read_table(path)


@pytest.mark.usefixtures("low_decompression_limit")
def test_zip_decompression_bomb_is_rejected(tmp_path):
    path = tmp_path / "data.npz"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(1 << 25))
    with pytest.raises(InputError, match=r"Decompressed size .* exceeds"):
        db.read_table(path)


def test_sheet_with_oversized_cell_range_is_rejected(tmp_path):
    path = tmp_path / "data.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("XFD1048576", 1)
    with pytest.raises(InputError, match="extends to XFD1048576"):
        db.read_table(path)
