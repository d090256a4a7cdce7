"""The commands on binary data, compared with the Python API."""

import csv
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import deepbelief as db
from deepbelief.cli.commands import COMMANDS
from tests.helpers import make_binary_clusters, parse_csv

X, Y = make_binary_clusters(150, 10, noise=0.03)
COLUMN_NAMES = [f"c{index}" for index in range(10)]
LABELS = np.array(["cat", "=1+1", "dog, big"])[Y]
DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def write_input_files(run_command):
    np.save("x.npy", X)
    np.save("y.npy", Y)
    with Path("table.csv").open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["kind", *COLUMN_NAMES])
        writer.writerows(zip(LABELS, *X.T, strict=True))


def test_classifier_trained_on_arrays_matches_python_api(run_command):
    assert run_command("train x.npy --labels y.npy --hidden 12,8 --seed 3 -o model") == ""
    expected = db.DBNClassifier((12, 8), random_state=3).fit(X, Y)
    run_command("predict model x.npy --probabilities -o probabilities.npy")
    assert_array_equal(np.load("probabilities.npy"), expected.predict_proba(X))
    assert run_command("predict model x.npy").split() == [
        "prediction",
        *map(str, expected.predict(X)),
    ]
    metrics = json.loads(run_command("evaluate model x.npy --labels y.npy --json"))
    assert metrics == db.evaluate(expected, X, Y)
    assert metrics["accuracy"] > 0.95
    assert "requires --target or --labels" in run_command("evaluate model x.npy", 1)


def test_classifier_trained_on_csv_matches_columns_by_name(run_command):
    run_command("train table.csv --target kind --seed 0 -o model")
    header, rows = parse_csv(run_command("evaluate model table.csv"))
    assert float(rows[0, header.index("accuracy")]) > 0.95
    header, rows = parse_csv(run_command("predict model table.csv --probabilities"))
    assert set(rows[:, 0]) == {"cat", "'=1+1", "dog, big"}
    assert header[1:] == ["probability_=1+1", "probability_cat", "probability_dog, big"]
    reversed_header = ",".join(reversed(COLUMN_NAMES))
    np.savetxt("reversed.csv", X[:, ::-1], delimiter=",", header=reversed_header, comments="")
    assert run_command("predict model reversed.csv") == run_command("predict model table.csv")


def test_array_input_to_model_with_column_names_emits_no_warning(run_command):
    run_command("train table.csv --ignore kind --hidden 4 --epochs 5 --validation x.npy -o model")
    assert "feature names" not in run_command.messages
    expected = run_command("transform model table.csv")
    assert run_command("transform model x.npy") == expected
    assert "Warning" not in run_command.messages


@pytest.mark.parametrize(
    ("flags", "expected_class"),
    [
        ("--hidden 6", db.RBM),
        ("--hidden 8,6 --up-down-epochs 2", db.DBN),
        ("--hidden 8,6 --model dbm --pretrain-epochs 30", db.DBM),
    ],
)
def test_density_model_outputs_match_python_api(run_command, flags, expected_class):
    run_command(f"train x.npy {flags} --epochs 30 --seed 0 -o model")
    model = db.load("model")
    assert type(model) is expected_class
    run_command("transform model x.npy -o features.tsv.gz")
    assert_allclose(np.loadtxt("features.tsv.gz", skiprows=1), model.transform(X), atol=1e-6)
    metrics = json.loads(run_command("evaluate model x.npy --json"))
    assert metrics["log_likelihood"] == pytest.approx(model.score(X))
    assert ("lower bound" in run_command.messages) == (expected_class is not db.RBM)
    _, samples = parse_csv(run_command("sample model -n 7 --seed 1"))
    assert_array_equal(samples.astype(float), model.sample(7, random_state=1))
    assert "trained without targets" in run_command("predict model x.npy", 1)


@pytest.mark.parametrize(
    "flags", ["--model dbn", "--model dbm", "--model autoencoder", "--labels y.npy"]
)
def test_transform_layer_selects_hidden_layer(run_command, flags):
    run_command(f"train x.npy {flags} --hidden 7,4 --epochs 2 --seed 0 -o model")
    model = db.load("model")
    transform = model.hidden_features if isinstance(model, db.DBNClassifier) else model.transform
    header, rows = parse_csv(run_command("transform model x.npy --layer 0"))
    assert header == [f"h{index}" for index in range(7)]
    assert_allclose(rows.astype(float), transform(X, layer=0), atol=1e-6)
    assert run_command("transform model x.npy --layer 1") == run_command("transform model x.npy")
    assert "--layer" in run_command("transform model x.npy --layer 2", 1)


def test_transform_rejects_second_layer_of_rbm(run_command):
    run_command("train x.npy --hidden 3 --epochs 1 -o model")
    assert run_command("transform model x.npy --layer 0") == run_command("transform model x.npy")
    assert "--layer must be 0 or -1" in run_command("transform model x.npy --layer 1", 1)


def test_pretrained_flag_determines_layer_sizes(run_command):
    run_command("train x.npy --model dbn --hidden 9 --epochs 20 -o stack")
    run_command("train x.npy --labels y.npy --pretrained stack -o model")
    assert db.load("model").coefs_[0].shape == (10, 9)


def test_unlabeled_flag_matches_python_api(run_command):
    run_command("train x.npy --labels y.npy --unlabeled x.npy --hidden 9 --seed 0 -o model")
    expected = db.DBNClassifier((9,), random_state=0).fit(X, Y, X_unlabeled=X)
    assert_array_equal(db.load("model").coefs_[0], expected.coefs_[0])


def test_hyperparameter_flags_set_estimator_parameters(run_command):
    flags = "--hidden-units relu --method cd --gibbs-steps 2 --epochs 3 --batch-size 16"
    run_command(
        f"train x.npy --hidden 5 {flags} --learning-rate 0.002 --l1-penalty 0.1 --seed 4 -o model"
    )
    expected = db.RBM(
        5,
        hidden="relu",
        method="cd",
        gibbs_steps=2,
        n_epochs=3,
        batch_size=16,
        learning_rate=0.002,
        l1_penalty=0.1,
        random_state=4,
    )
    assert db.load("model").get_params() == expected.get_params()


@pytest.mark.parametrize(
    ("model_kind", "expected_class"),
    [("dbm", db.DBMClassifier), ("generative", db.GenerativeClassifier)],
)
def test_model_flag_selects_classifier(run_command, model_kind, expected_class):
    flags = f"--model {model_kind} --hidden 8,9 --pretrain-epochs 99 --epochs 150 --seed 0"
    run_command(f"train table.csv --target kind {flags} -o model")
    assert type(db.load("model")) is expected_class
    assert json.loads(run_command("evaluate model table.csv --json"))["accuracy"] > 0.95


def test_sample_label_conditions_on_class(run_command):
    flags = "--model generative --hidden 8,9 --pretrain-epochs 99 --epochs 150 --seed 0"
    run_command(f"train table.csv --target kind {flags} -o model")
    header, rows = parse_csv(run_command("sample model -n 100 --label cat --seed 0"))
    assert header == COLUMN_NAMES
    assert_allclose(rows.astype(float).mean(axis=0), X[Y == 0].mean(axis=0), atol=0.25)
    assert "--label must be one of" in run_command("sample model --label cow", 1)
    assert "--given requires an RBM or a DBM" in run_command("sample model --given x.npy", 1)


def test_autoencoder_scores_are_squared_errors(run_command):
    run_command("train x.npy --model autoencoder --hidden 12,2 --epochs 100 --seed 0 -o model")
    mean_error = json.loads(run_command("evaluate model x.npy --json"))["squared_error"]
    assert mean_error < X.var(axis=0).sum() / 4
    header, rows = parse_csv(run_command("score model x.npy"))
    assert header == ["squared_error"]
    assert rows.astype(float).mean() == pytest.approx(mean_error)
    assert "cannot be sampled" in run_command("sample model", 1)
    assert "Error: --bracket requires" in run_command("evaluate model x.npy --bracket", 1)
    assert "requires an RBM" in run_command("impute model x.npy", 1)


def test_fasta_model_scores_and_samples_sequences(run_command):
    residues = np.where(X > 0, "W", np.array(list("ACDEFGHIK-")))
    db.write_alignment("family.fasta", residues, [f"=seq{index}" for index in range(150)])
    flags = "--hidden 6 --hidden-units drelu --reweight 0.8 --l1-squared-penalty 0.01"
    run_command(f"train family.fasta {flags} --epochs 60 --seed 0 -o model")
    model = db.load("model")

    header, rows = parse_csv(run_command("score model family.fasta"))
    assert header == ["name", "log_likelihood"]
    assert rows[0, 0] == "'=seq0"
    assert_allclose(rows[:, 1].astype(float), model.score_samples(residues), rtol=1e-6)

    metrics = json.loads(run_command("evaluate model family.fasta --json --bracket"))
    assert metrics["log_likelihood"] > -5
    assert metrics["log_likelihood_reverse"] == pytest.approx(metrics["log_likelihood"], abs=0.05)

    run_command("sample model -n 4 --seed 0 -o new.fasta.gz")
    assert_array_equal(db.read_alignment("new.fasta.gz").residues, model.sample(4, random_state=0))
    Path("partial.fasta").write_text(">partial\nWXX???XXX-\n")
    completions = run_command("sample model -n 3 --given partial.fasta")
    assert re.fullmatch(r"(>sequence_\d\nW[A-W]{8}-\n){3}", completions)


@pytest.mark.parametrize("content", ["1,?,,NA,,,,,,0", ",".join(COLUMN_NAMES) + "\n1,,,,,,,,,0"])
def test_sample_given_draws_only_missing_values(run_command, content):
    run_command("train table.csv --ignore kind --hidden 4 --epochs 5 -o model")
    Path("partial.csv").write_text(content)
    header, rows = parse_csv(run_command("sample model -n 50 --given partial.csv --seed 0"))
    assert header == COLUMN_NAMES
    assert rows.shape == (50, 10)
    assert (rows[:, [0, 9]] == ["1", "0"]).all()
    assert set(rows[:, 1:9].ravel()) == {"0", "1"}


def test_explain_output_matches_theory_page(run_command):
    output = run_command("explain")
    assert len(re.findall(r"^## \d\. ", output, re.MULTILINE)) == 6
    assert (DOCS_DIRECTORY / "theory.md").read_text().endswith(output)
    assert run_command("explain --step 4").startswith("## 4. Contrastive divergence")


def test_explain_uses_given_model(run_command):
    run_command("train x.npy --hidden 3 --epochs 20 -o model")
    assert f"{db.load('model').log_partition().value:.6f}" in run_command("explain model x.npy")


def test_demo_reaches_expected_accuracy(run_command):
    accuracy_percent = float(re.search(r"Test accuracy: ([\d.]+)%", run_command("demo"))[1])
    assert accuracy_percent > 96


def test_command_line_page_lists_every_command():
    page_text = (DOCS_DIRECTORY / "command-line.md").read_text()
    assert set(re.findall(r"^\| `([a-z]+)[ `]", page_text, re.MULTILINE)) == set(COMMANDS)


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"]])
def test_help_does_not_import_numerical_libraries(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "deepbelief", *arguments]
    completed_process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "train" in completed_process.stdout
    assert not re.search("numpy|sklearn|numba", completed_process.stderr)


@pytest.mark.skipif(sys.platform == "win32", reason="SIGINT cannot be sent to a single process")
def test_sigint_exits_with_130_and_writes_no_model(run_command):
    arguments = "train x.npy --labels y.npy --pretrain-epochs 1 --epochs 9999999 -o model"
    with subprocess.Popen(
        [sys.executable, "-m", "deepbelief", *arguments.split()],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        while "layer 2" not in process.stderr.readline():
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate(timeout=60)
    assert "Traceback" not in stderr
    assert process.returncode == 130
    assert not Path("model").exists()


def test_train_without_resume_renames_existing_checkpoint(run_command):
    Path("model.checkpoint").write_bytes(b"earlier run")
    run_command("train x.npy --hidden 3 --epochs 1 -o model")
    assert Path("model.checkpoint.previous").read_bytes() == b"earlier run"
    assert "rename model.checkpoint.previous" in run_command.messages
