"""Sample formats, audio formats, resampling and frame timing."""

import tracemalloc

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import resample

import deepbelief as db
from deepbelief.exceptions import DataFormatError
from deepbelief.speech.audio import FrontEnd, get_frame_timing

FRONT_END = FrontEnd("fbank", n_mels=40, sample_rate=16_000, normalize_loudness=True)
NOISE = 0.1 * np.random.default_rng(0).standard_normal(64_000)


def compute_features_and_peak_bytes(recording):
    FRONT_END.compute_features((NOISE[:2000], 32_000))  # Excludes imports from the measurement.
    tracemalloc.start()
    try:
        return FRONT_END.compute_features(recording), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("normalize_loudness", [False, True])
@pytest.mark.parametrize("convert_samples", [np.ndarray.tolist, np.int32, np.int64, np.float32])
def test_16_bit_samples_are_independent_of_their_container(convert_samples, normalize_loudness):
    front_end = FRONT_END._replace(normalize_loudness=normalize_loudness)
    samples = (32_768 * NOISE[:4000]).astype(np.int16)
    assert_array_equal(
        front_end.compute_features((convert_samples(samples), 16_000)),
        front_end.compute_features((samples, 16_000)),
    )


@pytest.mark.parametrize("suffix", ["nist", "aiff", "au", "w64", "rf64", "ogg", "mp3"])
def test_truncated_audio_file_is_rejected(tmp_path, suffix):
    path = tmp_path / f"noise.{suffix}"
    soundfile.write(path, NOISE, 16_000)
    assert len(FRONT_END.compute_features(path)) == 398
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(DataFormatError, match=f"noise.{suffix}: the file is truncated"):
        db.UtteranceClassifier().fit([path, path], [0, 1])


@pytest.mark.parametrize("rate", [8_200, 11_025, 16_000, 16_400, 22_050])
def test_frame_timing_predicts_the_frame_count(rate):
    front_end = FRONT_END._replace(sample_rate=rate)
    length, shift = (round(seconds * rate) for seconds in get_frame_timing(front_end))
    n_samples = length + 99 * shift
    assert len(front_end.compute_features((NOISE[:n_samples], rate))) == 100
    assert len(front_end.compute_features((NOISE[: n_samples - 1], rate))) == 99


def test_labels_follow_the_true_frame_shift(tmp_path):
    rate = 11_025
    tone_indices = np.arange(30 * rate) * 5 // rate % 2
    samples = 0.3 * np.sin((0.3 + tone_indices) * np.arange(len(tone_indices)))
    label_path = tmp_path / "tones.lab"
    label_path.write_text("".join(f"{i / 5} {(i + 1) / 5} {'ab'[i % 2]}\n" for i in range(150)))
    X = [(samples, rate)] * 2
    model = db.FrameClassifier((8,), context=0, pretrain_epochs=0, n_epochs=5, random_state=0)
    assert model.fit(X, [label_path] * 2).score(X[:1], [label_path]) > 0.95


@pytest.mark.filterwarnings("ignore:Audio at")
@pytest.mark.parametrize("rate", [8_000, 16_000, 44_100, 48_000, 44_101])
def test_features_are_independent_of_the_block_size(monkeypatch, rate):
    recording = (NOISE.reshape(-1, 2), rate)
    expected = FRONT_END.compute_features(recording)
    monkeypatch.setattr("deepbelief.speech.recordings._SAMPLES_PER_BLOCK", 1_001)
    monkeypatch.setattr("deepbelief.speech.audio._FRAMES_PER_BLOCK", 3)
    monkeypatch.setattr("deepbelief.data.disk_storage._MAX_BUFFERED_BYTES", 10_000)
    assert_allclose(FRONT_END.compute_features(recording), expected, atol=1e-3)


def test_coprime_sample_rate_is_resampled_in_bounded_memory():
    samples = NOISE[:16_000]
    features, peak_bytes = compute_features_and_peak_bytes((resample(samples, 96_001), 96_001))
    assert peak_bytes < 20e6
    assert_allclose(features, FRONT_END.compute_features((samples, 16_000)), atol=0.15)


def test_long_recording_is_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr("deepbelief.data.disk_storage._MAX_BUFFERED_BYTES", 0)
    soundfile.write(tmp_path / "long.wav", np.tile(NOISE, 15), 16_000)
    features, peak_bytes = compute_features_and_peak_bytes(tmp_path / "long.wav")
    assert len(features) == 5_998
    assert peak_bytes < 25e6
