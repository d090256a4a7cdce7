"""Computing frames of features from recordings, with Kaldi's conventions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from deepbelief.data.disk_storage import RowSpool
from deepbelief.exceptions import InputError
from deepbelief.speech.recordings import (
    MAX_SAMPLE_RATE,
    MIN_SAMPLE_RATE,
    Recording,
    get_sample_rate,
    iter_mono_blocks,
)
from deepbelief.speech.resampling import resample_blocks
from deepbelief.utils.errors import warn_user
from deepbelief.utils.matrices import LazyMatrix, concat_rows_lazily
from deepbelief.utils.optional_imports import require_extra

_FRAME_LENGTH_MS = 25
_FRAME_SHIFT_MS = 10
_MAX_AUTO_SAMPLE_RATE = 16_000
_MIN_MELS = 3
_N_CEPSTRAL_COEFFICIENTS = 13
_INT16_SCALE = 32_768
_TARGET_LOUDNESS = 3_000.0  # On the scale of 16-bit samples.
_FRAMES_PER_BLOCK = 256


class FrameTiming(NamedTuple):
    """The duration of a frame, and the interval between the starts of consecutive frames."""

    length_seconds: float
    shift_seconds: float


def select_sample_rate(sample_rates: list[int]) -> int:
    """Return the minimum of `sample_rates` and `_MAX_AUTO_SAMPLE_RATE`, to avoid upsampling."""
    return min(*sample_rates, _MAX_AUTO_SAMPLE_RATE)


class FrontEnd(NamedTuple):
    """The configuration of feature extraction."""

    features: str
    """Either "fbank" or "mfcc"."""
    n_mels: int
    sample_rate: int
    normalize_loudness: bool

    def validate_configuration(self) -> None:
        """Raise `InputError` if the feature extractor does not support this configuration."""
        if self.features not in ("fbank", "mfcc"):
            raise InputError(f"`features` must be 'fbank' or 'mfcc'; got {self.features!r}.")
        if not _is_integer_in_range(self.sample_rate, MIN_SAMPLE_RATE, MAX_SAMPLE_RATE):
            raise InputError(
                f"`sample_rate` must be an integer between {MIN_SAMPLE_RATE} and "
                f"{MAX_SAMPLE_RATE}; got {self.sample_rate!r}."
            )
        min_mels = _N_CEPSTRAL_COEFFICIENTS if self.features == "mfcc" else _MIN_MELS
        max_mels = self.sample_rate // 100
        if not _is_integer_in_range(self.n_mels, min_mels, max_mels):
            raise InputError(
                f"`n_mels` must be an integer between {min_mels} and {max_mels} for "
                f"{self.features} features at {self.sample_rate} Hz; got {self.n_mels!r}."
            )

    def compute_features(self, recording: Recording) -> np.ndarray:
        """Return float32 features of shape (n_frames, n_features), for 25 ms windows every 10 ms.

        They match Kaldi's compute-fbank-feats and compute-mfcc-feats. `get_frame_timing` returns
        the exact durations.
        """
        self.validate_configuration()
        with require_extra("speech", "Computing features"):
            import kaldi_native_fbank as kaldi
        if self.features == "mfcc":
            options = kaldi.MfccOptions()
            extractor_class = kaldi.OnlineMfcc
        else:
            options = kaldi.FbankOptions()
            extractor_class = kaldi.OnlineFbank
        options.frame_opts.samp_freq = self.sample_rate
        options.frame_opts.dither = 0  # iter_waveform_blocks adds a reproducible dither.
        options.mel_opts.num_bins = self.n_mels
        extractor = extractor_class(options)
        feature_blocks = []
        n_frames = 0
        for block in self.iter_waveform_blocks(recording):
            extractor.accept_waveform(self.sample_rate, block.tolist())
            frame_indices = range(n_frames, extractor.num_frames_ready)
            frames = [extractor.get_frame(index) for index in frame_indices]
            feature_blocks.append(np.array(frames, np.float32).reshape(-1, extractor.dim))
            extractor.pop(len(frames))
            n_frames += len(frames)
        return np.concatenate(feature_blocks)

    def iter_waveform_blocks(self, recording: Recording) -> Iterator[np.ndarray]:
        """Yield one channel at `sample_rate`, on the 16-bit scale, with fixed-seed dither."""
        waveform = self._spool_waveform(recording)
        gain = 1.0
        if self.normalize_loudness:
            gain = _TARGET_LOUDNESS / max(self._measure_loudness(waveform), 1)
        rng = np.random.default_rng(0)
        for block in self._split_waveform(waveform):
            yield gain * block + rng.standard_normal(len(block))

    def _spool_waveform(self, recording: Recording) -> LazyMatrix:
        """Return the resampled signal, of shape (n_samples, 1), stored in a `RowSpool`."""
        rate = get_sample_rate(recording)
        if rate < self.sample_rate:
            warn_user(
                f"Audio at {rate} Hz lacks the high frequency bands of a model trained at "
                f"{self.sample_rate} Hz. Train with `sample_rate={rate}` for such audio."
            )
        mono_blocks = iter_mono_blocks(recording, _FRAME_LENGTH_MS / 1000)
        blocks = resample_blocks(mono_blocks, rate, self.sample_rate)
        spool = RowSpool()
        return concat_rows_lazily(
            [spool.store_block(_INT16_SCALE * block[:, None]) for block in blocks]
        )

    @property
    def _samples_per_frame(self) -> int:
        return self.sample_rate * _FRAME_LENGTH_MS // 1000

    def _split_waveform(self, waveform: LazyMatrix) -> Iterator[np.ndarray]:
        """Yield `waveform` in blocks of `_FRAMES_PER_BLOCK` frame lengths."""
        block_size = _FRAMES_PER_BLOCK * self._samples_per_frame
        for start in range(0, len(waveform), block_size):
            yield waveform[start : start + block_size].ravel()

    def _measure_loudness(self, waveform: LazyMatrix) -> float:
        """Return the RMS level, with frames weighted by their power to discount silence."""
        frame_length = self._samples_per_frame
        power_blocks = []
        for block in self._split_waveform(waveform):
            frames = block[: len(block) - len(block) % frame_length].reshape(-1, frame_length)
            power_blocks.append(frames.var(axis=1))
        powers = np.concatenate(power_blocks)
        total_power = powers.sum()
        return np.sqrt(np.sum(powers**2) / total_power) if total_power else 0.0


def get_frame_timing(front_end: FrontEnd | None) -> FrameTiming:
    """Return the timing of the frames of `front_end`, or the nominal timing if it is None."""
    if front_end is None:
        return FrameTiming(_FRAME_LENGTH_MS / 1000, _FRAME_SHIFT_MS / 1000)
    rate = front_end.sample_rate
    # Kaldi truncates both durations to whole samples, in single precision.
    samples_per_ms = np.float32(rate) * np.float32(0.001)
    return FrameTiming(
        int(samples_per_ms * _FRAME_LENGTH_MS) / rate, int(samples_per_ms * _FRAME_SHIFT_MS) / rate
    )


def _is_integer_in_range(value: object, minimum: int, maximum: int) -> bool:
    return isinstance(value, int) and minimum <= value <= maximum
