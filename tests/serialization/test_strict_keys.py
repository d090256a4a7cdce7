"""An unknown or missing key anywhere in a saved file is an error, in every format version."""

import shutil
from contextlib import contextmanager

import pytest

import deepbelief as db
from deepbelief.serialization import container
from tests.saved.cases import CHECKPOINT_DIRECTORY, CHECKPOINT_JOBS, MODEL_DIRECTORY
from tests.training.interrupts import write_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:These columns are ignored")

MODEL_NAMES = sorted(path.stem for path in MODEL_DIRECTORY.glob("*.safetensors"))
# Dicts whose keys are the user's columns or classes.
USER_MAPPINGS = (
    "class_weight",
    "ignored_columns",
    "left_out",
    "parameters/visible",
    "options/visible",
)
# A history record has only the scores that were measured.
OPTIONAL_KEYS = {"training", "validation"}
# Format 1 omitted the attributes that an estimator did not have.
OPTIONAL_V1_KEYS = {"feature_names_in_", "held_out_", "in_training_", "file_layout_", "target_form"}


def read_unmigrated_tree(path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(container, "migrate_tree", lambda tree, version: tree)
        return container.read_tree(path)


def write_versioned_tree(path, tree, version):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(container, "FORMAT_VERSION", version)
        patch.setattr("os.fsync", lambda file_descriptor: None)  # Avoid the disk flush latency.
        container.write_tree(path, tree)


def iter_dicts(node, location=""):
    """Yield the location and the value of each dict. Locations omit list indices."""
    if location.endswith(USER_MAPPINGS):
        return
    if isinstance(node, dict):
        yield location, node
        for key, child in node.items():
            yield from iter_dicts(child, f"{location}/{key}")
    elif isinstance(node, list | tuple):
        for child in node:
            yield from iter_dicts(child, location)


@contextmanager
def replace_items(node, items):
    original_items = dict(node)
    node.clear()
    node.update(items)
    yield
    node.clear()
    node.update(original_items)


def find_accepted_mutations(path, version, read_file):
    """Add or remove one key at a time, and list the mutations that `read_file` does not reject."""
    tree = read_unmigrated_tree(path)
    optional_keys = OPTIONAL_KEYS | OPTIONAL_V1_KEYS if version == 1 else OPTIONAL_KEYS
    # Dicts with the same location and keys are deduplicated, so only the last is mutated.
    nodes = {(location, *node): node for location, node in iter_dicts(tree)}
    accepted_mutations = []
    for (location, *keys), node in nodes.items():
        mutations = {"add a key": node | {"unknown": "0"}}
        for key in set(keys) - optional_keys:
            mutations[f"remove {key}"] = {name: node[name] for name in keys if name != key}
        for description, items in mutations.items():
            with replace_items(node, items):
                write_versioned_tree(path, tree, version)
            try:
                read_file(path)
            except (db.ModelFileError, db.CheckpointError):
                continue
            accepted_mutations.append(f"{location}: {description}")
    write_versioned_tree(path, tree, version)
    read_file(path)  # Verify that the rewritten, unmutated file is accepted.
    return accepted_mutations


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_file_rejects_unknown_and_missing_keys(name, version, tmp_path):
    path = shutil.copy(MODEL_DIRECTORY / f"{name}.safetensors", tmp_path)
    if version == 2:
        db.load(path).save(path)
    assert find_accepted_mutations(path, version, db.load) == []


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("name", "n_chunks"), [("classifier_fine_tuning", 12), ("dbn_up_down", 19)]
)
def test_checkpoint_rejects_unknown_and_missing_keys(name, n_chunks, version, tmp_path):
    make_estimator, arguments = CHECKPOINT_JOBS[name]
    path = tmp_path / "checkpoint"
    if version == 1:
        shutil.copy(CHECKPOINT_DIRECTORY / f"{name}.safetensors", path)
    else:
        write_checkpoint(path, n_chunks, make_estimator(), *arguments.values())

    def resume_fit(path):
        with db.checkpointing(path):
            make_estimator().fit(**arguments)

    assert find_accepted_mutations(path, version, resume_fit) == []
