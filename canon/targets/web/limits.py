"""Where the WebGPU provider goes wrong, as far as a profile cannot say it. It leaves int64 and float64 to wasm."""

from __future__ import annotations

from canon.ir import sizes
from canon.ir.dtypes import FLOAT16, FLOAT64, INT64, is_integer
from canon.ir.graph import Node, Value
from canon.ir.sizes import Size
from canon.legalization.limits import Limits, scales_exactly
from canon.primitives.base import Primitive
from canon.primitives.conv import ConvTranspose
from canon.primitives.elementwise import Cast, Pow, Where
from canon.primitives.indexing import Gather
from canon.primitives.reduce import Reduce
from canon.primitives.resize import Resize
from canon.primitives.shape import Reshape, ShapeOf, Squeeze, Unsqueeze
from canon.primitives.slicing import FAR, Pad, Slice, Split

LIMITS = Limits()
# With more results than this, reduce.ts may take a shader that has the sizes of its first run written in.
_FEW_RESULTS = 1024
# An adapter need allow a shader only eight buffers.
_MOST_PIECES = 7


def is_on_gpu(x: Value) -> bool:
    return x.dtype not in (INT64, FLOAT64)


def may_be_empty(size: Size) -> bool:
    """Tell whether a size may be 0 though no input of the model is empty."""
    return size == 0 or (not sizes.at_most(1, size) and not all(symbol.name for symbol in sizes.symbols(size)))


def runs_forwards(start: Size | None, end: Size | None, step: Size | None) -> bool:
    """Tell whether a slice is sure to step forwards, and to end no sooner than it starts."""
    if step is None or not sizes.at_most(1, step):
        return False
    if start == 0 or (isinstance(end, int) and end >= FAR):
        return True
    if start is None or end is None:
        return False
    return sizes.at_most(start, end) and (sizes.is_count(start) or sizes.at_most(end, -1))


def may_keep_its_sizes(op: Reduce, x: Value) -> bool:
    """To guess the number of results, reduce.ts looks at as many leading axes as there are to reduce."""
    return is_on_gpu(x) and set(x.shape[: len(op.axes)]) != {1} and not sizes.at_most(x.type.numel, _FEW_RESULTS)


def is_one_piece_too_many(node: Node) -> bool:
    x = node.inputs[0]
    return is_on_gpu(x) and _is_piece(node) and sum(map(_is_piece, x.users)) > _MOST_PIECES


def _is_piece(node: Node) -> bool:
    if not isinstance(node.op, Slice | Gather) or not all(x.is_constant for x in node.inputs[1:]):
        return False
    return isinstance(node.op, Slice) or node.inputs[1].shape in ((), (1,))


def broadcasts_at_one_rank(node: Node) -> bool:
    return len({x.rank for x in node.inputs}) == 1 and len({x.shape for x in node.inputs}) > 1


@LIMITS.on(Primitive)
def _float16(op: Primitive, node: Node) -> str | None:
    dtypes = {x.dtype for x in (*node.inputs, *node.outputs)}
    has_no_shader = isinstance(op, Reshape | Squeeze | Unsqueeze | ShapeOf) or bool(op.regions)
    if FLOAT16 in dtypes and not has_no_shader and not (isinstance(op, Cast) and FLOAT64 in dtypes):
        return "WebGPU gives zeros for float16 on an adapter without shader-f16"
    return None


@LIMITS.on(Reduce, Pow)
def _integers(op: Primitive, node: Node) -> str | None:
    if is_integer(node.output.dtype) and is_on_gpu(node.output):
        return "WebGPU computes this on integers in float32"
    return None


@LIMITS.on(Reduce)
def _reduce(op: Reduce, node: Node) -> str | None:
    (x,) = node.inputs
    if is_on_gpu(x) and any(may_be_empty(x.shape[axis]) for axis in op.axes):
        return "WebGPU cannot reduce an empty axis"
    return "WebGPU's reductions may keep the sizes of their first run" if may_keep_its_sizes(op, x) else None


@LIMITS.on(ConvTranspose)
def _conv_transpose(op: ConvTranspose, node: Node) -> str | None:
    axes = len(op.strides)
    return "WebGPU's ConvTranspose cuts both sides alike" if op.pads[:axes] != op.pads[axes:] else None


@LIMITS.on(Resize)
def _resize(op: Resize, node: Node) -> str | None:
    is_exact = scales_exactly(op, node.inputs[0], node.output)
    return None if is_exact else "WebGPU's Resize rounds a scaled size to the nearest, and not down"


@LIMITS.on(Pad)
def _pad(op: Pad, node: Node) -> str | None:
    x = node.inputs[0]
    return "WebGPU cannot pad an empty tensor" if is_on_gpu(x) and any(map(may_be_empty, x.shape)) else None


@LIMITS.on(Slice)
def _slice(op: Slice, node: Node) -> str | None:
    x, *bounds = node.inputs
    if not is_on_gpu(x):
        return None
    if len(op.axes) > 1:
        return "WebGPU's Slice needs its axes in order, and the optimizer may permute them"
    if not all(map(runs_forwards, *(bound.type.elements for bound in bounds))):
        return "WebGPU's Slice is right only from a start to a later end"
    return None


@LIMITS.on(Split)
def _split(op: Split, node: Node) -> str | None:
    if not is_on_gpu(node.inputs[0]):
        return None
    if len(node.outputs) > _MOST_PIECES:
        return f"a shader has at most {_MOST_PIECES} results"
    return "WebGPU's Split gives no empty piece" if any(piece.shape[op.axis] == 0 for piece in node.outputs) else None


@LIMITS.on(Slice, Gather)
def _one_of_many_pieces(op: Primitive, node: Node) -> str | None:
    reason = "the optimizer would merge these pieces into a Split, with more results than a shader can have"
    return reason if is_one_piece_too_many(node) else None


@LIMITS.on(Where)
def _where(op: Where, node: Node) -> str | None:
    if is_on_gpu(node.output) and broadcasts_at_one_rank(node):
        return "WebGPU's Where may reuse a shader that does not broadcast"
    return None
