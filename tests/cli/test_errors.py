"""Error reporting, and the rewriting of parameter references to flags."""

import re
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import deepbelief as db
from deepbelief.cli import file_io, output_checks
from deepbelief.cli.console import print_error, print_message, print_table
from deepbelief.exceptions import InputError
from tests.helpers import make_binary_clusters

X, Y = make_binary_clusters(150, 10, noise=0.03)
TRAIN_COMMAND = "train x.npy -o model"
EVALUATE_COMMAND = "evaluate model x.npy"


@pytest.fixture(autouse=True)
def write_input_files(run_command):
    np.save("x.npy", X)
    np.save("y.npy", Y)


@pytest.fixture
def inject_error(monkeypatch):
    """Return a function that makes `train` and `evaluate` raise an error on entry."""

    def patch_commands(error):
        def raise_error(*_):
            raise error

        monkeypatch.setattr(output_checks, "check_model_output_path", raise_error)
        monkeypatch.setattr(file_io, "load_model", raise_error)

    return patch_commands


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("train absent.csv -o model", "absent.csv: No such file"),
        ("train x.npy -o x.npy", "one of this command's inputs"),
        ("train x.npy -o absent/model", "directory does not exist"),
        (f"{TRAIN_COMMAND} --hidden 5,x", "--hidden must be"),
        (f"{TRAIN_COMMAND} --hidden 5,5 --model rbm", "one hidden layer"),
        (f"{TRAIN_COMMAND} --dropout 0.1", "--dropout does not apply to RBM"),
        (
            f"{TRAIN_COMMAND} --hidden 5,5 --hidden-units relu",
            "--hidden-units does not apply to DBN",
        ),
        (f"{TRAIN_COMMAND} --hidden-units tanh", "--hidden-units"),
        (f"{TRAIN_COMMAND} --method exact --gibbs-steps 2", "--gibbs-steps"),
        (f"{TRAIN_COMMAND} --device tpu", "--device must be"),
        (f"{TRAIN_COMMAND} --learning-rate 1e5", "Lower --learning-rate, which was 100000"),
        (f"{TRAIN_COMMAND} --decimal x", "--decimal"),
        (f"{TRAIN_COMMAND} --target absent", "'absent'"),
        (f"{TRAIN_COMMAND} --labels x.npy", "Cannot read x.npy"),
        (f"{TRAIN_COMMAND} --labels y.npy --target 0", "mutually exclusive"),
        (f"{TRAIN_COMMAND} --labels y.npy --validation x.npy", "requires --validation-labels"),
        (f"{TRAIN_COMMAND} --validation-labels y.npy", "requires both --validation and --labels"),
        (f"{TRAIN_COMMAND} --unlabeled x.npy", "--unlabeled requires"),
        (f"{TRAIN_COMMAND} --task regression", "--task requires"),
        (f"{TRAIN_COMMAND} --model generative", "requires --target or --labels"),
        (
            f"{TRAIN_COMMAND} --labels y.npy --model autoencoder -q",
            "does not support classification",
        ),
        ("predict x.npy x.npy", "not a deepbelief model"),
        ("predict model x.npy -o output.doc", ".csv"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(run_command, command, expected):
    assert re.fullmatch(f"Error: [^\n`]*{re.escape(expected)}[^\n`]*\n", run_command(command, 1))
    assert not Path("model").exists()
    assert_array_equal(np.load("x.npy"), X)


@pytest.mark.parametrize(
    ("command", "parameter_reference", "expected"),
    [
        (TRAIN_COMMAND, "`n_hidden`", "--hidden"),
        (TRAIN_COMMAND, "`hidden_layer_sizes=(500, 200)`", "--hidden 500,200"),
        (TRAIN_COMMAND, "`hidden='relu'`", "--hidden-units relu"),
        (TRAIN_COMMAND, "`n_epochs` and `random_state`", "--epochs and --seed"),
        (TRAIN_COMMAND, "`X_val`, `y_val`", "--validation, --validation-labels"),
        (TRAIN_COMMAND, "`y`", "--target or --labels"),
        (TRAIN_COMMAND, "`X`", "DATA"),
        (TRAIN_COMMAND, "`decimal=','`", "--decimal ,"),
        (TRAIN_COMMAND, "`sep=';'`", "--sep ';'"),
        (TRAIN_COMMAND, r"`sep='\t'`", "--sep tab"),
        (TRAIN_COMMAND, "`header=True`", "--header"),
        (TRAIN_COMMAND, "`header=False`", "--no-header"),
        (TRAIN_COMMAND, "`normalize=None`", "--normalize none"),
        (TRAIN_COMMAND, "`skip=N`", "--skip N"),
        (TRAIN_COMMAND, "`reverse_ais`", "`reverse_ais`"),
        (EVALUATE_COMMAND, "`reverse_ais`", "--bracket"),
        (EVALUATE_COMMAND, "`n_epochs=3`", "`n_epochs=3`"),
    ],
)
def test_parameter_reference_becomes_flag_of_running_command(
    run_command, inject_error, command, parameter_reference, expected
):
    inject_error(InputError(f"Set {parameter_reference}."))
    assert run_command(command, 1) == f"Error: Set {expected}.\n"


def test_parameter_reference_in_warning_becomes_flag(run_command, monkeypatch):
    def emit_warning(*_):
        warnings.warn("Increase `n_epochs`.", stacklevel=1)

    monkeypatch.setattr(output_checks, "check_model_output_path", emit_warning)
    run_command(f"{TRAIN_COMMAND} --hidden 2 --epochs 1")
    assert "Warning: Increase --epochs.\n" in run_command.messages


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (MemoryError(), "Out of memory."),
        (PermissionError(13, "Permission denied", "data.csv"), "data.csv: Permission denied."),
    ],
)
def test_resource_error_prints_one_line(run_command, inject_error, error, expected):
    inject_error(error)
    assert run_command(TRAIN_COMMAND, 1) == f"Error: {expected}\n"


def test_missing_extra_prints_one_line(run_command, monkeypatch):
    db.RBM(2, n_epochs=20, random_state=0).fit(X).save("model")
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "deepbelief.export.onnx_export", raising=False)
    assert re.fullmatch(r"Error: .*\[onnx\].*\n", run_command("export model -o model.onnx", 1))


@pytest.mark.parametrize("error_class", [ValueError, KeyError, ImportError])
def test_unexpected_exception_propagates(run_command, inject_error, error_class):
    inject_error(error_class("internal failure"))
    with pytest.raises(error_class, match="internal failure"):
        run_command(TRAIN_COMMAND)


def test_message_escapes_control_characters(capsys):
    print_message("column \x1b[2J\r")
    assert capsys.readouterr().err == "column \\x1b[2J\\r\n"


def test_table_prints_cells_literally_without_wrapping(capsys):
    long_label = "x " * 99 + "x"
    print_table(["[bold]a[/bold]", ":smile:"], [["\x1b[2J\n", long_label]])
    header, row = capsys.readouterr().err.splitlines()
    assert header.split() == ["[bold]a[/bold]", ":smile:"]
    assert row.split(maxsplit=1) == ["\\x1b[2J\\n", long_label]


def test_nonzero_rank_prints_only_errors(capsys, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    print_message("progress")
    print_error("failure")
    assert capsys.readouterr().err == "Error: failure\n"
