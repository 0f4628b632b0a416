"""A class attribute whose module is slow to import."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")


class _Late:
    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = functools.cache(make)

    def __get__(self, instance: object, owner: type) -> Any:
        return self._make()


def late(make: Callable[[], T]) -> T:
    """Stand for `make()` in a class's body. It is called when the attribute is first read."""
    return cast(T, _Late(make))
