"""The exceptions that the library raises explicitly. Any other exception is a bug.

A message refers to a parameter in backticks, as `name` or `name=value`. The command line replaces
such a reference with the corresponding flag.
"""


class InputError(ValueError):
    """An argument, a hyperparameter or the data is invalid."""


class DataFormatError(InputError):
    """A data file is malformed or ambiguous."""


class ModelFileError(InputError):
    """A file is not a complete deepbelief model that this version can read."""


class CheckpointError(InputError):
    """A checkpoint belongs to a different job."""


class DivergenceError(InputError):
    """A model parameter diverged in training. A lower learning rate prevents this."""


class WorkerError(ConnectionError):
    """Another process of the group has exited or is unreachable."""
