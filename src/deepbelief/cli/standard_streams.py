"""Configuration of standard output and standard error, either of which can be closed or full."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout


class _ClosedOutput(io.TextIOBase):
    """Replaces a `sys.stdout` of None, for which `print` discards its output silently."""

    def write(self, text: str) -> int:
        raise OSError("Standard output is closed.")


@contextmanager
def configure_standard_streams() -> Iterator[None]:
    """Encode standard output as UTF-8, and replace the streams that were closed at startup."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    with ExitStack() as stack:
        if sys.stdout is None:
            stack.enter_context(redirect_stdout(_ClosedOutput()))
        if sys.stderr is None:  # `print(file=None)` would write messages to standard output.
            stack.enter_context(redirect_stderr(io.StringIO()))
        yield


def flush_standard_output() -> None:
    """Flush standard output. If that fails, discard its buffer and raise the error.

    The interpreter would otherwise flush again at exit, and print a traceback.
    """
    try:
        sys.stdout.flush()
    except OSError as error:
        with open(os.devnull, "wb") as null_device:  # noqa: PTH123
            os.dup2(null_device.fileno(), sys.stdout.fileno())
        if error.errno == errno.EPIPE:  # The reader, such as `head`, has exited.
            sys.exit(1)
        error.filename = "Standard output"
        raise
