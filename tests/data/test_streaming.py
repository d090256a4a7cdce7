import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import deepbelief as db
from deepbelief.data import batch_loader, disk_storage
from deepbelief.data.dataset import Dataset
from deepbelief.data.disk_storage import open_memmap_file
from deepbelief.engine import SINGLE_PROCESS
from deepbelief.engine.registry import get_numpy_engine
from deepbelief.exceptions import DataFormatError, InputError
from deepbelief.io import parquet_reader
from deepbelief.utils import matrices
from deepbelief.utils.matrices import LazyMatrix, is_on_disk
from tests.helpers import make_binary_clusters, make_customer_table, parse_csv

pytestmark = pytest.mark.filterwarnings("ignore:These columns are ignored")

N_ROWS = 3000


def make_rows_sorted_by_label():
    rows, labels = make_binary_clusters(N_ROWS)
    sort_order = np.argsort(labels)
    return rows[sort_order], labels[sort_order]


SORTED_ROWS, SORTED_LABELS = make_rows_sorted_by_label()


@pytest.fixture
def low_memory_limits(monkeypatch):
    """Force streaming, and make any implicit conversion of a `LazyMatrix` to an array fail."""
    monkeypatch.setattr(matrices, "_MAX_STORED_BYTES", 0)
    monkeypatch.setattr(disk_storage, "_MAX_BUFFERED_BYTES", 1000)
    monkeypatch.setattr(parquet_reader, "_CELLS_PER_BATCH", 1000)
    monkeypatch.setattr(batch_loader, "_MAX_ROWS_PER_BUFFER", 600)
    monkeypatch.setattr(batch_loader, "_RUNS_PER_BUFFER", 60)
    monkeypatch.setattr(LazyMatrix, "__array__", None)


def make_memmap(directory, array):
    path = directory / "rows.npy"
    np.save(path, array)
    return np.load(path, mmap_mode="r")


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "u1", "?"])
def test_rows_of_a_memmap_view_are_read_from_its_file(tmp_path, dtype):
    matrix = open_memmap_file(make_memmap(tmp_path, SORTED_ROWS.astype(dtype))[700:])
    expected = SORTED_ROWS[700:]
    assert is_on_disk(matrix)
    random_indices = np.random.default_rng(0).integers(len(expected), size=50)
    for rows in slice(5, 90), np.array([0, 0, 1, len(expected) - 1]), random_indices:
        assert_array_equal(matrix[rows], expected[rows])


def test_reading_a_truncated_file_raises_data_format_error(tmp_path):
    matrix = open_memmap_file(make_memmap(tmp_path, SORTED_ROWS))
    np.save(tmp_path / "rows.npy", SORTED_ROWS[:10])
    with pytest.raises(DataFormatError, match=r"rows\.npy is truncated"):
        matrix[5:20]


@pytest.mark.usefixtures("low_memory_limits")
def test_batches_from_disk_are_shuffled_complete_and_resumable(tmp_path):
    batch_size = 100
    seed = 1
    matrix = open_memmap_file(make_memmap(tmp_path, np.arange(N_ROWS)[:, None]))
    table = get_numpy_engine().make_table(matrix)
    dataset = Dataset(table, np.arange(N_ROWS), np.ones(N_ROWS), SORTED_LABELS)

    n_batches = batch_loader.count_batches(N_ROWS, batch_size, SINGLE_PROCESS)
    batches = list(batch_loader.iter_batches(dataset, n_batches, seed, SINGLE_PROCESS))
    batch_inputs = [batch.values for batch in batches]
    batch_labels = [batch.targets for batch in batches]
    row_indices = np.concatenate(batch_inputs).ravel().astype(int)
    assert_array_equal(np.sort(row_indices), range(N_ROWS))
    assert_array_equal(np.concatenate(batch_labels), SORTED_LABELS[row_indices])
    for labels in batch_labels:
        assert np.bincount(labels, minlength=3).min() > 10

    for first_batch_index in 1, 12, 29, 30:
        resumed_batches = batch_loader.iter_batches(
            dataset, n_batches, seed, SINGLE_PROCESS, first_batch_index
        )
        resumed_inputs = [batch.values for batch in resumed_batches]
        assert_array_equal(np.ravel(resumed_inputs), row_indices[batch_size * first_batch_index :])


@pytest.mark.usefixtures("low_memory_limits")
@pytest.mark.parametrize(
    "estimator_class", [db.DBNClassifier, db.DBMClassifier, db.GenerativeClassifier]
)
def test_classifiers_train_on_a_file_sorted_by_label(tmp_path, device, estimator_class):
    memmap = make_memmap(tmp_path, SORTED_ROWS)
    model = estimator_class((16, 12), pretrain_epochs=6, n_epochs=8, random_state=0, device=device)
    model.fit(memmap, SORTED_LABELS, X_unlabeled=memmap[:500])
    assert model.score(*make_binary_clusters(seed=1)) > 0.97
    assert_allclose(model.predict_proba(memmap), model.predict_proba(SORTED_ROWS), atol=1e-5)


@pytest.mark.usefixtures("low_memory_limits")
@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_shards_with_different_column_order_match_the_data_frame(tmp_path, file_format):
    frame = make_customer_table(900).sort_values("plan", ignore_index=True)
    frame.loc[:299, "region"] = None
    reversed_frame = frame.iloc[:, ::-1]
    for index, shard in enumerate([frame[:300], reversed_frame[300:600], reversed_frame[600:]]):
        write_shard = getattr(shard, f"to_{file_format}")
        write_shard(tmp_path / f"{index}.{file_format}", index=False)
    (tmp_path / "_SUCCESS").touch()

    X, y = db.read_table(tmp_path, "plan")
    assert is_on_disk(X.cells)
    assert_array_equal(y, frame["plan"])
    model = db.DBNClassifier(pretrain_epochs=5, n_epochs=20, random_state=0).fit(X, y)
    assert list(model.ignored_columns_) == ["customer_id", "remark"]
    assert model.score(frame, frame["plan"]) > 0.97
    assert_allclose(model.predict_proba(X), model.predict_proba(frame), atol=1e-5)


def test_shards_with_conflicting_column_types_are_rejected(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n3,4\n")
    (tmp_path / "b.csv").write_text("x,y\n1,no\n3,yes\n")
    with pytest.raises(InputError, match=r"b\.csv: line 2, column 'y' contains 'no'"):
        db.read_table(tmp_path)


def test_shards_with_different_formats_are_rejected(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n3,4\n")
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match=r"\.csv.*\.txt"):
        db.read_table(tmp_path)


@pytest.mark.usefixtures("low_memory_limits")
def test_commands_stream_input_and_output(run_command, tmp_path):
    (tmp_path / "shards").mkdir()
    table = np.tile(np.column_stack([SORTED_ROWS, SORTED_LABELS]), (7, 1))
    X = table[:, :-1]
    y = table[:, -1]
    for index, shard in enumerate(np.array_split(table, 3)):
        np.save(f"shards/{index}.npy", shard)

    run_command(
        "train shards --target -1 --hidden 16 --pretrain-epochs 1 --epochs 2 --seed 0 -o model"
    )
    _, predictions = parse_csv(run_command("predict model shards"))
    assert np.mean(predictions.astype(int).ravel() == y) > 0.97

    run_command("transform model shards -o features.npy")
    run_command("transform model shards -o features.parquet")
    expected_features = db.load("model").hidden_features(X)
    assert_allclose(np.load("features.npy"), expected_features)
    assert_allclose(pd.read_parquet("features.parquet"), expected_features)

    shard_content = (tmp_path / "shards/0.npy").read_bytes()
    assert "Cannot write shards/0.npy" in run_command("transform model shards -o shards/0.npy", 1)
    assert (tmp_path / "shards/0.npy").read_bytes() == shard_content
