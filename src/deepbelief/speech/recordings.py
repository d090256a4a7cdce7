"""Reading audio files and in-memory recordings, in blocks of one channel."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from deepbelief.exceptions import DataFormatError, InputError
from deepbelief.io.file_access import translate_errors
from deepbelief.utils.atomic_write import PathLike
from deepbelief.utils.errors import reraise_as_input_error
from deepbelief.utils.optional_imports import require_extra

if TYPE_CHECKING:
    from soundfile import SoundFile


AUDIO_SUFFIXES = (
    *(".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".sph", ".nist"),
    *(".aif", ".aiff", ".aifc", ".au", ".snd", ".caf", ".w64", ".rf64"),
)
UNSUPPORTED_AUDIO_SUFFIXES = (
    *(".m4a", ".mp4", ".aac", ".wma", ".amr", ".3gp", ".webm", ".mka", ".spx", ".ape"),
    *(".wv", ".wv1", ".wv2", ".shn"),
)
MIN_SAMPLE_RATE = 1_000
MAX_SAMPLE_RATE = 768_000

_SAMPLES_PER_BLOCK = 1 << 19
_MIN_DOWNMIX_LEVEL = 0.6
# libsndfile reports a truncated WAV, AIFF, AU, W64, RF64 or Ogg file only in its log.
_DATA_SIZE_MISMATCH = re.compile(
    r"(?:data|SSND|Data Size|riff|Riff size) +: (\d+) \(should be (\d+)"
)
_OGG_TRUNCATION_MESSAGE = "Last page lacks an end-of-stream bit"
_DATA_SIZE_TOLERANCE = 64
_MIN_PLACEHOLDER_SIZE = 0x7F000000  # Streaming encoders declare a placeholder data size.
_MAX_MP3_PADDING = 2 * 1_152  # Encoders differ in whether they count the two padding frames.
_HEADER_BYTES = 1 << 12
_SPHERE_SAMPLE_COUNT = re.compile(rb"sample_count -i (\d+)")


class Audio(NamedTuple):
    """A recording in memory. The speech estimators accept it wherever they accept a path.

    Parameters
    ----------
    samples : array-like of shape (n_samples,) or (n_samples, n_channels)
        Floating-point samples from -1 to 1, or integer PCM samples. An 8-bit dtype is 8-bit PCM.
        Other integers are PCM of the smallest of 16, 32 and 64 bits that represents all of them.
    rate : int
        The sample rate in Hz, from 1,000 to 768,000.
    """

    samples: np.ndarray
    rate: int


Recording = PathLike | tuple[np.ndarray, int]
"""The path of an audio file, or a (samples, rate) pair such as `Audio`."""


def is_recording(item: object) -> bool:
    """Return whether `item` is a `Recording`, as opposed to a matrix of features."""
    return isinstance(item, str | os.PathLike | tuple)


def get_sample_rate(recording: Recording) -> int:
    """Return the sample rate of `recording` in Hz, after validating its range."""
    if isinstance(recording, tuple):
        rate = int(recording[1])
    else:
        with _open_audio_file(recording) as file:
            rate = int(file.samplerate)
    if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE:
        raise InputError(
            f"the sample rate must be between {MIN_SAMPLE_RATE} and {MAX_SAMPLE_RATE} Hz; "
            f"got {rate}"
        )
    return rate


def iter_mono_blocks(recording: Recording, min_seconds: float) -> Iterator[np.ndarray]:
    """Yield consecutive blocks of one channel of float64 samples, with a full scale of 1.

    Raise `InputError` if the duration of `recording` is less than `min_seconds`.
    """
    channel_weights = None
    n_samples = 0
    for block in _iter_sample_blocks(recording):
        if channel_weights is None:
            channel_weights = _compute_channel_weights(recording, block.shape[1])
        n_samples += len(block)
        yield block @ channel_weights
    rate = get_sample_rate(recording)
    if n_samples < math.ceil(min_seconds * rate):
        raise InputError(
            f"the duration is {1000 * n_samples / rate:.0f} ms, less than one frame of "
            f"{1000 * min_seconds:.0f} ms"
        )


def _compute_channel_weights(recording: Recording, n_channels: int) -> np.ndarray:
    """Return weights that average the channels, or that select the loudest channel.

    The loudest is selected if the mean has at most `_MIN_DOWNMIX_LEVEL` times its level.
    """
    weights = np.full(n_channels, 1 / n_channels)
    if n_channels == 1:
        return weights
    n_samples = 0
    sums = np.zeros(n_channels + 1)
    squared_sums = np.zeros(n_channels + 1)
    for block in _iter_sample_blocks(recording):
        signals = np.column_stack([block, block @ weights])
        n_samples += len(signals)
        sums += signals.sum(axis=0)
        squared_sums += np.square(signals).sum(axis=0)
    variances = squared_sums / n_samples - (sums / n_samples) ** 2
    channel_variances = variances[:-1]
    if variances[-1] > _MIN_DOWNMIX_LEVEL**2 * channel_variances.max():
        return weights
    return (np.arange(n_channels) == channel_variances.argmax()).astype(float)


def _iter_sample_blocks(recording: Recording) -> Iterator[np.ndarray]:
    """Yield finite float64 blocks of shape (n_samples, n_channels)."""
    if isinstance(recording, tuple):
        blocks = _iter_array_blocks(recording[0])
    else:
        blocks = _iter_file_blocks(recording)
    for block in blocks:
        if not np.isfinite(block).all():
            raise InputError("the samples contain NaN or infinity")
        yield block


def _iter_array_blocks(array_like: ArrayLike) -> Iterator[np.ndarray]:
    with reraise_as_input_error():
        samples = np.asarray(array_like)
        if samples.dtype == object:
            samples = samples.astype(np.float64)
    if samples.dtype.kind not in "biuf":
        raise InputError(f"`samples` must be numeric and real; got dtype {samples.dtype}")
    if samples.ndim not in (1, 2):
        raise InputError(
            "`samples` must have shape (n_samples,) or (n_samples, n_channels); "
            f"got {samples.shape}"
        )
    if samples.size == 0:
        return
    samples = samples.reshape(len(samples), -1)
    full_scale = _infer_full_scale(samples)
    for start in range(0, len(samples), _SAMPLES_PER_BLOCK):
        block = samples[start : start + _SAMPLES_PER_BLOCK].astype(np.float64) / full_scale
        # Unsigned PCM has silence at the midpoint of its range, as in an 8-bit WAV file.
        yield block - 1 if samples.dtype.kind == "u" else block


def _infer_full_scale(samples: np.ndarray) -> float:
    """Return the amplitude of a full-scale signal in `samples`, by the rule of `Audio`."""
    minimum = float(samples.min())
    maximum = float(samples.max())
    if samples.dtype.kind not in "iu":
        # Floats are PCM that was cast without scaling if they are integers beyond -1 to 1.
        is_pcm = max(-minimum, maximum) > 1 and np.array_equal(samples, samples.round())
        if not is_pcm:
            return 1.0
    if samples.itemsize == 1:
        return 2.0**7
    for full_scale in (2.0**15, 2.0**31):
        upper_bound = 2 * full_scale if samples.dtype.kind == "u" else full_scale
        # The bound is inclusive, because scaling a peak of 1 by 2**15 gives 32768.
        if -full_scale <= minimum and maximum <= upper_bound:
            return full_scale
    return 2.0**63


def _open_audio_file(path: PathLike) -> SoundFile:
    with require_extra("speech", "Reading audio"):
        import soundfile
    Path(path).open("rb").close()  # Raises the specific OSError, which libsndfile does not report.
    try:
        return soundfile.SoundFile(path)
    except soundfile.SoundFileError as error:
        raise DataFormatError(
            "the file is empty, corrupt, or in an unsupported audio format. Convert it to WAV, "
            "FLAC, Ogg, MP3, AIFF or uncompressed SPHERE"
        ) from error


def _iter_file_blocks(path: PathLike) -> Iterator[np.ndarray]:
    with _open_audio_file(path) as file:
        from soundfile import SoundFileError

        _check_decoder_log(file.extra_info)
        n_samples = 0
        with translate_errors("invalid audio data", SoundFileError):
            while len(block := file.read(_SAMPLES_PER_BLOCK, always_2d=True)):
                n_samples += len(block)
                yield block
        min_samples = _read_min_sample_count(path, file)
        if n_samples < min_samples:
            raise DataFormatError(
                f"the file is truncated: it has {n_samples} samples; expected {min_samples} or more"
            )


def _check_decoder_log(log: str) -> None:
    """Raise `DataFormatError` if libsndfile's `log` reports a truncated file."""
    if _OGG_TRUNCATION_MESSAGE in log:
        raise DataFormatError("the file is truncated: its last Ogg page does not end the stream")
    for declared_size, actual_size in _DATA_SIZE_MISMATCH.findall(log):
        if int(actual_size) + _DATA_SIZE_TOLERANCE < int(declared_size) < _MIN_PLACEHOLDER_SIZE:
            raise DataFormatError(
                f"the file is truncated: it has {actual_size} of {declared_size} data bytes"
            )


def _read_min_sample_count(path: PathLike, file: SoundFile) -> int:
    """Return the minimum sample count that a SPHERE or MP3 header implies, or else 0."""
    if file.format not in ("NIST", "MP3"):
        return 0
    with Path(path).open("rb") as stream:
        header = stream.read(_HEADER_BYTES)
    if file.format == "MP3":
        # Without a Xing or Info header, the decoder only estimates the count.
        has_count = b"Xing" in header or b"Info\0" in header
        return file.frames - _MAX_MP3_PADDING if has_count else 0
    match = _SPHERE_SAMPLE_COUNT.search(header)
    return int(match[1]) if match else 0
