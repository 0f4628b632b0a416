"""Which of a tensor's axes become the one to four axes of a blob."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

from canon.errors import NoLowering
from canon.formats.ncnn.net import MAX_RANK
from canon.ir import sizes
from canon.ir.types import Shape


class Frame(NamedTuple):
    # For each axis of the blob, the neighbouring axes of the tensor that it stands for.
    groups: Sequence[Sequence[int]]

    @classmethod
    def by_roles(cls, shape: Shape, roles: Sequence[object]) -> Frame:
        """Stay as near to the tensor without its batch as can be. Only neighbours of one role may be merged.

        An axis without a role is one that the op does not work along. It may be left out if its size is 1.
        """
        spare = [axis for axis, size in enumerate(shape) if size == 1 and roles[axis] is None]
        for left_out in ([0] if 0 in spare else [], spare):
            kept = [axis for axis in range(len(shape)) if axis not in left_out]
            if len(kept) <= MAX_RANK:
                return cls([[axis] for axis in kept] or [[]])
        groups = [list(run) for _, run in itertools.groupby(kept, roles.__getitem__)]
        if len(groups) > MAX_RANK:
            raise NoLowering(f"it needs {len(groups)} axes, and a blob has at most {MAX_RANK}")
        return cls(groups)

    @classmethod
    def along(cls, shape: Shape, axes: Collection[int] = ()) -> Frame:
        """Give a frame in which each of these axes stands alone."""
        return cls.by_roles(shape, [axis if axis in axes else None for axis in range(len(shape))])

    def shape(self, shape: Shape) -> Shape:
        return tuple(sizes.product(shape[axis] for axis in group) for group in self.groups)

    def axis(self, axis: int) -> int:
        return next(position for position, group in enumerate(self.groups) if axis in group)


def around(shape: Shape, axis: int) -> Shape:
    """Merge all the axes before this one, and all those after it."""
    return sizes.product(shape[:axis]), shape[axis], sizes.product(shape[axis + 1 :])


def resized(shape: Shape, axis: int, size: sizes.Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
