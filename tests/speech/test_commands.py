"""The commands on audio files and Kaldi archives."""

import json
import pickle
from pathlib import Path

import kaldi_io
import kaldiio
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import deepbelief as db
from tests.helpers import parse_csv
from tests.speech.synthetic_speech import write_sentence_corpus, write_word_corpus

SHORT_FIT_FLAGS = "--hidden 32 --pretrain-epochs 2 --epochs 15 --seed 0 -o model"


def test_class_directories_train_utterance_classifier(run_command):
    write_word_corpus(Path("train"))
    write_word_corpus(Path("test"), 3, seed=1)
    run_command(f"train train {SHORT_FIT_FLAGS}")
    assert json.loads(run_command("evaluate model test --json"))["accuracy"] == 1
    header, rows = parse_csv(run_command("predict model test/i/0.wav test/ae --probabilities"))
    assert header[:3] == ["utterance", "prediction", "probability_ae"]
    assert rows[:2, :2].tolist() == [["test/i/0.wav", "i"], ["test/ae/0.wav", "ae"]]
    run_command("export model -o model.onnx")
    assert Path("model.onnx").stat().st_size > 0
    assert "subdirectory for each class" in run_command("train train/i -o other", 1)
    assert "do not apply to speech: --sep." in run_command("predict model test --sep ,", 1)
    assert "does not accept tables" in run_command("transform model test", 1)


def test_aligned_recordings_train_frame_classifier(run_command):
    write_sentence_corpus(Path("train"))
    transcripts = write_sentence_corpus(Path("test"), 4, seed=1)
    Path("train/00.lab").unlink()
    run_command(f"train train --features mfcc {SHORT_FIT_FLAGS}")
    assert "1 utterances have no labels" in run_command.messages
    metrics = json.loads(run_command("evaluate model test --json"))
    assert metrics["accuracy"] > 0.93
    assert metrics["phone_error_rate"] == 0
    _, rows = parse_csv(run_command("predict model test"))
    assert [prediction.split()[:6] for prediction in rows[:, 1]] == transcripts


@pytest.mark.parametrize("spills_to_disk", [False, True])
def test_kaldi_features_and_alignments_give_scaled_likelihoods(
    run_command, monkeypatch, spills_to_disk
):
    if spills_to_disk:
        monkeypatch.setattr("deepbelief.utils.matrices._MAX_STORED_BYTES", 0)
        monkeypatch.setattr("deepbelief.data.disk_storage._MAX_BUFFERED_BYTES", 0)
    rng = np.random.default_rng(0)
    state_ids = [0, 1, 3]
    alignments = {
        f"u{index}": rng.choice(state_ids, 10).repeat(6).astype(np.int32) for index in range(20)
    }
    features = {
        key: np.float32(np.eye(4)[states] + 0.2 * rng.random((60, 4)))
        for key, states in alignments.items()
    }
    kaldiio.save_ark("feats.ark", features, scp="feats.scp", compression_method=2)
    with Path("ali.ark").open("wb") as stream:
        for key in sorted(alignments):
            kaldi_io.write_vec_int(stream, alignments[key], key)

    run_command(f"train feats.scp --labels ali.ark --context 1 --normalize none {SHORT_FIT_FLAGS}")
    model = db.load("model")
    assert model.normalize is None
    metrics = json.loads(run_command("evaluate model ark:feats.ark --labels ali.ark --json"))
    assert metrics["accuracy"] > 0.98
    assert "this command's inputs" in run_command("predict model scp:feats.scp -o feats.ark", 1)

    run_command("predict model feats.scp -o scores.ark")
    scores = dict(kaldi_io.read_mat_ark("scores.ark"))
    assert list(scores) == list(features)
    priors = np.bincount(np.concatenate(list(alignments.values()))) / 1200
    (posteriors,) = model.predict_proba([dict(db.read_kaldi("feats.ark"))["u7"]])
    assert_allclose(scores["u7"][:, state_ids], np.log(posteriors / priors[state_ids]), atol=1e-5)
    assert scores["u7"][:, 2].max() < -1e9

    run_command("predict model feats.scp -o padded.ark --n-pdfs 6")
    padded_scores = dict(kaldi_io.read_mat_ark("padded.ark"))["u7"]
    assert padded_scores.shape == (60, 6)
    assert_array_equal(padded_scores[:, :4], scores["u7"])
    assert padded_scores[:, 4:].max() < -1e9
    assert "between 4" in run_command("predict model feats.scp -o padded.ark --n-pdfs 3", 1)
    assert "unique" in run_command("predict model feats.scp feats.ark -o padded.ark", 1)


def test_read_kaldi_parses_text_archive(tmp_path):
    path = tmp_path / "text.ark"
    path.write_text("a  [\n 0 1.5\n 2 3 ]\nb 4 4 5\nc [ 7 8 ]\n")
    entries = dict(db.read_kaldi(path))
    assert list(entries) == ["a", "b", "c"]
    assert_array_equal(entries["a"], [[0, 1.5], [2, 3]])
    assert_array_equal(entries["b"], [4, 4, 5])
    assert_array_equal(entries["c"], [7, 8])


class CreateFileOnUnpickle:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


@pytest.mark.parametrize(
    ("file_name", "content", "expected_message"),
    [
        ("data.scp", b"a touch executed |\n", "shell command"),
        ("data.scp", b"a data.ark:2\nb | touch executed\n", "shell command"),
        ("data.ark", b"a PKL" + pickle.dumps(CreateFileOnUnpickle()), "'a'"),
        ("data.ark", b"a \0BFM \4\xff\xff\xff\x7f\4\xff\xff\xff\x7f", "'a'"),
    ],
)
def test_kaldi_commands_pickles_and_invalid_sizes_are_rejected(
    run_command, file_name, content, expected_message
):
    Path(file_name).write_bytes(content)
    message = run_command(f"train {file_name} -o model", 1)
    assert file_name in message
    assert expected_message in message
    assert not Path("executed").exists()


def test_validation_split_does_not_divide_utterances():
    # Labels are random and frames repeat within an utterance, so a score above 0.5 implies leakage.
    rng = np.random.default_rng(0)
    X = [np.tile(rng.standard_normal(30), (20, 1)) for _ in range(100)]
    model = db.UtteranceClassifier(
        (40,), context=0, pretrain_epochs=0, n_epochs=10, validation_fraction=0.4, random_state=0
    )
    model.fit(X, rng.integers(4, size=100))
    assert model.held_out_["n_rows"] == 800
    assert model.held_out_["score"] < 0.5
