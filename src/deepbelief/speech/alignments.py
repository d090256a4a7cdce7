"""Time-aligned label files, and the frame labels that they define."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deepbelief.exceptions import DataFormatError
from deepbelief.io.file_access import translate_errors, wrap_read_errors
from deepbelief.speech.audio import FrameTiming
from deepbelief.utils.atomic_write import PathLike

LABEL_SUFFIXES = (".lab", ".phn")
_HTK_TICK_SECONDS = 1e-7
_MAX_OVERRUN_SECONDS = 0.5
# A tab, Festival's field separator, or an aligner's score such as -3.2 terminates a label.
_LABEL_TERMINATOR = re.compile(r"\t| +;| +-\d+\.\d+(?= |$)")


class Segments(NamedTuple):
    """Labeled time intervals. Each field has shape (n_segments,), and times are in seconds."""

    starts: np.ndarray
    ends: np.ndarray
    labels: np.ndarray

    def label_frames(self, n_frames: int, timing: FrameTiming) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the frames whose centers lie in a segment, and their labels."""
        centers = timing.length_seconds / 2 + timing.shift_seconds * np.arange(n_frames)
        segment_indices = np.minimum(self.ends.searchsorted(centers, "right"), len(self.ends) - 1)
        is_covered = (self.starts[segment_indices] <= centers) & (
            centers < self.ends[segment_indices]
        )
        if self.ends[-1] > centers[-1] + _MAX_OVERRUN_SECONDS or not is_covered.any():
            raise DataFormatError(
                f"the labels span {self.starts[0]:g} to {self.ends[-1]:g} s, but the duration of "
                f"the utterance is {centers[-1]:.2f} s"
            )
        return np.flatnonzero(is_covered), self.labels[segment_indices[is_covered]]


def read_segments(path: PathLike, sample_rate: int) -> Segments:
    """Read lines of "START END LABEL", or Festival's "END COLOR LABEL" after a "#" line.

    Times are in seconds, unless all of them are integers in "START END LABEL" lines. Those count
    samples at `sample_rate` in a .phn file (TIMIT), and units of 100 ns in other files (HTK).
    A label can contain spaces, except in HTK's space-separated lines, which have optional fields.
    """
    with wrap_read_errors(str(path)):
        with translate_errors("the file is not valid UTF-8 text", UnicodeDecodeError):
            text = Path(path).read_text("utf-8-sig")
        lines = [line.strip() for line in text.splitlines()]
        is_festival = "#" in lines
        n_header_lines = lines.index("#") + 1 if is_festival else 0
        # Audacity writes the frequency range of a label on a line that starts with a backslash.
        records = {
            line_number: line.split(maxsplit=2)
            for line_number, line in enumerate(lines, start=1)
            if line and line_number > n_header_lines and not line.startswith("\\")
        }
        if not records:
            raise DataFormatError("the file contains no labels")

        times = np.array([_parse_times(*record) for record in records.items()])
        labels = [_LABEL_TERMINATOR.split(fields[2])[0].strip() for fields in records.values()]
        if is_festival:
            ends = times[:, 0]
            starts = np.append(0, ends[:-1])
        else:
            if all(fields[0].isdecimal() and fields[1].isdecimal() for fields in records.values()):
                is_timit = Path(path).suffix.lower() == ".phn"
                times *= 1 / sample_rate if is_timit else _HTK_TICK_SECONDS
                if "\t" not in text:
                    labels = [label.split()[0] for label in labels]
            starts, ends = times.T

        is_valid = (starts <= ends) & (np.diff(ends, prepend=0) >= 0) & np.isfinite(ends)
        if not is_valid.all():
            line_number = list(records)[is_valid.argmin()]
            raise DataFormatError(f"the times on line {line_number} decrease or are not finite")
        return Segments(starts, ends, np.array(labels))


def _parse_times(line_number: int, fields: list[str]) -> list[float]:
    message = f"line {line_number} must contain two numbers and a label"
    if len(fields) < 3:
        raise DataFormatError(message)
    with translate_errors(message, ValueError):
        return [float(field.replace(",", ".")) for field in fields[:2]]
