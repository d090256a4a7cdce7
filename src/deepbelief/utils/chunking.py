"""Processing rows in blocks, to bound the size of temporary arrays."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_DEFAULT_BLOCK_CELLS = 1 << 20
_MIN_BLOCK_ROWS = 12

RowFunction = Callable[[Any], np.ndarray]
"""Maps a slice or an index array to the selected rows. A caller may use only one of these types."""


def iter_blocks(
    n_rows: int, n_columns: int, max_cells: int = _DEFAULT_BLOCK_CELLS
) -> Iterator[slice]:
    """Split `n_rows` rows into consecutive slices of about `max_cells // n_columns` rows."""
    block_size = max(max_cells // max(n_columns, 1), _MIN_BLOCK_ROWS)
    for start in range(0, n_rows, block_size):
        yield slice(start, min(start + block_size, n_rows))


def collect_blocks(compute_rows: RowFunction, n_rows: int, n_columns: int) -> np.ndarray:
    """Concatenate `compute_rows(block)` over `iter_blocks(n_rows, n_columns)`."""
    output = np.empty(0)
    for block in iter_blocks(n_rows, n_columns):
        block_output = compute_rows(block)
        if len(block_output) == n_rows:
            return block_output
        if block.start == 0:
            output = np.empty((n_rows, *block_output.shape[1:]), block_output.dtype)
        output[block] = block_output
    return output
