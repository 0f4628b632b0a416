"""Tensors joined along an axis, or taken apart."""

from __future__ import annotations

import functools

from canon import limits
from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.handlers.paddle.axes import on_axis
from canon.ir import sizes
from canon.ir.dtypes import INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import normalize_axis
from canon.registry import handler, legacy


@handler("pd_op.concat", legacy("concat", axis=("AxisTensor", "axis")))
def concat(b: Builder, x: list[Value], axis: Size = 0) -> Value:
    # Before Paddle 2.5 one element of a shape was a vector, so older programs join such elements.
    parts = [part if part.rank else b.flatten(part) for part in x]
    # Paddle skips an empty part, whatever its other sizes.
    parts = [part for part in parts if 0 not in part.shape] or parts

    def fits(joined: int) -> bool:
        others = [axis for axis in range(parts[0].rank) if axis != joined]
        distinct = [{part.shape[axis] for part in parts} for axis in others]
        return not any(sizes.differ(p, q) for found in distinct for p in found for q in found)

    return on_axis(b, axis, parts[0].rank, lambda axis: [b.concat(parts, axis)], fits)[0]


@handler("pd_op.stack", legacy("stack", outputs=["Y"]))
def stack(b: Builder, x: list[Value], *, axis: int = 0) -> Value:
    if {part.shape for part in x} == {(), (1,)}:  # As in `concat`, these were all vectors when they were saved.
        x = [b.flatten(part) for part in x]
    return b.stack(x, axis)


@handler("pd_op.split", legacy("split", sections=("SectionsTensorList", "sections"), axis=("AxisTensor", "axis")))
def split(b: Builder, x: Value, sections: list[Size] | None = None, axis: Size = 0, *, num: int = 0) -> list[Value]:
    """Cut into `num` equal parts, or else into sections of which one may be -1, for what remains."""
    if num > 0:
        return split_with_num(b, x, axis, num=num)
    if not sections or sections.count(-1) > 1:
        raise InvalidOp(f"{sections} are not sections, of which at most one is -1")
    given = [n if sizes.is_count(n) else sizes.maximum(n, 0) for n in sections]
    # 1 for the section that is -1, and 0 for the others.
    takes_rest = [int(n == -1) if -1 in sections or sizes.is_count(n) else sizes.maximum(-n, 0) for n in sections]

    def cut(axis: int) -> list[Value]:
        rest = x.shape[axis] - sum(given)
        return b.split(x, [size + rest * flag for size, flag in zip(given, takes_rest, strict=True)], axis)

    def fits(axis: int) -> bool:
        rest = x.shape[axis] - sum(given)
        return not (sizes.differ(rest, 0) if all(flag == 0 for flag in takes_rest) else sizes.at_most(rest, -1))

    return on_axis(b, axis, x.rank, cut, fits)


@handler("pd_op.split_with_num")
def split_with_num(b: Builder, x: Value, axis: Size = 0, *, num: int) -> list[Value]:
    limits.check_parts(num, "results")

    def fits(axis: int) -> bool:
        return not sizes.differ(x.shape[axis] % num, 0)

    return on_axis(b, axis, x.rank, lambda axis: b.split(x, [x.shape[axis] // num] * num, axis), fits)


@handler("pd_op.unstack", "pd_op.unbind", legacy("unstack", outputs=["Y"]), legacy("unbind"))
def unstack(b: Builder, x: Value, *, axis: int = 0, num: int = 0) -> list[Value]:
    size = x.shape[normalize_axis(axis, x.rank)]
    count = sizes.agree(size, num, "the size of the axis and `num`") if num > 0 else size
    if not isinstance(count, int):
        raise Unsupported(f"the number of results is the dynamic size {size}", "set a fixed --input-shape")
    limits.check_parts(count, "results")
    return [b.gather(x, b.create_const(i, INT64), axis) for i in range(count)]


def _columns(x: list[Value], start: int, length: int) -> list[Value]:
    return [part[:, start:] if length < 0 else part[:, start : start + length or None] for part in x]


@handler("pd_op.partial_concat", legacy("partial_concat"))
def partial_concat(b: Builder, x: list[Value], *, start_index: int = 0, length: int = -1) -> Value:
    return b.concat(_columns(x, start_index, length), 1)


@handler("pd_op.partial_sum", legacy("partial_sum"))
def partial_sum(b: Builder, x: list[Value], *, start_index: int = 0, length: int = -1) -> Value:
    return functools.reduce(b.add, _columns(x, start_index, length))
