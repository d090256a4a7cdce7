import itertools
import warnings

import kaldiio
import numpy as np
import pytest
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import wavfile
from scipy.signal import resample

import deepbelief as db
from deepbelief.exceptions import InputError
from deepbelief.speech.alignments import read_segments
from deepbelief.speech.audio import FrontEnd, get_frame_timing
from deepbelief.speech.kaldi import read_kaldi
from deepbelief.speech.splicing import splice_frames
from deepbelief.speech.viterbi import Bigram, collapse_repeats, compute_edit_distance

FRONT_END = FrontEnd("fbank", n_mels=40, sample_rate=16_000, normalize_loudness=True)
UNNORMALIZED_FRONT_END = FRONT_END._replace(normalize_loudness=False)
NOISE = 0.1 * np.random.default_rng(0).standard_normal(8000)
RECORDING = db.Audio(NOISE, 16_000)


def load_waveform(recording):
    return np.concatenate(list(UNNORMALIZED_FRONT_END.iter_waveform_blocks(recording)))


def convert_to_mel(frequency):
    return 1127 * np.log1p(frequency / 700)


def test_log_mel_energies_match_reference_implementation():
    windows = sliding_window_view(load_waveform(RECORDING), 400)[::160]
    centered_windows = windows - windows.mean(axis=1, keepdims=True)
    preemphasized_windows = centered_windows - 0.97 * np.column_stack(
        [centered_windows[:, 0], centered_windows[:, :-1]]
    )
    povey_window = np.hanning(400) ** 0.85
    power_spectrum = np.abs(np.fft.rfft(preemphasized_windows * povey_window, 512)) ** 2
    bin_mels = convert_to_mel(np.fft.rfftfreq(512, 1 / 16_000))
    mel_edges, mel_spacing = np.linspace(convert_to_mel(20), convert_to_mel(8000), 42, retstep=True)
    mel_filters = np.maximum(1 - np.abs(bin_mels[:, None] - mel_edges[1:-1]) / mel_spacing, 0)
    expected = np.log(power_spectrum @ mel_filters)
    assert_allclose(UNNORMALIZED_FRONT_END.compute_features(RECORDING), expected, atol=2e-3)


def test_mfcc_frames_have_13_coefficients():
    assert FRONT_END._replace(features="mfcc").compute_features(RECORDING).shape == (48, 13)


@pytest.mark.parametrize(
    ("filename", "samples", "sample_rate", "subtype"),
    [
        ("upsampled.wav", resample(NOISE, 22_050), 44_100, "PCM_24"),
        ("stereo.flac", np.column_stack([NOISE, NOISE]), 16_000, "PCM_16"),
        ("left_only.wav", np.column_stack([NOISE, 0 * NOISE]), 16_000, "PCM_16"),
        ("antiphase.wav", np.column_stack([NOISE, -NOISE]), 16_000, "PCM_16"),
        ("attenuated.wav", NOISE / 50, 16_000, "FLOAT"),
    ],
)
def test_features_are_invariant_to_rate_channels_and_loudness(
    tmp_path, filename, samples, sample_rate, subtype
):
    soundfile.write(tmp_path / filename, samples, sample_rate, subtype)
    assert_allclose(
        FRONT_END.compute_features(tmp_path / filename),
        FRONT_END.compute_features(RECORDING),
        atol=0.1,
    )


@pytest.mark.parametrize(
    ("name", "value"), [("features", "plp"), ("n_mels", 2), ("n_mels", 161), ("sample_rate", 0)]
)
def test_unsupported_front_end_configuration_is_rejected(name, value):
    with pytest.raises(InputError, match=f"`{name}` must be"):
        FRONT_END._replace(**{name: value}).compute_features(RECORDING)


def test_lower_sample_rate_emits_warning():
    with pytest.warns(UserWarning, match="lacks the high frequency bands.*`sample_rate=8000`"):
        FRONT_END.compute_features((NOISE, 8000))


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_32", "FLOAT"])
def test_in_memory_samples_match_their_file(tmp_path, subtype):
    path = tmp_path / "noise.wav"
    soundfile.write(path, NOISE, 16_000, subtype)
    with warnings.catch_warnings(action="ignore", category=wavfile.WavFileWarning):
        sample_rate, samples = wavfile.read(path)
    actual = load_waveform((samples, sample_rate))
    assert_allclose(actual, load_waveform(path), atol=1e-6)


@pytest.mark.parametrize("prefix", ["scp:", "scp,p:", "p,scp:"])
def test_kaldi_script_ranges_select_rows_and_columns(tmp_path, prefix):
    matrix = np.arange(20, dtype=np.float32).reshape(5, 4)
    kaldiio.save_ark(str(tmp_path / "feats"), {"a": matrix})
    expected_by_range = {
        "": matrix,
        "[1:2]": matrix[1:3],
        "[1:2,0:0]": matrix[1:3, :1],
        "[:,2:3]": matrix[:, 2:],
    }
    (tmp_path / "list").write_text("".join(f"a feats:2{ranges}\n" for ranges in expected_by_range))
    entries = read_kaldi(f"{prefix}{tmp_path}/list")
    for (_, actual), expected in zip(entries, expected_by_range.values(), strict=True):
        assert_array_equal(actual, expected)


def test_kaldi_specifier_options_are_ignored(tmp_path):
    matrix = np.arange(20, dtype=np.float32).reshape(5, 4)
    kaldiio.save_ark(str(tmp_path / "feats"), {"a": matrix})
    assert_array_equal(dict(read_kaldi(f"ark,s,cs:{tmp_path}/feats"))["a"], matrix)


@pytest.mark.parametrize(
    ("filename", "message"),
    [
        ("short.wav", "less than one frame"),
        ("truncated.flac", "invalid audio data"),
        ("truncated.wav", "the file is truncated"),
        ("empty.wav", "unsupported audio format"),
        ("text.wav", "unsupported audio format"),
    ],
)
def test_invalid_recording_error_names_the_file(tmp_path, filename, message):
    for suffix in ("wav", "flac"):
        valid_path = tmp_path / f"valid.{suffix}"
        soundfile.write(valid_path, NOISE, 16_000)
        (tmp_path / f"truncated.{suffix}").write_bytes(valid_path.read_bytes()[:9000])
    soundfile.write(tmp_path / "short.wav", NOISE[:300], 16_000)
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.wav").write_text("not audio")
    with pytest.raises(InputError, match=f"{filename}: .*{message}"):
        db.UtteranceClassifier().fit([tmp_path / "valid.flac", tmp_path / filename], [0, 1])


def test_splicing_does_not_cross_utterance_boundaries():
    frames, boundaries = splice_frames([np.array([[1], [2], [3]]), np.array([[7]])], 2)
    assert_array_equal(frames, [[1, 1, 1, 2, 3], [1, 1, 2, 3, 3], [1, 2, 3, 3, 3], [7] * 5])
    assert boundaries.tolist() == [0, 3, 4]


@pytest.mark.parametrize(
    ("filename", "text"),
    [
        ("festival.lab", "separator ;\n#\n0.03 125 a\n0.05 125 b\n"),
        ("htk.lab", "\ufeff0 300000 a\r\n300000 500000 b -3.2\r\n\r\n"),
        ("seconds.lab", "0,0\t0,03\ta\n0,03\t0,05\tb"),
        ("timit.PHN", "0 480 a\n480 800 b\n"),
    ],
)
def test_frame_label_is_the_segment_at_its_center(tmp_path, filename, text):
    (tmp_path / filename).write_text(text, "utf-8")
    segments = read_segments(tmp_path / filename, 16_000)
    frame_indices, labels = segments.label_frames(9, get_frame_timing(FRONT_END))
    assert frame_indices.tolist() == [0, 1, 2, 3]
    assert labels.tolist() == ["a", "a", "b", "b"]


def test_viterbi_matches_exhaustive_search():
    n_phones = 3
    n_frames = 9
    rng = np.random.default_rng(0)
    bigram = Bigram.fit([rng.integers(n_phones, size=9).repeat(4) for _ in range(5)], n_phones)
    log_transitions, log_self_loops = bigram.compute_log_transitions()
    assert_allclose(np.exp(log_transitions).sum(axis=1) + np.append(np.exp(log_self_loops), 0), 1)

    paths = []
    log_priors = []
    for path in map(np.array, itertools.product(range(n_phones), repeat=n_frames)):
        n_self_loops = np.array(
            [len(list(phone_run)) - 3 for _, phone_run in itertools.groupby(path)]
        )
        if n_self_loops.min() < 0:
            continue
        phones = collapse_repeats(path)
        transition_score = log_transitions[[n_phones, *phones], [*phones, n_phones]].sum()
        paths.append(path)
        log_priors.append(transition_score + n_self_loops @ log_self_loops[phones])

    for log_likelihoods in 3 * rng.standard_normal((30, n_frames, n_phones)):
        path_scores = log_likelihoods[range(n_frames), paths].sum(axis=1) + 2 * np.array(log_priors)
        assert_array_equal(bigram.find_best_path(log_likelihoods, 2), paths[path_scores.argmax()])


@pytest.mark.parametrize(
    ("source", "target", "expected"), [("kitten", "sitting", 3), ("abc", "c", 2), ("a", "xyz", 3)]
)
def test_edit_distance_matches_known_values(source, target, expected):
    assert compute_edit_distance(list(source), list(target)) == expected
