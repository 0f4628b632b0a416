"""quantize_linear and dequantize_linear, and the fake_quantize family that came before them."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.frontend.spelling import Spelling
from canon.handlers.paddle.quantized_codes import CodeRange, dequantize, largest_code, per_axis, quantize
from canon.handlers.paddle.quantized_layers import dequantize_output
from canon.ir.dtypes import is_float
from canon.ir.graph import Value
from canon.ir.types import normalize_axis
from canon.registry import fixed, handler, legacy, pir

RoundType: TypeAlias = Literal[0, 1]

# What only training reads.
_CALIBRATION = ("moving_rate", "window_size", "Iter", "InAccum", "InState")


def _both(op: str, **implied: object) -> tuple[Spelling, Spelling]:
    places = {name: fixed(value) for name, value in implied.items()}
    return (
        pir(f"pd_op.{op}", ignore=_CALIBRATION, **places),
        legacy(op, outputs=("Out", "OutScale"), ignore=_CALIBRATION, **places),
    )


def _require_saved_scale(is_test: bool) -> None:
    if not is_test:
        raise Unsupported("with is_test=False its scale changes with every run", "save the model for inference")


def _fake_quantize(
    b: Builder, x: Value, scale: Value, axis: int | None, grid: CodeRange, restores: bool, *, within_scale: bool = False
) -> Value:
    codes = quantize(b, x, scale, axis, grid, within_scale=within_scale)
    if not restores:
        return codes
    return dequantize(b, codes, per_axis(b, b.create_cast(scale, x.dtype), axis) / grid.top, axis)


# Paddle's kernels read neither the zero point nor qmin.
@handler(
    pir("pd_op.quantize_linear", ignore=("qmin",)),
    legacy("quantize_linear", outputs=("Y",), ignore=("qmin", "moving_rate")),
)
def quantize_linear(
    b: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    in_accum: Value | None,
    in_state: Value | None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmax: int | None = None,
    round_type: RoundType = 0,
    is_test: bool = True,
    only_observer: bool = False,
) -> Value:
    if only_observer:
        return x
    _require_saved_scale(is_test)
    return quantize(b, x, scale, None if quant_axis < 0 else quant_axis, CodeRange.of(bit_length, round_type, qmax))


@handler(
    pir("pd_op.dequantize_linear", ignore=("qmin", "round_type")),
    legacy("dequantize_linear", outputs=("Y",), ignore=("qmin", "round_type", "moving_rate")),
)
def dequantize_linear(
    b: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    in_accum: Value | None,
    in_state: Value | None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmax: int | None = None,
    only_observer: bool = False,
) -> Value:
    if only_observer:
        return x
    axis = None if quant_axis < 0 else quant_axis
    return dequantize(b, x, per_axis(b, scale, axis) / (qmax or largest_code(bit_length)), axis)


@handler(
    *_both("fake_quantize_abs_max", restores=False, quant_axis=None, is_test=False),
    *_both("fake_quantize_dequantize_abs_max", restores=True, quant_axis=None, is_test=False),
    *_both("fake_channel_wise_quantize_abs_max", restores=False),
    *_both("fake_channel_wise_quantize_dequantize_abs_max", restores=True, is_test=False),
)
def quantize_by_measured_scale(
    b: Builder,
    x: Value,
    *,
    restores: bool,
    quant_axis: int | None = 0,
    bit_length: int = 8,
    round_type: RoundType = 1,
    is_test: bool = False,
) -> tuple[Value, Value]:
    if is_test:
        raise Unsupported(
            "with is_test=True it reads its scale from its own output", "freeze the model with PaddleSlim first"
        )
    axis = None if quant_axis is None else normalize_axis(quant_axis, x.rank)
    scale = b.flatten(b.reduce("max", b.abs(x), [i for i in range(x.rank) if i != axis]))
    return _fake_quantize(b, x, scale, axis, CodeRange.of(bit_length, round_type), restores, within_scale=True), scale


@handler(
    *_both("fake_quantize_range_abs_max", restores=False),
    *_both("fake_quantize_moving_average_abs_max", restores=False),
    *_both("fake_quantize_dequantize_moving_average_abs_max", restores=True),
)
def quantize_by_saved_scale(
    b: Builder,
    x: Value,
    in_scale: Value,
    *training_state: Value,
    restores: bool,
    bit_length: int = 8,
    round_type: RoundType = 1,
    is_test: bool = True,
) -> tuple[Value, Value]:
    """The scale is given back because a model names one variable for both, which a later op reads."""
    _require_saved_scale(is_test)
    return _fake_quantize(b, x, in_scale, None, CodeRange.of(bit_length, round_type), restores), in_scale


@handler(*_both("moving_average_abs_max_scale"))
def observe_scale(b: Builder, x: Value, *training_state: Value) -> Value:
    return x


@handler(*_both("fake_dequantize_max_abs"), *_both("dequantize_abs_max"))
def dequantize_max_abs(b: Builder, x: Value, scale: Value, *, max_range: float) -> Value:
    step = b.scalar(scale, x.dtype if is_float(x.dtype) else scale.dtype) / max_range
    return dequantize_output(b, x, step, None)


@handler(*_both("fake_channel_wise_dequantize_max_abs"))
def dequantize_channels(
    b: Builder,
    x: Value,
    scales: list[Value],
    *,
    quant_bits: list[int] | None = None,
    quant_axis: int = 0,
    x_num_col_dims: int = 1,
) -> Value:
    """One scale restores a weight. Two, the weight's and the input's, restore a layer's output."""
    bits = quant_bits or [8]
    if len(scales) not in (1, 2) or len(bits) < len(scales):
        raise InvalidOp(f"one or two scales are needed, with the bits of each, not {len(scales)} and {bits}")
    step = b.flatten(scales[0]) if len(scales) == 1 else b.flatten(scales[0]) * b.scalar(scales[1], scales[0].dtype)
    axis = normalize_axis(quant_axis if len(scales) == 1 else x_num_col_dims, x.rank)
    return dequantize_output(b, x, step / math.prod(map(largest_code, bits[: len(scales)])), axis)
