"""Listing recordings, matching them to labels, and reading label files and Kaldi entries."""

from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal

import deepbelief as db
from deepbelief.cli.speech import read_labeled_corpus, read_utterances
from deepbelief.exceptions import DataFormatError
from deepbelief.speech.alignments import read_segments


@pytest.fixture(autouse=True)
def change_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_files(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


@pytest.mark.parametrize(
    ("names", "expected_keys"),
    [
        (["DR1/F0/SA1.WAV", "DR1/M0/SA1.WAV"], ["F0_SA1", "M0_SA1"]),
        (["a/one.wav", "b/two.wav"], ["one", "two"]),
        (["take.flac", "take.wav"], ["take.flac", "take.wav"]),
    ],
)
def test_recordings_have_unique_keys(names, expected_keys):
    create_files(*(f"audio/{name}" for name in names))
    assert [utterance.key for utterance in read_utterances(["audio"])] == expected_keys


@pytest.mark.parametrize("label_root", ["labels", "labels/TRAIN"])
def test_label_files_are_matched_by_relative_path(label_root):
    create_files(*(f"audio/{speaker}/SA1.WAV" for speaker in ("F0", "M0", "M1")))
    create_files(*(f"{label_root}/{speaker}/SA1.PHN" for speaker in ("F0", "M1", "M2")))
    corpus = read_labeled_corpus(["audio"], "labels")
    assert [path.parent.name for path in corpus.X] == ["F0", "M1"]
    assert [path.parent.name for path in corpus.y] == ["F0", "M1"]
    assert corpus.X_unlabeled == [Path("audio/M0/SA1.WAV")]


def test_unique_stems_match_across_different_directory_layouts():
    create_files("audio/wav/one.wav", "labels/lab/one.lab")
    assert read_labeled_corpus(["audio"], "labels").y == [Path("labels/lab/one.lab")]


def test_label_file_that_matches_two_recordings_is_rejected():
    create_files("audio/F0/SA1.WAV", "audio/M0/SA1.WAV", "labels/SA1.PHN")
    with pytest.raises(DataFormatError, match="match both 'F0_SA1' and 'M0_SA1'"):
        read_labeled_corpus(["audio"], "labels")


def test_no_class_is_omitted_for_its_format_or_for_a_symbolic_link():
    create_files("audio/a/1.wav", "audio/a/1.m4a", "audio/b/1.ogg", "audio/c/1.m4a", "other/1.mp3")
    Path("audio/d").symlink_to("../other")
    Path("other/cycle").symlink_to("../audio")
    assert read_labeled_corpus(["audio"], None).y == ["a", "b", "c", "d"]


def test_unsupported_audio_format_error_names_the_file(run_command):
    create_files("audio/a/1.wav", "audio/b/1.m4a")
    soundfile.write("audio/a/1.wav", np.zeros(800), 16_000)
    assert "1.m4a: the file is empty, corrupt, or in an" in run_command("train audio -o model", 1)


@pytest.mark.parametrize(
    "text",
    [
        "0.000000\t1.000000\tSpeaker 1\n\\\t100.0\t900.0\n1.000000\t2.000000\tSpeaker 2\n",
        "0.0 1.0 Speaker 1\n1.0 2.0 Speaker 2 -3.25\n",
        "#\n1.0 125 Speaker 1 ; stress 0\n2.0 125 Speaker 2\n",
    ],
)
def test_labels_can_contain_spaces(text):
    Path("a.lab").write_text(text)
    assert read_segments("a.lab", 16_000).labels.tolist() == ["Speaker 1", "Speaker 2"]


def test_kaldi_text_vector_can_contain_floats():
    Path("vectors.ark").write_text("a [ 0.5 -1 2e-1 ]\nb [ 3 -4 ]\n")
    vectors = dict(db.read_kaldi("vectors.ark"))
    assert_array_equal(vectors["a"], np.float32([0.5, -1, 0.2]))
    assert vectors["b"].dtype == np.int32


def read_kaldi_range(ranges):
    kaldiio.save_ark("feats.ark", {"a": np.zeros((40, 3), np.float32)})
    Path("feats.scp").write_text(f"a feats.ark:2[{ranges}]\n")
    return dict(db.read_kaldi("feats.scp"))["a"]


@pytest.mark.parametrize("ranges", ["30:99", "30:43", "40:41", "9:5", "0:9,1:3"])
def test_kaldi_range_outside_the_matrix_is_rejected(ranges):
    with pytest.raises(DataFormatError, match=r"'a' selects .* has (40 rows|3 columns)"):
        read_kaldi_range(ranges)


def test_kaldi_row_range_within_the_tolerance_emits_warning():
    with pytest.warns(UserWarning, match="selects rows 30:42"):
        assert read_kaldi_range("30:42").shape == (10, 3)
