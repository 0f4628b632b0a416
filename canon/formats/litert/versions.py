"""The lowest version of each operator that suffices, by the rules of TensorFlow's op_version.cc.

A runtime does not load a file with a version above its own, and a delegate leaves such an operator to the CPU.
"""

from __future__ import annotations

from collections.abc import Callable

from canon.formats.litert.program import Operator
from canon.ir.dtypes import BOOL, FLOAT16, INT8, INT32, INT64, DType

Condition = Callable[[Operator], object]


def _on(dtype: DType) -> Condition:
    return lambda operator: operator.inputs[0].dtype == dtype


def _from_or_to(dtype: DType) -> Condition:
    return lambda operator: dtype in (operator.inputs[0].dtype, operator.output.dtype)


def _with(option: str) -> Condition:
    return lambda operator: operator.options.get(option)


def _above_rank(rank: int) -> Condition:
    return lambda operator: operator.inputs[0].rank > rank


def _always(operator: Operator) -> bool:
    return True


def _broadcasts_above_rank_4(operator: Operator) -> bool:
    x, y = operator.inputs
    return x.shape != y.shape and operator.output.rank > 4


def _has_groups(conv: Operator) -> bool:
    x, filters, _ = conv.inputs
    return x.shape[-1] != filters.shape[-1]


def _is_dilated(conv: Operator) -> bool:
    return (conv.options["dilation_h"], conv.options["dilation_w"]) != (1, 1)


def _has_no_bias(layer: Operator) -> bool:
    return len(layer.inputs) == 2


def _scales_by_channel(dequantizer: Operator) -> bool:
    scaling = dequantizer.inputs[0].quantization
    return scaling is not None and scaling.axis is not None


def _scales_up(product: Operator) -> bool:
    x, y, result = (tensor.quantization for tensor in (*product.inputs, product.output))
    return bool(x and y and result and x.scales[0] * y.scales[0] >= result.scales[0])


# What each version added, as far as canon writes it. An operator that is not here has only version 1.
_ADDED: dict[str, dict[int, Condition]] = {
    "ABS": {5: _on(INT32)},
    "ADD": {2: _on(INT8), 4: _on(INT64)},
    "AVERAGE_POOL_2D": {2: _on(INT8)},
    "BATCH_MATMUL": {2: _on(INT8)},
    "BROADCAST_TO": {2: _always, 3: _on(INT8)},
    "CAST": {3: _from_or_to(INT8), 5: _from_or_to(FLOAT16)},
    "CONCATENATION": {2: _on(INT8)},
    "CONV_2D": {3: _on(INT8), 6: _has_groups},
    "DEPTHWISE_CONV_2D": {2: _is_dilated, 3: _on(INT8)},
    "DEPTH_TO_SPACE": {2: _on(INT8)},
    "DEQUANTIZE": {2: _on(INT8), 3: _on(FLOAT16), 5: _scales_by_channel},
    "DIV": {2: _broadcasts_above_rank_4},
    "FULLY_CONNECTED": {4: _on(INT8), 5: _with("keep_dims"), 6: _has_no_bias, 9: _with("asymmetric_input")},
    "GATHER": {2: _on(INT8), 3: _on(BOOL), 5: _with("batch_axes")},
    "GATHER_ND": {5: _on(BOOL)},
    "LOGISTIC": {2: _on(INT8)},
    "MAXIMUM": {3: _broadcasts_above_rank_4},
    "MAX_POOL_2D": {2: _on(INT8)},
    "MEAN": {2: _on(INT8)},
    "MINIMUM": {3: _broadcasts_above_rank_4},
    "MUL": {2: _on(INT8), 3: _scales_up, 5: _on(INT64)},
    "PAD": {2: _on(INT8), 4: _above_rank(4)},
    "PADV2": {2: _on(INT8), 4: _above_rank(4)},
    "RANGE": {2: _on(INT64)},
    "RESIZE_BILINEAR": {2: _on(INT8), 3: _with("half_pixel")},
    "RESIZE_NEAREST_NEIGHBOR": {2: _on(INT8)},
    "SIGN": {2: _on(INT32)},
    "SLICE": {2: _on(INT8), 5: _above_rank(4)},
    "SOFTMAX": {2: _on(INT8)},
    "STRIDED_SLICE": {2: _on(INT8), 3: _on(BOOL), 4: _above_rank(4)},
    "SUB": {2: _on(INT8), 3: _broadcasts_above_rank_4, 4: _on(INT64)},
    "TANH": {2: _on(INT8)},
    "TILE": {3: _on(INT8)},
    "TRANSPOSE": {2: _on(INT8), 3: _on(BOOL), 4: _above_rank(4), 6: _above_rank(5)},
    # Version 3 added the bias, which canon always writes.
    "TRANSPOSE_CONV": {3: _always, 4: _with("activation")},
}


def version_of(operator: Operator) -> int:
    added = _ADDED.get(operator.code, {})
    return max((version for version, is_needed in added.items() if is_needed(operator)), default=1)
