"""Which of a tensor's axes can be merged, so that an op of any rank runs on a kernel of four axes at most."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from canon.errors import Unsupported
from canon.ir import sizes
from canon.ir.types import Shape

# Every runtime's kernels take this rank.
LOW_RANK = 4


class AxisGroups(NamedTuple):
    # For each axis of the merged tensor, the axes of the tensor that it stands for.
    groups: Sequence[Sequence[int]]

    @classmethod
    def merged(cls, shape: Shape, roles: Sequence[object]) -> AxisGroups:
        """Merge all neighbours of one role.

        An axis without a role is one that the op does not work along. It is left out if its size is 1.
        """
        kept = [axis for axis, size in enumerate(shape) if size != 1 or roles[axis] is not None]
        return cls([list(run) for _, run in itertools.groupby(kept, roles.__getitem__)])

    @classmethod
    def by_roles(cls, shape: Shape, roles: Sequence[object]) -> AxisGroups:
        """Stay as near to the tensor without its batch as a low rank allows, or raise `Unsupported`."""
        spare = [axis for axis, size in enumerate(shape) if size == 1 and roles[axis] is None]
        for left_out in ([0] if 0 in spare else [], spare):
            kept = [axis for axis in range(len(shape)) if axis not in left_out]
            if len(kept) <= LOW_RANK:
                return cls([[axis] for axis in kept] or [[]])
        frame = cls.merged(shape, roles)
        if len(frame.groups) > LOW_RANK:
            raise Unsupported(f"it needs {len(frame.groups)} axes, and a tensor has at most {LOW_RANK}")
        return frame

    @classmethod
    def along(cls, shape: Shape, axes: Collection[int] = ()) -> AxisGroups:
        """Give a frame in which each of these axes stands alone."""
        return cls.by_roles(shape, [axis if axis in axes else None for axis in range(len(shape))])

    def shape(self, shape: Shape) -> Shape:
        return tuple(sizes.product(shape[axis] for axis in group) for group in self.groups)

    def axis(self, axis: int) -> int:
        return next(position for position, group in enumerate(self.groups) if axis in group)


def broadcast_roles(full: Shape, operands: Collection[Shape]) -> list[object]:
    """Axes may be merged where the same operands repeat. A size that may turn out to be 1 is like no other."""

    def role(axis: int, size: sizes.Size) -> object:
        own = [at_rank(shape, len(full))[axis] for shape in operands]
        return [each == 1 for each in own] if all(each in (1, size) for each in own) else axis

    return [None if size == 1 else role(axis, size) for axis, size in enumerate(full)]


def block_swaps(shape: Shape, perm: Sequence[int]) -> Iterator[Shape]:
    """Yield the steps of a transpose, each as a view [done, skipped, block, rest] whose middle two are swapped."""
    wanted = [axis for axis in perm if shape[axis] != 1]
    left = sorted(wanted)
    while left:
        done, to_come = wanted[: -len(left)], wanted[-len(left) :]
        block = neighbour_runs(left, to_come)[0]
        start = left.index(block[0])
        skipped, rest = left[:start], left[start + len(block) :]
        if skipped:
            yield AxisGroups([done, skipped, block, rest]).shape(shape)
        left = skipped + rest


def neighbour_runs(order: Sequence[int], wanted: Sequence[int]) -> list[list[int]]:
    """Cut the wanted order into runs of axes that are neighbours already."""
    runs = itertools.groupby(enumerate(wanted), lambda pair: order.index(pair[1]) - pair[0])
    return [[axis for _, axis in run] for _, run in runs]


def around(shape: Shape, *axes: int) -> Shape:
    """Merge all the axes before these neighbours, the neighbours, and all those after them."""
    start, stop = min(axes), max(axes) + 1
    return sizes.product(shape[:start]), sizes.product(shape[start:stop]), sizes.product(shape[stop:])


def at_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def resized(shape: Shape, axis: int, size: sizes.Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
