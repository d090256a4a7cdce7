"""Checks that reject an operation before it exhausts the memory."""

import psutil

from deepbelief.exceptions import InputError
from deepbelief.utils.cgroup_memory import iter_cgroup_available_bytes

MAX_COLUMNS = 5_000_000
_MAX_UNCHECKED_ALLOCATION_BYTES = 1 << 26  # Querying the available memory is slow.
_MAX_UNCHECKED_DECOMPRESSED_BYTES = 1 << 28
_MAX_COMPRESSION_RATIO = 300


def check_available_memory(n_bytes: float, operation: str) -> None:
    """Raise `InputError` naming `operation` if `n_bytes` exceeds the available memory."""
    if n_bytes <= _MAX_UNCHECKED_ALLOCATION_BYTES:
        return
    n_available_bytes = min([psutil.virtual_memory().available, *iter_cgroup_available_bytes()])
    if n_bytes > n_available_bytes:
        raise InputError(
            f"{operation} requires about {n_bytes / 1e9:,.1f} GB of memory, but only "
            f"{n_available_bytes / 1e9:,.1f} GB is available."
        )


def check_column_count(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(f"The data has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}.")


def check_decompressed_size(n_bytes: int, n_compressed_bytes: int) -> None:
    """Raise `InputError` if `n_bytes` indicates a decompression bomb or exceeds free memory."""
    if n_bytes > max(
        _MAX_UNCHECKED_DECOMPRESSED_BYTES, _MAX_COMPRESSION_RATIO * n_compressed_bytes
    ):
        raise InputError(
            f"Decompressed size ({n_bytes:,} bytes) exceeds "
            f"{_MAX_UNCHECKED_DECOMPRESSED_BYTES >> 20} MiB and {_MAX_COMPRESSION_RATIO} times the "
            f"compressed size ({n_compressed_bytes:,} bytes). Decompress the file and pass the "
            "result."
        )
    check_available_memory(n_bytes, "Decompression")
