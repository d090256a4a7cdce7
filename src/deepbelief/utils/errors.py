"""Attributing warnings and errors to the caller of the public API."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sklearn

from deepbelief.exceptions import InputError

# scikit-learn's decorators and meta-estimators add stack frames between the caller and deepbelief.
_LIBRARY_DIRECTORIES = (str(Path(__file__).parents[1]), str(Path(sklearn.__file__).parent))


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """Emit a warning attributed to the first stack frame outside `_LIBRARY_DIRECTORIES`."""
    warnings.warn(message, category, skip_file_prefixes=_LIBRARY_DIRECTORIES)


@contextmanager
def reraise_as_input_error() -> Iterator[None]:
    """Reraise the `ValueError` of a third-party input validator as `InputError`."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from error
