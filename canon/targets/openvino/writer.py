"""ONNX as OpenVINO reads it rightly. tests/targets/faults.py shows the faults."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from canon.formats.onnx.writer import Name, OnnxWriter
from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, is_float
from canon.ir.graph import Node
from canon.ir.types import TensorType
from canon.primitives.base import NoOnnxForm
from canon.primitives.control import If, While
from canon.primitives.detection_nms import NonMaxSuppression
from canon.primitives.detection_roi import MaxRoiPool
from canon.primitives.elementwise import Cast, Mul
from canon.primitives.fourier import Dft
from canon.primitives.indexing import GatherElements
from canon.primitives.linalg import MatMul
from canon.primitives.quantize import Fence
from canon.primitives.shape import Expand, Range, Reshape, Tile
from canon.primitives.slicing import Pad
from canon.primitives.unique import Unique


class OpenVinoWriter(OnnxWriter):
    def write(self, node: Node, operands: Sequence[Name]) -> tuple[Name, ...]:
        """Empty tensors are computed: it reads an empty constant as a scalar, and some kernels die on one."""
        types = [value.type for value in node.outputs]
        if all(0 in (type_.fixed_shape or ()) for type_ in types):
            return tuple(map(self._nothing, types))
        data = 1 if isinstance(node.op, Reshape | Expand | Tile | Pad) else len(operands)
        computed = [self._nothing(x.type) if x.type and _is_empty_constant(x) else x for x in operands[:data]]
        return super().write(node, [*computed, *operands[data:]])

    def _nothing(self, type_: TensorType) -> Name:
        empty = self.node("Expand", self.const(0, type_.dtype), self.const(type_.shape))
        empty.type = type_
        return empty


def _is_empty_constant(x: Name) -> bool:
    return x.weight is not None and not x.weight.size


detour = OpenVinoWriter.form


@detour(While)
def _while(op: While, out: OnnxWriter, condition: Name, *operands: Name) -> tuple[Name, ...]:
    """It may take a carried value's first size for that of every trip, and fold it into the body."""
    varying = [
        (position, axis)
        for position in range(op.carried)
        for axis, size in enumerate(operands[position].shape)
        if isinstance(size, int) and size != op.body.inputs[position].shape[axis]
    ]
    computed = [x for x in (*operands, condition) if x.weight is None and 0 not in x.shape]
    if not varying or not computed:
        return op.to_onnx(out, condition, *operands)
    zero, hidden = _unforeseen_zero(out, computed[0]), list(operands)
    for position, axis in varying:
        size = out.node("Add", out.const(operands[position].shape[axis]), zero)
        hidden[position] = out.node("Gather", hidden[position], _positions(out, size), axis=axis)
    return op.to_onnx(out, condition, *hidden)


@detour(If)
def _if(op: If, out: OnnxWriter, condition: Name, *captured: Name) -> list[Name]:
    """A layer reads garbage from a result of dynamic size, unless that size follows from the result's own data."""

    def settled(x: Name, type_: TensorType) -> Name:
        if type_.fixed_shape is not None:
            return x
        zero = out.node("Reshape", _unforeseen_zero(out, x), out.const([1]))
        shape = [
            out.const([size]) if isinstance(size, int) else out.node("Add", _size(out, x, axis), zero)
            for axis, size in enumerate(type_.shape)
        ]
        return out.node("Reshape", x, out.node("Concat", *shape, axis=0))

    types = out.results
    return list(map(settled, op.to_onnx(out, condition, *captured), types))


def _unforeseen_zero(out: OnnxWriter, x: Name) -> Name:
    """Shape inference works out the bounds of nearly every op's result, but not of Elu's."""
    total = out.node("ReduceSum", out.cast(x, FLOAT32), keepdims=False)
    never = out.cast(out.node("Less", total, total), FLOAT32)
    return out.cast(out.node("Elu", never), INT64)


def _size(out: OnnxWriter, x: Name, axis: int) -> Name:
    return out.node("Gather", out.node("Shape", x), out.const(axis))


def _positions(out: OnnxWriter, count: Name) -> Name:
    return out.node("Range", out.const(0), count, out.const(1))


@detour(Cast)
def _cast(op: Cast, out: OnnxWriter, x: Name) -> Name:
    if op.dtype == BOOL and is_float(x.dtype):  # It takes NaN for false.
        return out.node("Not", out.node("Equal", x, out.const(0, x.dtype)))
    return op.to_onnx(out, x)


@detour(Fence)
def _fence(op: Fence, out: OnnxWriter, x: Name) -> Name:
    """It drops a sum of one term."""
    return out.node("Max", x, x)


@detour(Mul)
def _multiply(op: Mul, out: OnnxWriter, x: Name, y: Name) -> Name:
    """It makes a finite float32 of an infinite float64 constant."""
    if y.dtype == FLOAT64 and y.constant is not None and np.isinf(y.constant).any():
        return out.cast(op.to_onnx(out, out.cast(x, FLOAT32), out.cast(y, FLOAT32)), FLOAT64)
    return op.to_onnx(out, x, y)


@detour(MatMul)
def _matmul(op: MatMul, out: OnnxWriter, x: Name, y: Name) -> Name:
    if y.shape == (1, 1) and len(x.shape) > 1:  # It takes this and a next product for attention, and does not load.
        return out.node("Mul", x, y)
    batch = y.shape[:-2]
    broadcasts = batch and len(x.shape) > 1 and x.shape[:-2] != batch
    if broadcasts and y.weight is not None and out.results[0].fixed_shape is None:  # It has no kernel for that.
        x = out.node("Expand", x, out.const([*batch, 1, 1]))
    return op.to_onnx(out, x, y)


@detour(Range)
def _range(op: Range, out: OnnxWriter, start: Name, stop: Name, step: Name) -> Name:
    """Where the step leads away from the stop, it still counts the distance."""
    counts_up = start.constant == 0 and step.constant is not None and step.constant > 0
    last = stop.type.elements[0] if stop.type else None
    if not (counts_up and last is not None and sizes.is_count(last)):
        falls = out.node("Less", step, out.const(0, step.dtype))
        stop = out.node("Where", falls, out.node("Min", start, stop), out.node("Max", start, stop))
    return op.to_onnx(out, start, stop, step)


@detour(GatherElements)
def _gather_elements(op: GatherElements, out: OnnxWriter, x: Name, index: Name) -> Name:
    """It wants the index to be as large as x on the other axes, and drops a Slice that comes before it."""
    for axis, size in enumerate(x.shape):
        if axis != op.axis and size != index.shape[axis]:
            x = out.node("Gather", x, _positions(out, _size(out, index, axis)), axis=axis)
    if x.source == "Slice":
        x = out.node("Concat", x, x, axis=op.axis)  # Indices from either end still read the same.
    return op.to_onnx(out, x, index)


@detour(Unique)
def _unique(op: Unique, out: OnnxWriter, x: Name) -> tuple[Name, ...]:
    """It does not tell rightly where each slice first occurs, nor how often."""
    out.require(18, "finding where a value first occurs")
    values, _, inverse, counts = Unique().to_onnx(out, x)
    size, count = _size(out, x, 0), out.node("Shape", counts)
    unseen = out.node("Expand", size, count)
    first = out.node("ScatterElements", unseen, inverse, _positions(out, size), reduction="min")
    zeros, ones = out.node("Expand", out.const(0), count), out.node("Expand", out.const(1), out.node("Shape", inverse))
    counts = out.node("ScatterElements", zeros, inverse, ones, reduction="add")
    if op.ascending:
        return values, first, inverse, counts
    first, order = out.nodes("TopK", first, count, count=2, largest=False)
    _, new_places = out.nodes("TopK", order, count, count=2, largest=False)
    values, counts = (out.node("Gather", sorted_, order) for sorted_ in (values, counts))
    return values, first, out.node("Gather", new_places, inverse), counts


@detour(NonMaxSuppression)
def _suppress(op: NonMaxSuppression, out: OnnxWriter, boxes: Name, eligible: Name) -> Name:
    """It drops a box whose overlap only equals the threshold."""
    next_up = max(np.nextafter(np.float32(op.threshold), np.float32(2)), np.finfo(FLOAT32).tiny)
    if not 0 <= op.threshold < 1 or op.decays:
        raise NoOnnxForm("OpenVINO's NonMaxSuppression takes only a fixed threshold below 1")
    return op.model_copy(update={"threshold": float(next_up), "decay": 1.0}).to_onnx(out, boxes, eligible)


@detour(MaxRoiPool)
def _max_roi_pool(op: MaxRoiPool, out: OnnxWriter, x: Name, boxes: Name, images: Name) -> Name:
    """The image must have the dtype of the regions, which is float32."""
    return out.cast(op.to_onnx(out, out.cast(x, FLOAT32), boxes, images), x.dtype)


@detour(Dft)
def _dft(op: Dft, out: OnnxWriter, length: Name, real: Name, imaginary: Name | None = None) -> Sequence[Name]:
    """It misreads a real signal's last axis, so the signal is given as a complex one."""
    if imaginary is None:
        imaginary = out.node("Expand", out.const(0, real.dtype), out.node("Shape", real))
    spectrum = Dft(axis=op.axis).to_onnx(out, length, real, imaginary)
    if not op.onesided:
        return spectrum
    bins = out.node("Add", out.node("Div", length, out.const([2])), out.const([1]))
    return [out.node("Slice", part, out.const([0]), bins, out.const([op.axis])) for part in spectrum]
