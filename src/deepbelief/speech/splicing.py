"""Concatenating each frame with its neighbors, computed on access instead of stored."""

from collections.abc import Iterable

import numpy as np

from deepbelief.data.disk_storage import RowSpool
from deepbelief.utils.matrices import LazyMatrix, slice_to_indices


def splice_frames(utterances: Iterable[np.ndarray], context: int) -> tuple[LazyMatrix, np.ndarray]:
    """Return the spliced frames of all `utterances`, and the utterance boundaries.

    The frames have shape (n_frames, (2 * context + 1) * n_features). Utterance i occupies the rows
    from `boundaries[i]` to `boundaries[i + 1]`. As in Kaldi's splice-feats, an utterance is padded
    by repeating its first and last frames.
    """
    spool = RowSpool()
    lengths = []
    for utterance in utterances:
        spool.append(utterance)
        lengths.append(len(utterance))
    frames = spool.to_matrix()
    boundaries = np.cumsum([0, *lengths])
    offsets = np.arange(-context, context + 1)

    def compute_rows(row_indices: np.ndarray | slice) -> np.ndarray:
        centers = slice_to_indices(row_indices, len(frames))[:, None]
        next_utterances = boundaries.searchsorted(centers, "right")
        first_frames = boundaries[next_utterances - 1]
        last_frames = boundaries[next_utterances] - 1
        indices = np.minimum(np.maximum(centers + offsets, first_frames), last_frames)
        if isinstance(frames, LazyMatrix):  # Read each frame from disk once.
            distinct_indices, inverse = np.unique(indices, return_inverse=True)
            return frames[distinct_indices][inverse].reshape(len(centers), -1)
        return frames.take(indices, axis=0).reshape(len(centers), -1)

    return LazyMatrix.from_source(frames, compute_rows), boundaries
