"""Types of the arrays that engine methods accept and return."""

from typing import Any, NamedTuple

type Shape = tuple[int, ...]

type Array = Any
"""A `numpy.ndarray` or a `torch.Tensor`, depending on the engine that created it.

This is an alias of `Any` because no static type applies. PyTorch is optional, so a union cannot
name `Tensor`, and a union would reject `a + b` on two of its values. A protocol would need a cast
at every NumPy call on the result of a NumPy engine. Arrays that are always on the host are
annotated as `numpy.ndarray`.
"""


class ColumnViews(NamedTuple):
    """Views whose concatenation along the last axis is an array in row-major layout."""

    parts: list[Array]


type ArrayTree = Array | ColumnViews | list[ArrayTree] | dict[str, ArrayTree]
"""Nested lists and dicts whose leaves are arrays or `ColumnViews`."""
