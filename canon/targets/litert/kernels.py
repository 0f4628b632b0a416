"""What LiteRT's own kernels take, and which operators its XNNPACK delegate runs in their place.

The first table follows tflite/kernels/, and the second tflite/delegates/xnnpack/xnnpack_delegate.cc. A file must suit
the kernels even where XNNPACK takes over: they check each operator first, and an app may switch XNNPACK off.
Where tflite-runtime 2.14 takes less than LiteRT, the limit is its.
"""

from __future__ import annotations

from typing import NamedTuple

from canon.analysis.quantization import quantization_of, quantized_layer
from canon.errors import NoLowering
from canon.formats.litert.format import LiteRtFormat
from canon.formats.litert.program import LAYERS, MOVES, Operator
from canon.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT8, INT16, INT32, INT64, UINT8, DType
from canon.ir.graph import Graph, Node
from canon.primitives.fused import Quantization

DTYPES = (FLOAT32, INT32, INT64, BOOL, INT8, UINT8, INT16, FLOAT16)
HIGHEST_RANK = 8
XNNPACK_RANK = 6


class Kernel(NamedTuple):
    # Of its data. On 8 and 16 bits, LiteRT's arithmetic is for quantized tensors, and does not wrap.
    dtypes: tuple[DType, ...]
    # None if the only limit is XNNPACK's.
    rank: int | None = None
    # The highest rank at which its operands may differ in shape.
    broadcast_rank: int = HIGHEST_RANK


_FLOAT = (FLOAT32,)
_WORDS = (FLOAT32, INT32)
_NUMBERS = (FLOAT32, INT32, INT64)
_MOVABLE = (*_NUMBERS, BOOL, INT8, UINT8)

_KERNELS = {
    "ADD SUB MUL": Kernel(_NUMBERS, 6, 4),
    "DIV": Kernel(_WORDS, 6, 5),
    "FLOOR_DIV": Kernel((INT32,), 6, 4),
    "FLOOR_MOD": Kernel(_NUMBERS, 6, 4),
    "POW PRELU ATAN2": Kernel(_FLOAT, 6, 4),
    "MAXIMUM MINIMUM": Kernel(_NUMBERS, 5),
    "EQUAL": Kernel((*_NUMBERS, BOOL), 6, 4),
    "LESS LESS_EQUAL": Kernel(_NUMBERS, 6, 4),
    "LOGICAL_AND LOGICAL_OR LOGICAL_NOT": Kernel((BOOL,), 6, 4),
    "BITWISE_XOR": Kernel((INT32,), 6, 4),
    "SELECT_V2": Kernel(_MOVABLE, 5),
    "CAST RESHAPE SHAPE IF WHILE": Kernel(DTYPES, HIGHEST_RANK),
    "NEG CUMSUM RANGE TOPK_V2 SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN": Kernel(_NUMBERS),
    "ABS ARG_MAX ARG_MIN": Kernel(_WORDS),
    "UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN": Kernel(_WORDS),
    "SIGN RANDOM_UNIFORM RANDOM_STANDARD_NORMAL": Kernel((INT32,)),
    "BATCH_MATMUL": Kernel(_FLOAT, 5),
    "GATHER GATHER_ND TILE BROADCAST_TO": Kernel(_MOVABLE, HIGHEST_RANK),
    "CONCATENATION TRANSPOSE": Kernel(_MOVABLE),
    "SLICE STRIDED_SLICE": Kernel(_MOVABLE, 5),
    "PAD PADV2 MIRROR_PAD": Kernel(_NUMBERS, 5),
    "DYNAMIC_UPDATE_SLICE": Kernel((*_NUMBERS, BOOL)),
    "WHERE": Kernel((BOOL,)),
    "DEQUANTIZE": Kernel((INT8, UINT8, FLOAT16)),
}
KERNELS = {code: kernel for codes, kernel in _KERNELS.items() for code in codes.split()}
_ON_FLOATS = Kernel(_FLOAT)

_XNNPACK_INT8 = {
    "ADD", "BATCH_MATMUL", "CONCATENATION", "CONV_2D", "DEPTHWISE_CONV_2D", "DEPTH_TO_SPACE", "DEQUANTIZE", "ELU",
    "FULLY_CONNECTED", "LEAKY_RELU", "LOGISTIC", "MAX_POOL_2D", "MEAN", "MUL", "PAD", "QUANTIZE", "REDUCE_MAX",
    "REDUCE_MIN", "RESHAPE", "RESIZE_BILINEAR", "SLICE", "SUB", "SUM", "TANH", "TRANSPOSE", "TRANSPOSE_CONV",
}  # fmt: skip
_XNNPACK_FLOAT = _XNNPACK_INT8 | {
    "ABS", "AVERAGE_POOL_2D", "CEIL", "COS", "DIV", "EXP", "FLOOR", "GELU", "HARD_SWISH", "LOG", "MAXIMUM", "MINIMUM",
    "NEG", "PRELU", "RELU", "RELU6", "RELU_N1_TO_1", "ROUND", "SIN", "SOFTMAX", "SQRT",
}  # fmt: skip
# The operands that XNNPACK needs when the file is loaded.
_STATIC = {
    "CONV_2D": (1, 2), "DEPTHWISE_CONV_2D": (1, 2), "TRANSPOSE_CONV": (0, 1, 3), "PAD": (1,), "PRELU": (1,),
    "RESHAPE": (1,), "RESIZE_BILINEAR": (1,),
}  # fmt: skip
# The only quantization that LiteRT allows the results of these.
_FIXED_RESULTS = {
    "LOGISTIC": (Quantization(INT8, (1 / 256,), (-128,)), Quantization(UINT8, (1 / 256,), (0,))),
    "SOFTMAX": (Quantization(INT8, (1 / 256,), (-128,)), Quantization(UINT8, (1 / 256,), (0,))),
    "TANH": (Quantization(INT8, (1 / 128,), (0,)), Quantization(UINT8, (1 / 128,), (128,))),
}


class WithKernels(LiteRtFormat):
    """The format can hold operators for which LiteRT has no kernel."""

    def probe(self, node: Node, target: object) -> list[Operator]:
        operators = super().probe(node, target)
        for operator in operators:
            kernel, data = kernel_of(operator), operator.data
            on_codes = data.quantization and operator.code not in ("DEQUANTIZE", "SHAPE")
            if not (_has_int8_kernel(operator) if on_codes else data.dtype in kernel.dtypes):
                raise NoLowering(f"LiteRT has no {operator.code} on {data.dtype.name}")
            if kernel.rank and operator.rank > kernel.rank:
                raise NoLowering(f"LiteRT's {operator.code} takes rank {kernel.rank} at most, not {operator.rank}")
        return operators


def kernel_of(operator: Operator) -> Kernel:
    return KERNELS.get(operator.code, _ON_FLOATS)


def _has_int8_kernel(operator: Operator) -> bool:
    """The limits are those of XNNPACK's delegate, and of the kernels that LiteRT prepares before it."""
    code, result = operator.code, operator.output.quantization
    operands = [x.quantization for x in operator.inputs if x.quantization and x.dtype != INT32]
    if result is None or not operands:
        return False
    if any(scaling.dtype != result.dtype for scaling in operands):
        is_same_grid = (
            operands[0].scales == result.scales and abs(operands[0].zero_points[0] - result.zero_points[0]) == 128
        )
        return code == "QUANTIZE" and is_same_grid
    if code in LAYERS and len(operands) == 2:
        weight, x = operands if code == "TRANSPOSE_CONV" else operands[::-1]
        # The older kernels, on uint8, take any zero point but only one scale.
        is_symmetric = not any(weight.zero_points) and weight.axis in (None, LAYERS[code])
        suits = weight.axis is None if weight.dtype == UINT8 else is_symmetric
        ratio = x.scales[0] * max(weight.scales) / result.scales[0]
        return operator.inputs[1].is_static and suits and x.axis is None and ratio < 2**8
    if any(scaling.axis is not None for scaling in operands):
        return False
    if code in MOVES or code in ("AVERAGE_POOL_2D", "RESIZE_BILINEAR"):
        return set(operands) == {result}
    ratios = [scaling.scales[0] / result.scales[0] for scaling in operands]
    match code:
        case "ADD" | "SUB":
            return all(2**-10 <= ratio < 2**8 for ratio in ratios)
        case "MUL":
            return 2**-16 <= ratios[0] * operands[-1].scales[0] < 2**8
        case "BATCH_MATMUL":
            return (
                result.dtype == INT8 and ratios[0] * operands[-1].scales[0] < 2**8 and operands[-1].zero_points == (0,)
            )
        case "HARD_SWISH" | "LEAKY_RELU":
            return 2**-7 <= ratios[0] < 2**7
        case "MEAN":
            return 2**-8 <= ratios[0] < 2**8
        case "QUANTIZE":  # XNNPACK rounds the ratio of two scales to eight bits, so unequal ones go through floats.
            return ratios == [1]
    return result in _FIXED_RESULTS.get(code, ())


def needs_unsigned_kernels(graph: Graph) -> bool:
    """Tell whether a layer has weights with a zero point that only the kernels on uint8 take."""
    for layer in filter(None, map(quantized_layer, graph.throughout())):
        x, weight = layer.x and quantization_of(layer.x), quantization_of(layer.weight)
        if not (x and weight and layer.weight.inputs[0].is_constant):
            continue
        if x.dtype == weight.dtype == UINT8 and weight.axis is None and weight.zero_points != (128,):
            return True
    return False


def runs_on_xnnpack(operator: Operator) -> bool:
    data = operator.data
    if operator.code == "DEQUANTIZE" and data.is_static:
        return True
    if operator.rank > XNNPACK_RANK:
        return False
    if not all(operator.inputs[position].is_static for position in _STATIC.get(operator.code, ())):
        return False
    if operator.code == "CONCATENATION" and len(operator.inputs) > 5:
        return False
    if data.quantization is not None:
        return operator.code in _XNNPACK_INT8
    return data.dtype == FLOAT32 and operator.code in _XNNPACK_FLOAT
