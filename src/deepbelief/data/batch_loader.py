"""Shuffled batches, from rows in memory, computed on demand or on disk.

Rows that are not in memory are fetched one buffer at a time. A buffer from disk consists of
contiguous runs from the entire file, which are then shuffled together.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from deepbelief.data.dataset import Batch, Dataset
from deepbelief.engine import Array, DeviceTable, ProcessGroup
from deepbelief.exceptions import InputError
from deepbelief.utils.chunking import collect_blocks
from deepbelief.utils.matrices import LazyMatrix

_BYTES_PER_BUFFER = 64 << 20
_MAX_ROWS_PER_BUFFER = 1 << 18
# With 512 runs, a buffer's class frequencies deviate by about 2% in a file sorted by class.
_RUNS_PER_BUFFER = 512


def count_batches(n_rows: int, batch_size: int, process_group: ProcessGroup) -> int:
    """Return the batch count per epoch, such that every batch has at least one row per process."""
    if n_rows < process_group.size:
        raise InputError(f"Cannot distribute {n_rows} rows over {process_group.size} workers.")
    return min(-(-n_rows // batch_size), n_rows // process_group.size)


def iter_batches(
    data: Dataset, n_batches: int, seed: int, process_group: ProcessGroup, first_batch: int = 0
) -> Iterator[Batch]:
    """Yield this process's rows of one shuffled epoch, starting at index `first_batch`.

    Batch sizes differ by at most one row, so that no small final batch adds noise.
    """
    rng = np.random.default_rng(seed)
    row_order, n_buffers = _draw_row_order(data, process_group, rng)
    batch_offsets = np.arange(n_batches + 1) * len(row_order) // n_batches
    buffer_ranges = list(pairwise(np.unique(np.arange(n_buffers + 1) * n_batches // n_buffers)))
    if _is_on_disk(data.table):
        for start, stop in buffer_ranges:
            rng.shuffle(row_order[batch_offsets[start] : batch_offsets[stop]])
    buffer_offsets = [
        batch_offsets[max(start, first_batch) : stop + 1]
        for start, stop in buffer_ranges
        if stop > first_batch
    ]
    buffer_rows = [row_order[offsets[0] : offsets[-1]] for offsets in buffer_offsets]
    buffers = _iter_buffers(data.table, buffer_rows)
    weight_normalizer = process_group.size * data.selected_weights.mean()
    for offsets, row_indices in zip(buffer_offsets, buffer_rows, strict=True):
        # No variable references buffer i, so it is freed before buffer i + 2 is read.
        yield from _slice_buffer(
            data, *next(buffers), row_indices, offsets - offsets[0], weight_normalizer
        )


def _is_on_disk(table: DeviceTable) -> bool:
    return isinstance(table.matrix, LazyMatrix) and table.matrix.is_on_disk


def _draw_row_order(
    data: Dataset, process_group: ProcessGroup, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Return this process's row indices in training order, and the number of buffers."""
    table = data.table
    local_slice = process_group.get_local_slice(len(data))
    if not isinstance(table.matrix, LazyMatrix):
        return rng.permutation(data.row_indices)[local_slice], 1
    bytes_per_row = table.shape[1] * table.matrix.dtype.itemsize
    rows_per_buffer = min(max(_BYTES_PER_BUFFER // bytes_per_row, 1), _MAX_ROWS_PER_BUFFER)
    if not table.matrix.is_on_disk:
        row_order = rng.permutation(data.row_indices)[local_slice]
        return row_order, -(-len(row_order) // (rows_per_buffer // 16 + 1))
    run_length = max(rows_per_buffer // _RUNS_PER_BUFFER, 1)
    run_starts = run_length * rng.permutation(-(-len(data) // run_length))
    row_offsets = (run_starts[:, None] + np.arange(run_length)).ravel()
    row_order = data.row_indices[row_offsets[row_offsets < len(data)][local_slice]]
    return row_order, max(-(-len(row_order) // rows_per_buffer), 2)


def _iter_buffers(
    table: DeviceTable, buffer_rows: Sequence[np.ndarray]
) -> Iterator[tuple[DeviceTable, Array]]:
    """Yield, for each array of row indices, a table with those rows and their indices in it."""
    engine = table.engine
    if not isinstance(table.matrix, LazyMatrix):
        yield from ((table, engine.as_indices(row_indices)) for row_indices in buffer_rows)
        return

    def read_buffer(row_indices: np.ndarray) -> tuple[DeviceTable, Array]:
        sorted_indices = np.sort(row_indices)
        matrix = collect_blocks(
            lambda row_slice: table.matrix[sorted_indices[row_slice]],
            len(row_indices),
            table.shape[1],
        )
        indices = engine.as_indices(sorted_indices.searchsorted(row_indices))
        return engine.make_table(matrix, table.affine), indices

    if not table.matrix.is_on_disk:
        yield from map(read_buffer, buffer_rows)
        return
    with ThreadPoolExecutor(1) as executor:  # Prefetches the next buffer during training.
        futures = [executor.submit(read_buffer, buffer_rows[0])]
        for row_indices in buffer_rows[1:]:
            futures[0].result()
            futures.append(executor.submit(read_buffer, row_indices))
            yield futures.pop(0).result()
        yield futures.pop().result()


def _slice_buffer(
    data: Dataset,
    buffer: DeviceTable,
    buffer_indices: Array,
    row_indices: np.ndarray,
    offsets: np.ndarray,
    weight_normalizer: float,
) -> Iterator[Batch]:
    engine = data.table.engine
    batch_sizes = np.diff(offsets)
    weights = engine.asarray(
        data.weights[row_indices] / weight_normalizer / np.repeat(batch_sizes, batch_sizes)
    )
    targets = None
    if data.targets is not None:
        copy_to_device = engine.as_indices if data.has_class_targets else engine.asarray
        targets = copy_to_device(data.targets[row_indices])
    for start, stop in pairwise(offsets.tolist()):
        yield Batch(
            buffer.take(buffer_indices[start:stop]),
            weights[start:stop],
            None if targets is None else targets[start:stop],
            data.table.has_missing,
        )
