"""Trees of dicts, lists, scalars and arrays: the content of a saved file."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

type Tree = dict[str, Any]

MALFORMED_TREE_ERRORS = (AttributeError, LookupError, TypeError, ValueError)
"""The exceptions that decoding raises if a tree has the wrong keys, types or shapes."""


@contextmanager
def consume_keys(tree: Tree) -> Iterator[Tree]:
    """Yield a copy from which to `pop` every key, so that an absent or unknown key is an error."""
    node = {**tree}
    yield node
    if node:
        raise ValueError(f"unknown keys {sorted(node)}")


def map_optional[T, R](function: Callable[[T], R], value: T | None) -> R | None:
    return None if value is None else function(value)


def rename_keys(tree: Tree, new_keys: Mapping[str, str]) -> Tree:
    """Return `tree` with the keys in `new_keys` renamed. Other keys are kept."""
    return {new_keys.get(key, key): value for key, value in tree.items()}
