"""Checks of output paths, and failures of output files and standard streams."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import deepbelief as db
from deepbelief.cli import file_io
from tests.helpers import make_binary_clusters

X, Y = make_binary_clusters(150, 10, noise=0.03)
TRAIN_COMMAND = "train x.npy --hidden 2 --epochs 1"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Requires Linux device files")


@pytest.fixture(scope="module")
def fitted_rbm():
    return db.RBM(2, n_epochs=20, random_state=0).fit(X)


@pytest.fixture(autouse=True)
def write_input_files(run_command, fitted_rbm):
    np.save("x.npy", X)
    fitted_rbm.save("model")


@pytest.fixture
def forbid_loading(monkeypatch):
    """Fail the test if a command loads a model or reads a table."""

    def fail_test(*_, **__):
        pytest.fail("The command started before it checked its output.")

    monkeypatch.setattr(db, "load", fail_test)
    monkeypatch.setattr(file_io, "read_input_table", fail_test)


def run_in_shell(arguments):
    return subprocess.run(
        f"'{sys.executable}' -m deepbelief {arguments}",
        shell=True,
        capture_output=True,
        text=True,
        check=False,
    )


def test_stdout_device_keeps_append_mode():
    Path("app.log").write_text("first line\n")
    assert run_in_shell("transform model x.npy -o /dev/stdout >> app.log").returncode == 0
    lines = Path("app.log").read_text().splitlines()
    assert lines[:2] == ["first line", "h0,h1"]
    assert len(lines) == len(X) + 2


def test_descriptor_path_keeps_its_offset(run_command):
    with Path("app.log").open("w") as log:
        print("first line", file=log, flush=True)
        run_command(f"transform model x.npy -o /dev/fd/{log.fileno()}")
        print("last line", file=log)
    lines = Path("app.log").read_text().splitlines()
    assert [lines[0], lines[1], lines[-1]] == ["first line", "h0,h1", "last line"]


@pytest.mark.parametrize(
    "command", [TRAIN_COMMAND, "transform model x.npy", "export model", "report model"]
)
def test_read_only_output_is_rejected_before_loading(run_command, forbid_loading, command):
    Path("output").touch(0o444)
    assert "it is read-only" in run_command(f"{command} -o output", 1)


@pytest.mark.parametrize("command", [TRAIN_COMMAND, "export model", "report model"])
def test_file_of_another_format_is_not_replaced(run_command, forbid_loading, command):
    Path("other.csv").write_text("a,b\n1,2\n")
    assert "it exists and is not" in run_command(f"{command} -o other.csv", 1)
    assert Path("other.csv").read_text() == "a,b\n1,2\n"


@pytest.mark.parametrize("command", ["transform model x.npy", "export model", "sample model"])
def test_only_train_replaces_a_model(run_command, fitted_rbm, command):
    fitted_rbm.save("other")
    assert "it is a model file" in run_command(f"{command} -o other", 1)
    run_command(f"{TRAIN_COMMAND} -o other")
    assert db.load("other").n_epochs == 1


def test_existing_output_in_read_only_directory_is_rejected(
    run_command, forbid_loading, monkeypatch
):
    Path("output.csv").write_text("a\n")
    # Root can write to any directory, so the permission is simulated.
    monkeypatch.setattr(os, "access", lambda path, _: not Path(path).is_dir())
    assert "directory is read-only" in run_command("transform model x.npy -o output.csv", 1)


@pytest.mark.parametrize(
    "command", ["transform model shards -o shards/h.npy", "train shards -o shards/m.safetensors"]
)
def test_output_in_shard_directory_is_rejected(run_command, forbid_loading, command):
    Path("shards").mkdir()
    np.save("shards/0.npy", X)
    assert "in the input directory" in run_command(command, 1)


def test_target_of_a_linked_shard_is_not_replaced(run_command):
    Path("shards").mkdir()
    Path("shards/0.npy").symlink_to("../x.npy")
    assert "in the input directory" in run_command("transform model shards -o x.npy", 1)


@pytest.mark.parametrize(
    ("command", "estimator_class", "method_name"),
    [
        ("sample model -n 1048576", db.RBM, "sample"),
        ("sample model -n 7000 --given x.npy", db.RBM, "sample"),
        ("impute model x.npy --draws 7000", db.RBMImputer, "sample_cells"),
    ],
)
def test_workbook_row_limit_is_checked_before_sampling(
    run_command, monkeypatch, command, estimator_class, method_name
):
    monkeypatch.setattr(estimator_class, method_name, lambda *_, **__: pytest.fail("Sampled."))
    assert "workbook's limit" in run_command(f"{command} -o output.xlsx", 1)


def test_output_name_can_have_the_maximum_length(run_command):
    name = "模" * 81 + ".safetensors"
    run_command(f"{TRAIN_COMMAND} --checkpoint-every 0 -o {name}")
    assert db.load(name).n_epochs == 1
    assert sorted(path.name for path in Path().iterdir()) == ["model", "x.npy", name]


def test_overlong_output_name_is_rejected_before_loading(run_command, forbid_loading):
    assert "too long" in run_command(f"{TRAIN_COMMAND} -o {'模' * 86}", 1)


def test_second_run_on_one_output_is_rejected(run_command, monkeypatch):
    save_model = db.RBM.save
    error_messages = []

    def start_second_run_and_save(model, path):
        monkeypatch.setattr(db.RBM, "save", save_model)
        error_messages.append(run_command(f"{TRAIN_COMMAND} -o output", 1))
        save_model(model, path)

    monkeypatch.setattr(db.RBM, "save", start_second_run_and_save)
    run_command(f"{TRAIN_COMMAND} --checkpoint-every 0 -o output")
    assert "another run is writing it" in error_messages[0]
    assert sorted(path.name for path in Path().iterdir()) == ["model", "output", "x.npy"]


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "xlsx", "parquet", "npy"])
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_full_disk_prints_one_line(run_command, suffix):
    Path(f"output.{suffix}").symlink_to("/dev/full")
    message = run_command(f"sample model -n 3000 -o output.{suffix}", 1)
    assert message.endswith(f"Error: output.{suffix}: No space left on device.\n")


@pytest.mark.parametrize(
    ("redirection", "expected"),
    [(">&-", "Standard output is closed."), (">/dev/full", "No space left on device")],
)
def test_unwritable_stdout_prints_one_line(redirection, expected):
    process = run_in_shell(f"--version {redirection}")
    assert process.returncode == 1
    assert expected in process.stderr
    assert process.stderr.count("\n") == 1


def test_closed_stdout_is_rejected_unless_output_is_a_file(run_command, monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    assert run_command("sample model", 1) == "Error: Standard output is closed. Use -o FILE.\n"
    run_command("sample model -o output.csv")
    assert len(pd.read_csv("output.csv")) == 10


def test_closed_stderr_does_not_redirect_messages_to_stdout(run_command, monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert "Imputed" not in run_command("impute model x.npy")


def test_control_characters_are_escaped_only_on_a_terminal(run_command, monkeypatch):
    frame = pd.DataFrame(X).add_prefix("\x1b[2J")
    db.RBM(2, n_epochs=20, random_state=0).fit(frame).save("model")
    assert run_command("sample model").startswith("\x1b[2J0,")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert run_command("sample model").startswith("\\x1b[2J0,")


def test_interrupt_during_startup_exits_with_status_130(run_command, monkeypatch):
    monkeypatch.setattr(
        "deepbelief.cli.expand_option_groups",
        lambda _: signal.default_int_handler(signal.SIGINT, None),
    )
    assert run_command("sample model", 130) == ""


def test_refit_discards_the_schema_of_the_training_file(run_command):
    pd.DataFrame(X).add_prefix("a").to_csv("table.csv", sep=";", index=False)
    run_command("train table.csv --hidden 2 --epochs 20 --seed 0 -o model")
    other_frame = pd.DataFrame(X[:, ::-1]).add_prefix("b")
    db.load("model").fit(other_frame).save("refitted")
    clone(db.load("model")).fit(other_frame).save("fresh")
    assert run_command("sample refitted --seed 0") == run_command("sample fresh --seed 0")
