"""Recovery from failures of Numba's disk cache, and from signals during compilation."""

import glob
import pickle
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher

from deepbelief.utils.errors import warn_user
from deepbelief.utils.signals import defer_signal_handlers

_KERNEL_MODULE_PREFIX = "deepbelief.engine.cpu."
_CACHE_ERRORS = (OSError, EOFError, pickle.UnpicklingError)


class _RecoveringCache(FunctionCache):
    """A cache that treats an unreadable entry as a miss, and a failed write as a warning."""

    def load_overload(self, sig: object, target_context: object) -> object:
        try:
            return super().load_overload(sig, target_context)
        except _CACHE_ERRORS:
            _warn_once(
                f"The kernel cache in {self.cache_path} has unreadable files. Recompiling the "
                "affected kernels."
            )
            self._delete_files()
            return None

    def save_overload(self, sig: object, data: object) -> None:
        try:
            super().save_overload(sig, data)
        except _CACHE_ERRORS:
            _warn_once(
                f"Cannot write the kernel cache in {self.cache_path}, so each run compiles the "
                "kernels. Free disk space, or set NUMBA_CACHE_DIR to another directory."
            )

    def _delete_files(self) -> None:
        """Delete the index and the data files of this kernel."""
        for path in Path(self.cache_path).glob(f"{glob.escape(self._impl.filename_base)}.*"):
            with suppress(OSError):  # `save_overload` reports a directory that is not writable.
                path.unlink()


def protect_kernel(kernel: Dispatcher) -> None:
    """Make `kernel` recover from cache failures, and defer signals while it compiles.

    LLVM calls Python through ctypes, which discards the exception of a signal handler.
    """
    if type(kernel._cache) is FunctionCache:  # type: ignore[attr-defined]
        kernel._cache = _RecoveringCache(kernel.py_func)  # type: ignore[attr-defined]
    kernel.compile = defer_signal_handlers()(kernel.compile)  # type: ignore[method-assign]


def protect_cpu_kernels() -> None:
    """Apply `protect_kernel` to the kernels of the imported modules of the CPU engine."""
    kernels = {
        value
        for name, module in list(sys.modules.items())
        if name.startswith(_KERNEL_MODULE_PREFIX)
        for value in vars(module).values()
        if isinstance(value, Dispatcher) and not value.targetoptions.get("forceinline")
    }
    for kernel in kernels:
        protect_kernel(kernel)


@cache
def _warn_once(message: str) -> None:
    warn_user(message)
