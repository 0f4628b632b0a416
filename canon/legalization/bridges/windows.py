"""Convolution, pooling and reductions in the forms that small runtimes have."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import is_float
from canon.ir.graph import Node, Value
from canon.legalization.bridging import bridging
from canon.legalization.target import BaseTarget
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.base import Primitive
from canon.primitives.conv import Convolution, ConvTranspose
from canon.primitives.norm import InstanceNorm
from canon.primitives.pool import AveragePool, MaxPool, Pool
from canon.primitives.reduce import Reduce
from canon.primitives.resize import Resize
from canon.primitives.windows import pad_widths


@bridging(Convolution, Pool)
def one_axis_as_two(b: Builder, node: Node[Convolution | Pool]) -> Replacement:
    """A convolution or pooling along a line -> the same on an image of one row."""
    return _on_one_row(b, on_two_axes(node.op), node.inputs)


def on_two_axes(op: Convolution | Pool) -> Primitive:
    neutral = {"kernel": 1, "strides": 1, "dilations": 1, "output_padding": 0}
    lifted = {name: (neutral[name], *value) for name, value in op if name in neutral}
    return op.model_copy(update={"pads": (0, op.pads[0], 0, op.pads[1]), **lifted})


@bridging(InstanceNorm)
def instance_norm_on_an_image(b: Builder, node: Node[InstanceNorm]) -> Replacement:
    return _on_one_row(b, node.op, node.inputs)


@bridging(Resize)
def resize_on_an_image(b: Builder, node: Node[Resize]) -> Replacement:
    op, (x, *size) = node.op, node.inputs
    taller = [b.size_tensor([1, *b.integers(width)]) for width in size]
    return _on_one_row(b, op, [x, *taller], scales=op.scales and (1.0, *op.scales))


def _on_one_row(b: Builder, op: Primitive, inputs: Sequence[Value], **attributes: Any) -> Replacement:
    if inputs[0].rank != 3:
        return NO_MATCH
    images = [b.unsqueeze(x, [2]) if x.rank == 3 else x for x in inputs]
    return b.squeeze(b.create_base_op(op, images, **attributes), [2])


@bridging(AveragePool)
def padding_first(b: Builder, node: Node[AveragePool]) -> Replacement:
    """An average that counts the padding -> pad with zeros, then average."""
    op, (x,) = node.op, node.inputs
    if not op.include_pads:
        return NO_MATCH
    padded = b.pad(x, pad_widths(op.windows(x.shape)))
    return b.create_base_op(AveragePool, [padded], kernel=op.kernel, strides=op.strides, pads=(0,) * len(op.pads))


@bridging(Reduce)
def reduce_by_mean_or_pooling(b: Builder, node: Node[Reduce], target: BaseTarget) -> Replacement:
    """A sum -> the mean times the count. The largest pixel -> max pooling with one window."""
    op, (x,) = node.op, node.inputs
    extent = tuple(size for axis in op.axes if isinstance(size := x.shape[axis], int))
    if not is_float(x.dtype) or len(extent) < len(op.axes):
        return NO_MATCH
    if op.how == "sum" and x.dtype.itemsize >= 4 and target.has("ReduceMean"):
        return b.reduce("mean", x, op.axes, op.keepdims) * sizes.product(extent)
    if op.how == "max" and x.rank == 4 and op.axes == (2, 3):
        pooled = b.create_base_op(MaxPool, [x], kernel=extent, strides=(1, 1), pads=(0,) * 4)
        return b.reshape(pooled, node.output.shape)
    return NO_MATCH


@bridging(ConvTranspose)
def crop_after_transposing(b: Builder, node: Node[ConvTranspose]) -> Replacement:
    """Uneven pads, or an output padding that only gives some back -> no pads, and then a slice."""
    op = node.op
    rank = len(op.strides)
    befores = op.pads[:rank]
    afters = [pad - extra for pad, extra in zip(op.pads[rank:], op.output_padding, strict=True)]
    if min(afters) < 0 or not (pads_unevenly(op) or any(op.output_padding)):
        return NO_MATCH
    whole = b.create_base_op(op, node.inputs, pads=(0,) * (2 * rank), output_padding=(0,) * rank)
    cuts = [slice(before, -after or None) for before, after in zip(befores, afters, strict=True)]
    return b.slice(whole, dict(enumerate(cuts, 2)))


def pads_unevenly(op: Convolution | Pool) -> bool:
    rank = len(op.strides)
    return op.pads[:rank] != op.pads[rank:]
