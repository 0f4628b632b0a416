"""What onnxruntime's kernels and its optimizer lack or get wrong."""

from __future__ import annotations

from canon.builder import Builder
from canon.formats.onnx.writer import Name, OnnxWriter
from canon.ir.dtypes import BOOL, FLOAT64, INT32, is_float, is_integer
from canon.ir.graph import Node, Value
from canon.legalization.bridges.products import vectors_as_matrices
from canon.legalization.bridges.widening import in_float32
from canon.legalization.rules import Rules
from canon.legalization.target import BaseTarget
from canon.patterns.matching import made_by
from canon.primitives.activation import Gelu, twice_gelu_gate
from canon.primitives.elementwise import Div, Relu, Sigmoid
from canon.primitives.fence import Fence
from canon.primitives.fourier import Dft
from canon.primitives.indexing import ScatterElements, ScatterND
from canon.primitives.linalg import MatMul
from canon.primitives.norm import LocalResponseNorm
from canon.primitives.pool import AveragePool, MaxPool, Pool
from canon.primitives.recurrent import Recurrent
from canon.primitives.reduce import Reduce
from canon.primitives.resize import Resize
from canon.primitives.shape import Expand

RULES = Rules()
# Up to this length, its product with the transform's matrix is several times as fast as its DFT.
_SHORT_SIGNAL = 512


@RULES.rule(Gelu, "onnxruntime merges the x * 0.5 of Gelu's formula with any other, and fuses it away", seen_on="1.32")
def tanh_gelu(node: Node[Gelu], target: BaseTarget) -> bool:
    has_kernel = target.opset >= 20 and target.has("Gelu") and node.output.dtype != FLOAT64
    return node.op.approximate and not has_kernel


@tanh_gelu.cure
def with_its_own_half(b: Builder, node: Node[Gelu]) -> Value:
    (x,) = node.inputs
    # The kernel that it fuses the formula into fails on a scalar.
    vector = x if x.rank else b.unsqueeze(x, [0])
    result = vector * b.create_const([0.5], x.dtype) * twice_gelu_gate(b, vector)
    return result if x.rank else b.squeeze(result, [0])


@RULES.rule(Sigmoid, "onnxruntime fuses x * Sigmoid(x) into an op that lacks float64", seen_on="1.23")
def double_sigmoid(node: Node[Sigmoid]) -> bool:
    return node.output.dtype == FLOAT64


@RULES.rule(Relu, "onnxruntime cannot load a Relu on float64 or integers that a Clip follows", seen_on="1.32")
def relu_before_clip(node: Node[Relu]) -> bool:
    return node.output.dtype == FLOAT64 or is_integer(node.output.dtype)


@RULES.rule(ScatterND, "onnxruntime's ScatterND loses updates that several threads combine", seen_on="1.32")
def combining_scatter(node: Node[ScatterND]) -> bool:
    return node.op.reduction != "none"


@RULES.rule(Dft, "onnxruntime's DFT is slower than a MatMul at short lengths")
def short_transform(node: Node[Dft]) -> bool:
    length = node.inputs[0].constant
    return length is not None and int(length) <= _SHORT_SIGNAL


@RULES.rule(LocalResponseNorm, "onnxruntime's LRN takes only images, odd sizes, and positive alpha and beta")
def unusual_lrn(node: Node[LocalResponseNorm]) -> bool:
    return node.output.rank != 4 or node.op.size % 2 == 0 or min(node.op.alpha, node.op.beta) <= 0


@RULES.rule(AveragePool, "onnxruntime's AveragePool mixes up the axes of pads that count", seen_on="1.23")
def counted_pads(node: Node[AveragePool], target: BaseTarget) -> bool:
    return node.op.include_pads and target.opset >= 19 and (node.op.same or len(set(node.op.pads)) > 1)


@RULES.rule(Recurrent, "onnxruntime's LSTM, GRU and RNN do not support float64")
def double_recurrent(node: Node[Recurrent]) -> bool:
    return node.inputs[0].dtype == FLOAT64


@RULES.rule(Reduce, "onnxruntime's integer ReduceSum and ReduceProd round to 53 bits", seen_on="1.32")
def huge_sum(node: Node[Reduce]) -> bool:
    return node.op.huge


@RULES.rule(Reduce, "onnxruntime's ReduceMean gives 0 for an empty tensor", seen_on="1.32")
def empty_mean(node: Node[Reduce]) -> bool:
    return node.op.may_average_nothing(node.inputs[0].shape)


@RULES.rule(Resize, "onnxruntime's Resize is linear over three axes at most, and cubic over two")
def resize_of_many_axes(node: Node[Resize]) -> bool:
    axes = node.output.rank - 2
    return (node.op.mode == "linear" and axes > 3) or (node.op.mode == "cubic" and axes != 2)


@RULES.rule(Div, "onnxruntime rewrites (1 / y) * z as z / y, for integers too", seen_on="1.32")
def integer_reciprocal(node: Node[Div]) -> bool:
    dividend = node.inputs[0].constant if is_integer(node.output.dtype) else None
    return dividend is not None and dividend.size == 1 and dividend.item() == 1


@integer_reciprocal.cure
def one_or_nothing(b: Builder, node: Node[Div]) -> Value:
    one, y = node.inputs
    return b.where(b.equal(b.abs(y), one), y, 0)


@RULES.rule(
    ScatterElements,
    "onnxruntime's ScatterElements fails to combine float16 or bool",
    seen_on="1.32",
    cures=[in_float32],
)
def narrow_scatter(node: Node[ScatterElements]) -> bool:
    dtype = node.output.dtype
    return node.op.reduction != "none" and (dtype == BOOL or (is_float(dtype) and dtype.itemsize < 4))


@RULES.rule(Reduce, "onnxruntime fails to reduce an empty bool tensor", seen_on="1.32", cures=[in_float32])
def empty_bools(node: Node[Reduce]) -> bool:
    return node.output.dtype == BOOL


@RULES.rule(Expand, "onnxruntime drops an Expand from a size of 1 to 0", seen_on="1.32")
def emptying_expand(node: Node[Expand]) -> bool:
    return bool(_emptied_axes(node))


@emptying_expand.cure
def cut_to_nothing(b: Builder, node: Node[Expand]) -> Value:
    x, shape = node.inputs
    return b.create_base_op(node.op, [b.slice(x, dict.fromkeys(_emptied_axes(node), slice(0))), shape])


def _emptied_axes(node: Node[Expand]) -> list[int]:
    x = node.inputs[0]
    return [axis for axis in range(-x.rank, 0) if node.output.shape[axis] == 0 != x.shape[axis]]


@RULES.rule(
    MatMul,
    "onnxruntime folds a Transpose wrongly into MatMul with a vector",
    seen_on="1.32",
    cures=[vectors_as_matrices],
)
def product_with_a_vector(node: Node[MatMul]) -> bool:
    x, y = node.inputs
    return (x.rank == 1) != (y.rank == 1)


@RULES.rule(MatMul, "onnxruntime folds a Transpose into MatMul, and then lacks float64", seen_on="1.23")
def double_product(node: Node[MatMul], target: BaseTarget) -> bool:
    return node.output.dtype == FLOAT64 and any(map(_may_be_transposed, node.inputs)) and target.has("Sum")


@double_product.cure
def behind_fences(b: Builder, node: Node[MatMul]) -> Value:
    """A Reshape would be seen through."""
    return b.matmul(*(b.create_base_op(Fence, [x]) if _may_be_transposed(x) else x for x in node.inputs))


def _may_be_transposed(x: Value) -> bool:
    return x.rank > 1 and not x.is_constant and not made_by(x, Fence)


@RULES.spelling(Dft, "onnxruntime's DFT loses digits unless the length is a power of two", seen_on="1.32")
def odd_transform(op: Dft, out: OnnxWriter, length: Name, *parts: Name) -> tuple[Name, ...]:
    """Its error grows with the length: in float32, to 1e-3 at 16,000. In the graph, a profile would refuse float64."""
    if length.constant is not None and int(length.constant).bit_count() == 1:
        return op.to_onnx(out, length, *parts)
    spectrum = op.to_onnx(out, length, *(out.cast(part, FLOAT64) for part in parts))
    return tuple(out.cast(part, parts[0].dtype) for part in spectrum)


@RULES.spelling((AveragePool, MaxPool), "onnxruntime folds a Pad into pooling, and changes the result", seen_on="1.23")
def pad_before_pooling(op: Pool, out: OnnxWriter, x: Name) -> Name:
    attributes = op.onnx_attributes()
    if not any(op.pads):
        attributes["auto_pad"] = attributes["auto_pad"] or "VALID"
    elif x.source == "Pad":
        x = out.node(op.kind, x, kernel_shape=(1,) * len(op.kernel), auto_pad="VALID")
    return out.node(op.kind, x, **attributes)


@RULES.spelling(Recurrent, "onnxruntime's LSTM, GRU and RNN lose the state of an empty sequence", seen_on="1.32")
def empty_sequence(op: Recurrent, out: OnnxWriter, x: Name, w: Name, r: Name, bias: Name, *rest: Name) -> list[Name]:
    y, *finals = op.to_onnx(out, x, w, r, bias, *rest)
    lengths, initial = op.lengths_and_states(rest)
    if lengths is not None and (initial or op.cell in ("tanh", "relu")):
        initial = initial or [out.const(0, x.dtype)]
        empty = out.node("Unsqueeze", out.node("Equal", lengths, out.const(0, INT32)), axes=[1])
        finals = [out.node("Where", empty, *pair) for pair in zip(initial, finals, strict=True)]
    return [y, *finals]


@RULES.spelling(Resize, "onnxruntime moves a Transpose past a cubic Resize, which then cannot shrink", seen_on="1.32")
def shrinking_cubic(op: Resize, out: OnnxWriter, x: Name, target: Name | None = None) -> Name:
    attributes, scales = op.onnx_attributes(out, x), op.onnx_scales(out, x)
    image = x
    if op.mode == "cubic" and (scales is None or min(scales) < 1):
        image = out.node("AveragePool", x, kernel_shape=(1, 1))
    return out.node("Resize", image, *op.onnx_settings(out, x, target), **attributes)
