"""Memoization for objects that are copied and pickled."""

from collections.abc import Callable, Hashable
from typing import Any, Self


class Cache:
    """A cache of recomputable values. Deep copies and unpickled instances are empty."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()

    def get_or_compute[T](self, key: Hashable, compute_value: Callable[[], T]) -> T:
        if key not in self._values:
            self._values[key] = compute_value()
        return self._values[key]
