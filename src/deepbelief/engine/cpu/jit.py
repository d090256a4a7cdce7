"""Compilation and caching of kernels."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Signature

type JitFunction = Dispatcher[Callable[..., Any]]
"""A function that Numba compiles for the argument types of each call."""

type Intrinsic = tuple[Signature, Callable[..., object]]
"""The result of a Numba intrinsic: its signature and its code generator."""

# Kernels never allocate, so the runtime (`_nrt`) and its atomic reference counts are disabled.
_JIT_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

# Numba invalidates a cached kernel only when the kernel's source file changes. Kernels inline
# functions from other files, so the cache key includes a digest of every file in this directory.
_SOURCE_PATHS = sorted(Path(__file__).parent.glob("*.py"))
_SOURCE_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCE_PATHS))


def jit_kernel(function: Callable[..., object]) -> JitFunction:
    """Compile `function` for calls from Python, and cache it if a cache directory is writable."""
    function.__qualname__ += f"_{_SOURCE_DIGEST:08x}"
    try:
        return njit(cache=True, **_JIT_OPTIONS)(function)
    except RuntimeError:  # Numba's error when no cache directory is writable.
        return njit(**_JIT_OPTIONS)(function)


def jit_inline(function: Callable[..., object]) -> JitFunction:
    """Compile `function` for calls from kernels only, with forced inlining."""
    return njit(forceinline=True, no_cpython_wrapper=True, **_JIT_OPTIONS)(function)
