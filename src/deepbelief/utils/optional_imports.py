"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def require_extra(extra: str, feature: str) -> Iterator[None]:
    """Reraise `ModuleNotFoundError` as an `ImportError` that names `feature` and `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{feature} requires {error.name}. In the deepbelief source directory, run: "
            f'pip install ".[{extra}]"'
        ) from error
