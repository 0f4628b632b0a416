"""Ops that combine the elements along some axes: reductions, softmax and norms."""

from __future__ import annotations

import numpy as np

from canon.analysis.axes import AxisGroups, around, resized
from canon.errors import NoLowering
from canon.formats.ncnn.net import MAX_RANK, Blob, Stored
from canon.formats.ncnn.writer import NcnnWriter, lowering
from canon.ir import sizes
from canon.ir.graph import Value
from canon.primitives.norm import BatchNorm, InstanceNorm, LayerNorm
from canon.primitives.pool import GlobalAveragePool
from canon.primitives.reduce import ArgReduce, CumSum, Reduce, Softmax


def _planes(out: NcnnWriter, x: Value) -> Blob:
    """Give an image for each channel of each sample."""
    *rows, width = x.shape[2:] or (1,)
    return out.blob(x, (x.shape[0] * x.shape[1], sizes.product(rows), width))


@lowering(GlobalAveragePool)
def global_pool(op: GlobalAveragePool | Reduce, out: NcnnWriter, x: Value) -> Blob:
    planes, is_mean = _planes(out, x), isinstance(op, GlobalAveragePool) or op.how == "mean"
    return out.layer("Pooling", [planes], planes.shape[:1], {0: int(is_mean), 4: 1})


@lowering(Reduce)
def reduce(op: Reduce, out: NcnnWriter, x: Value) -> Blob:
    if x.rank == 4 and op.axes == (2, 3) and op.how in ("mean", "max"):  # Pooling works on packed channels.
        return global_pool(op, out, x)
    axes = [axis for axis in op.axes if x.shape[axis] != 1]
    if not axes:
        return out.blob(x)
    frame = AxisGroups.by_roles(x.shape, ["reduced" if axis in axes else None for axis in range(x.rank)])
    return out.reduce(op.how, out.blob(x, frame.shape(x.shape)), sorted(set(map(frame.axis, axes))))


@lowering(ArgReduce)
def arg_reduce(op: ArgReduce, out: NcnnWriter, x: Value) -> Blob:
    """The least position among the extremes. Every other position is first put out of the running."""
    (blob, axis), size = out.along(x, op.axis), x.shape[op.axis]
    misses = out.is_nonzero(out.binary("sub", blob, out.reduce(op.how, blob, [axis])))
    positions = out.view(out.ramp(size), resized((1,) * blob.rank, axis, size))
    return out.reduce("min", out.binary("add", out.binary("mul", misses, 2.0**31), positions), [axis])


@lowering(CumSum)
def cumsum(op: CumSum, out: NcnnWriter, x: Value) -> Blob:
    shape = around(x.shape, op.axis)
    blob = out.blob(x, shape)
    if op.reverse:
        blob = out.layer("Flip", [blob], shape, {0: [1]})
    if op.exclusive:
        blob = out.crop(out.layer("Padding", [blob], resized(shape, 1, shape[1] + 1), {0: 1}), 1, 0, shape[1])
    blob = out.layer("CumulativeSum", [blob], shape, {0: 1})
    return out.layer("Flip", [blob], shape, {0: [1]}) if op.reverse else blob


@lowering(Softmax)
def softmax(op: Softmax, out: NcnnWriter, x: Value) -> Blob:
    blob, axis = out.along(x, op.axis)
    if not op.log:
        if blob.rank == MAX_RANK and "Softmax" in out.without_depth:
            blob, axis = out.blob(x, around(x.shape, op.axis)), 1
        return out.layer("Softmax", [blob], blob.shape, {0: axis, 1: 1})
    shifted = out.binary("sub", blob, out.reduce("max", blob, [axis]))
    return out.binary("sub", shifted, out.unary("log", out.reduce("sum", out.unary("exp", shifted), [axis])))


@lowering(LayerNorm)
def layer_norm(op: LayerNorm, out: NcnnWriter, x: Value, scale: Value, bias: Value | None = None) -> Blob:
    factors = out.weight(scale, "a norm's scale")
    offsets = np.zeros(factors.size) if bias is None else out.weight(bias, "a norm's bias")
    rows = out.blob(x, (sizes.product(x.shape[: op.axis]), factors.size))
    return out.layer(
        "LayerNorm", [rows], rows.shape, {0: factors.size, 1: op.epsilon}, [Stored(factors), Stored(offsets)]
    )


@lowering(BatchNorm, InstanceNorm)
def channel_norm(op: BatchNorm | InstanceNorm, out: NcnnWriter, x: Value, *vectors: Value) -> Blob:
    batch = x.shape[0]
    if not isinstance(batch, int) or (batch > 1 and isinstance(op, BatchNorm)):
        raise NoLowering("ncnn's BatchNorm and InstanceNorm need a batch of 1")
    scale, bias, *statistics = (np.tile(out.weight(vector, "a norm's weights"), batch) for vector in vectors)
    planes, stored = _planes(out, x), [Stored(vector) for vector in (scale, *statistics, bias)]
    return out.layer(op.kind, [planes], planes.shape, {0: scale.size, 1: op.epsilon}, stored)
