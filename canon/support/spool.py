"""Sequences whose items are not all in memory at once."""

from __future__ import annotations

import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, overload

Item = TypeVar("Item")


class Lazy(Sequence[Item]):
    """Each item is made from its key, whenever it is asked for. Slices are as lazy as the whole."""

    def __init__(self, keys: Sequence[Any], make: Callable[[Any], Item]) -> None:
        self._keys, self._make = keys, make

    def __len__(self) -> int:
        return len(self._keys)

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> Lazy[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | Lazy[Item]:
        if isinstance(index, slice):
            return Lazy(self._keys[index], self._make)
        return self._make(self._keys[index])

    def __iter__(self) -> Iterator[Item]:
        return map(self._make, self._keys)


def spooled(items: Iterable[Item]) -> Lazy[Item]:
    """Keep the items in a temporary file, which lasts as long as the result."""
    file = tempfile.TemporaryFile(prefix="canon-")  # noqa: SIM115

    def read(offset: int) -> Item:
        file.seek(offset)
        item: Item = pickle.load(file)
        return item

    weakref.finalize(read, file.close)
    offsets = []
    for item in items:
        offsets.append(file.tell())
        pickle.dump(item, file)
    return Lazy(offsets, read)
