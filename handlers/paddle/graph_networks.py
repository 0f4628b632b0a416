"""Graph networks: messages along edges, and reductions of the rows that share a target."""

from __future__ import annotations

from typing import Literal, TypeAlias

from canon.builder import Builder
from canon.handlers.paddle.scattering import put_slices
from canon.ir import sizes
from canon.ir.dtypes import INT32, INT64, highest, lowest
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.registry import handler, legacy

Aggregation: TypeAlias = Literal["SUM", "MEAN", "MAX", "MIN"]
Message: TypeAlias = Literal["ADD", "MUL"]


def _aggregate(b: Builder, rows: Value, targets: Value, count: Size, how: Aggregation) -> Value:
    """Reduce the rows that go to each of `count` targets. A target that gets none is zero."""
    targets, shape = b.flatten(targets), (count, *rows.shape[1:])
    arrivals = put_slices(b, b.full([count], 0, INT32), targets, b.scalar(1, INT32), 0, "add")
    arrivals = b.unsqueeze(arrivals, range(1, rows.rank))
    if how in ("SUM", "MEAN"):
        total = put_slices(b, b.full(shape, 0, rows.dtype), targets, rows, 0, "add")
        return total if how == "SUM" else total / b.create_cast(b.maximum(arrivals, 1), rows.dtype)
    start = b.full(shape, lowest(rows.dtype) if how == "MAX" else highest(rows.dtype), rows.dtype)
    extremes = b.scatter_nd(start, targets[:, None], rows, "max" if how == "MAX" else "min")
    return b.where(arrivals > 0, extremes, 0)


def _combine(b: Builder, x: Value, y: Value, how: Message) -> Value:
    """Each has a row for each edge. The axes after that one are broadcast."""
    rank = max(x.rank, y.rank)
    x, y = (b.unsqueeze(side, range(1, 1 + rank - side.rank)) for side in (x, y))
    return x + y if how == "ADD" else x * y


def _count_targets(b: Builder, x: Value, out_size: Size) -> Size:
    """An `out_size` that is not positive stands for the number of nodes."""
    if isinstance(out_size, int):
        return out_size if out_size > 0 else x.shape[0]
    return b.integers(b.where(b.less(0, out_size), out_size, x.shape[0]))[0]


@handler(
    "pd_op.send_u_recv",
    legacy("graph_send_recv", out_size=("Out_size", "out_size"), reduce_op=("reduce_op", "pool_type")),
)
def send_u_recv(
    b: Builder, x: Value, src_index: Value, dst_index: Value, out_size: Size = 0, *, reduce_op: Aggregation = "SUM"
) -> Value:
    return _aggregate(b, b.gather(x, b.flatten(src_index)), dst_index, _count_targets(b, x, out_size), reduce_op)


@handler("pd_op.send_ue_recv", legacy("graph_send_ue_recv", out_size=("Out_size", "out_size")))
def send_ue_recv(
    b: Builder,
    x: Value,
    y: Value,
    src_index: Value,
    dst_index: Value,
    out_size: Size = 0,
    *,
    message_op: Message = "ADD",
    reduce_op: Aggregation = "SUM",
) -> Value:
    messages = _combine(b, b.gather(x, b.flatten(src_index)), y, message_op)
    return _aggregate(b, messages, dst_index, _count_targets(b, x, out_size), reduce_op)


@handler("pd_op.send_uv", legacy("graph_send_uv", outputs=["out"]))
def send_uv(
    b: Builder, x: Value, y: Value, src_index: Value, dst_index: Value, *, message_op: Message = "ADD"
) -> Value:
    return _combine(b, b.gather(x, b.flatten(src_index)), b.gather(y, b.flatten(dst_index)), message_op)


@handler("pd_op.segment_pool", legacy("segment_pool"))
def segment_pool(b: Builder, x: Value, segment_ids: Value, *, pooltype: Aggregation = "SUM") -> Value:
    """The ids are sorted, so the last one says how many segments there are."""
    ids = b.create_cast(b.flatten(segment_ids), INT64)
    (last,) = b.integers(b.pad(ids, {0: (1, 0)}, -1)[-1])
    return _aggregate(b, x, ids, sizes.maximum(last + 1, 0), pooltype)
