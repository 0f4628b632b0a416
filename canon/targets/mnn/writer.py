"""What primitives cannot say: the nodes that MNN gets wrong within any op's ONNX form, and a few attributes."""

from __future__ import annotations

from typing import Any

from canon.files.onnx_proto import ELEMENT_TYPES
from canon.formats.onnx.writer import Name, OnnxWriter
from canon.ir.dtypes import BOOL, FLOAT32, INT32, INT64, DType, highest, is_float, lowest
from canon.ir.types import broadcast_shapes
from canon.primitives.fence import Fence
from canon.primitives.indexing import ScatterElements
from canon.primitives.random import Random
from canon.targets.mnn.rules import RULES


class MnnWriter(OnnxWriter):
    """Other ops' forms compare and select too, so those are mended node by node."""

    def node(self, op_type: str, /, *inputs: Name | None, dtype: DType | None = None, **attributes: Any) -> Name:
        operands = [x for x in inputs if x is not None]
        if op_type in ("Less", "LessOrEqual", "Equal") and is_float(operands[0].dtype):
            return self._compare(op_type, *operands)
        if op_type == "Where":
            return self._select(*operands)
        return super().node(op_type, *inputs, dtype=dtype, **attributes)

    def nodes(self, op_type: str, /, *inputs: Name | None, **settings: Any) -> tuple[Name, ...]:
        if op_type != "Slice":
            inputs = tuple(x and self._in_full(x) for x in inputs)
        return super().nodes(op_type, *inputs, **settings)

    def _in_full(self, x: Name) -> Name:
        """It clamps an int64 constant to 2**30, but not an int32."""
        array = x.constant if x.dtype == INT64 else None
        if array is None or ((array >= -(2**30)) & (array <= 2**30)).all():
            return x
        narrow = self.const(array.clip(lowest(INT32), highest(INT32)), INT32)
        (full,) = self.nodes("Cast", narrow, dtypes=[INT64], to=ELEMENT_TYPES["int64"])
        full.type = x.type
        return full

    def _compare(self, op_type: str, x: Name, y: Name) -> Name:
        """Its Less and Equal compare the bits of floats as integers. So do the others, if both operands broadcast."""
        if _may_broadcast(x, y) and _may_broadcast(y, x):
            x, y = self.node("Expand", x, self.node("Shape", y)), self.node("Expand", y, self.node("Shape", x))
        if op_type == "Less":
            return super().node("Greater", y, x)
        at_most = super().node("LessOrEqual", x, y)
        return self.node("And", at_most, super().node("GreaterOrEqual", x, y)) if op_type == "Equal" else at_most

    def _select(self, condition: Name, x: Name, y: Name) -> Name:
        """It broadcasts y only if it broadcasts x."""
        if _may_broadcast(y, x):
            y = self.node("Expand", y, self.node("Shape", x))
        return super().node("Where", condition, x, y)


def _may_broadcast(x: Name, other: Name) -> bool:
    """Tell whether x has several elements, and fewer than the two together. WrittenOps within one op never do."""
    if x.type is None or other.type is None or x.type.numel == 1:
        return False
    return broadcast_shapes(x.shape, other.shape) != x.shape


@RULES.spelling(Fence, "MNN has no Sum of one term")
def fence_by_choosing(op: Fence, out: OnnxWriter, x: Name) -> Name:
    return out.node("Where", out.const(True, BOOL), x, x)


@RULES.spelling(Random, "MNN's random ops fail at dynamic sizes unless they are told the dtype", seen_on="3.6.1")
def typed_random(op: Random, out: OnnxWriter, shape: Name) -> Name:
    like = out.node("Expand", out.const(0, FLOAT32), shape)
    seed = None if op.seed is None else float(op.seed)
    op_type = f"Random{op.distribution.title()}Like"
    (numbers,) = out.nodes(op_type, like, dtypes=[FLOAT32], dtype=ELEMENT_TYPES["float32"], seed=seed)
    return out.cast(numbers, op.dtype)


@RULES.spelling(ScatterElements, "MNN's ScatterElements ignores its reduction if it has an axis", seen_on="3.6.1")
def default_axis(op: ScatterElements, out: OnnxWriter, *operands: Name) -> Name:
    if op.reduction == "none":
        return op.to_onnx(out, *operands)
    out.require(18 if op.reduction in ("max", "min") else 16, f"scattering with {op.reduction}")
    swap = list(range(len(operands[0].shape)))
    swap[0], swap[op.axis] = op.axis, 0

    def swapped(x: Name) -> Name:
        return out.node("Transpose", x, perm=swap) if op.axis else x

    return swapped(out.node("ScatterElements", *map(swapped, operands), reduction=op.reduction))
