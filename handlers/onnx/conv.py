"""Convolutions: plain, transposed, deformable and causal."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.handlers.onnx.windows import AutoPad, stated_windows
from canon.handlers.shared.conv import convolve_deformed, convolve_transposed, spread_sizes
from canon.handlers.shared.norms import scale_and_shift
from canon.ir import sizes
from canon.ir.graph import Value
from canon.ir.sizes import Size, all_fixed
from canon.primitives.conv import Conv
from canon.primitives.windows import pad_widths
from canon.registry import handler, onnx


def with_kernel(b: Builder, weight: Value, kernel_shape: list[int] | None) -> Value:
    """A weight that is computed may not show the kernel's sizes."""
    if not kernel_shape:
        return weight
    if weight.rank != len(kernel_shape) + 2 or any(map(sizes.differ, weight.shape[2:], kernel_shape)):
        raise InvalidOp(f"'kernel_shape' is {kernel_shape}, but the weight is {weight.type}")
    return b.reshape(weight, (*weight.shape[:2], *kernel_shape))


@handler(onnx("Conv"))
def conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    pads: list[int] | None = None,
    dilations: list[int] | None = None,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
) -> Value:
    weight = with_kernel(b, weight, kernel_shape)
    op, widths = conv_op(x, weight, strides, pads, dilations, auto_pad, group)
    return b.create_base_op(op, [b.pad(x, widths) if widths else x, weight, *([] if bias is None else [bias])])


def conv_op(
    x: Value,
    weight: Value,
    strides: list[int] | None,
    pads: list[int] | None,
    dilations: list[int] | None,
    auto_pad: AutoPad,
    group: int,
) -> tuple[Conv, Mapping[int, tuple[Size, Size]]]:
    """Give the op, and any padding that it cannot do itself."""
    windows = stated_windows(x, weight.shape[2:], strides, pads, dilations, auto_pad)
    fixed_pads = all_fixed([w.before for w in windows] + [w.after for w in windows])
    same = fixed_pads is None and auto_pad == "SAME_UPPER" and all(w.dilation == 1 for w in windows)
    op = Conv(
        strides=tuple(w.stride for w in windows),
        pads=fixed_pads or (0, 0) * len(windows),
        dilations=tuple(w.dilation for w in windows),
        groups=group,
        same=same,
    )
    return op, pad_widths(windows) if fixed_pads is None and not same else {}


@handler(onnx("ConvTranspose"))
def conv_transpose(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    pads: list[int] | None = None,
    dilations: list[int] | None = None,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
) -> Value:
    """Where the result's sizes are given, by `output_shape` or by SAME, the pads follow from them."""
    weight = with_kernel(b, weight, kernel_shape)
    is_sized = bool(output_shape) or auto_pad.startswith("SAME")
    windows = stated_windows(x, weight.shape[2:], strides, pads, dilations, "VALID" if is_sized else auto_pad)
    rank = len(windows)
    extra: list[Size] = [*(output_padding or [0] * rank)]
    if len(extra) != rank or len(output_shape or extra) not in (rank, x.rank):
        raise InvalidOp(f"'output_padding' and 'output_shape' must hold a number for each spatial axis of {x.type}")
    if is_sized:
        for i, (w, size) in enumerate(zip(windows, spread_sizes(x, windows), strict=True)):
            wanted = output_shape[i - rank] if output_shape else x.shape[2 + i] * w.stride
            cut = sizes.maximum(size + extra[i] - wanted, 0)
            before = cut // 2 if auto_pad == "SAME_UPPER" else cut - cut // 2
            windows[i], extra[i] = replace(w, before=before, after=cut - before), wanted + cut - size
    return convolve_transposed(b, x, weight, bias, windows, extra, group)


@handler(onnx("DeformConv"))
def deform_conv(
    b: Builder,
    x: Value,
    weight: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    pads: list[int] | None = None,
    dilations: list[int] | None = None,
    group: int = 1,
    offset_group: int = 1,
) -> Value:
    weight = with_kernel(b, weight, kernel_shape)
    windows = stated_windows(x, weight.shape[2:], strides, pads, dilations)
    if len(windows) != 2:
        raise Unsupported(f"canon deforms convolutions over two spatial axes, and {x.type} has {len(windows)}")
    return scale_and_shift(
        b, convolve_deformed(b, x, weight, offset, mask, windows, group, offset_group), None, bias, 1
    )


@handler(onnx("CausalConvWithState"))
def causal_conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    past_state: Value | None = None,
    *,
    dilation: int = 1,
    activation: Literal["none", "silu", "swish"] = "none",
) -> tuple[Value, Value]:
    """Each channel is convolved alone. The state is the input's last samples, as many as a window looks back."""
    if x.rank != 3 or weight.rank != 3:
        raise InvalidOp(f"the input {x.type} and the weight {weight.type} must have three axes")
    channels, length = sizes.agree(x.shape[1], weight.shape[0], "the numbers of channels"), x.shape[2]
    if not isinstance(channels, int):
        raise Unsupported("the number of channels is dynamic", "set a fixed --input-shape")
    history = (weight.shape[2] - 1) * dilation
    samples = b.pad(x, {2: (history, 0)}) if past_state is None else b.concat([past_state, x], 2)
    # One more sample leaves room for a window where the input is empty.
    spare = 0 if sizes.at_most(1, length) else 1
    y = conv(b, samples, weight, bias, pads=[0, spare], dilations=[dilation], group=channels)
    y = b.reshape(y[..., :-1], x.shape) if spare else y
    return y if activation == "none" else y * b.sigmoid(y), samples[..., length:]
