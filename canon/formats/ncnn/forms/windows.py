"""Convolution and pooling, over two or three spatial axes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from canon.errors import NoLowering
from canon.formats.ncnn.forms.products import dense
from canon.formats.ncnn.forms.resampling import at_least
from canon.formats.ncnn.net import Blob, Params, Stored
from canon.formats.ncnn.writer import NcnnWriter, fixed, form, number
from canon.ir import sizes, weights
from canon.ir.dtypes import Array
from canon.ir.graph import Value
from canon.ir.weights import Weight
from canon.patterns.cancellation import is_too_large
from canon.patterns.matching import is_read_once, made_by, with_constant
from canon.primitives.conv import Conv, Convolution, ConvTranspose
from canon.primitives.elementwise import Add
from canon.primitives.pool import AveragePool, MaxPool, Pool
from canon.primitives.windows import Window

# In place of a convolution's pads: as many as the size at run time requires, with any odd one after.
_SAME = -233
# A larger shift would cost too many digits where ncnn computes in float16.
_LARGEST_SHIFT = 16


def _per_axis(keys: Sequence[int], values: Sequence[int]) -> Params:
    """The keys are those for the depth, the height and the width."""
    return dict(zip(keys[-len(values) :], values, strict=True))


def _kind(name: str, x: Value, groups: int = 1) -> str:
    if x.rank not in (4, 5):
        raise NoLowering("ncnn's windows have two or three axes")
    return name + ("DepthWise" if groups > 1 else "") + ("3D" if x.rank == 5 else "")


def _check_same(strides: Sequence[int], kernel: Sequence[sizes.Size]) -> None:
    if set(kernel) != {1} and not all(map(sizes.at_most, strides, kernel)):
        raise NoLowering("ncnn pads by a negative amount where the stride exceeds the kernel")


def _convolution_params(op: Convolution, x: Value, weight: Value, outputs: sizes.Size) -> Params:
    if x.shape[0] != 1:
        raise NoLowering("ncnn's convolutions take one sample")
    count, size, *kernel = fixed([outputs, weight.type.numel, *weight.shape[2:]], "a weight's sizes")
    params: Params = {0: count, 6: size, **_per_axis((21, 11, 1), kernel)}
    params |= _per_axis((22, 12, 2), op.dilations) | _per_axis((23, 13, 3), op.strides)
    params |= _per_axis((24, 14, 4), op.pads[: len(kernel)]) | _per_axis((17, 16, 15), op.pads[len(kernel) :])
    return params | ({7: op.groups} if op.groups > 1 else {})


def _stored(weight: Weight, bias: Weight | None) -> list[Stored]:
    return [Stored(weight, tagged=True)] + ([] if bias is None else [Stored(bias)])


@form(Conv)
def convolution(op: Conv, out: NcnnWriter, x: Value, weight: Value, bias: Value | None = None) -> Blob:
    kind, shape = _kind("Convolution", x, op.groups), out.result.shape[1:]
    params = _convolution_params(op, x, weight, shape[0])
    if op.same:
        _check_same(op.strides, weight.shape[2:])
        params |= dict.fromkeys((4, 14, 15, 16, 17, 24) if x.rank == 5 else (4, 14, 15, 16), _SAME)
    if x.rank == 4 and not all(value is None or value.is_constant for value in (weight, bias)):
        operands = [out.blob(x, x.shape[1:]), out.blob(weight, weight.shape)]
        operands += [] if bias is None else [out.blob(bias, bias.shape)]
        return out.layer(kind, operands, shape, params | {5: bias is not None, 19: 1})
    taps, offsets = out.weight(weight, "a weight"), None if bias is None else out.weight(bias, "a bias")
    if op.groups == 1 and {*x.shape[2:], *shape[1:], *taps.shape[2:]} == {1} and not any(op.pads):
        return dense(out, x, 1, weights.reshape(taps, taps.shape[:2]), offsets)
    if shifted := _shifted(x, taps, out.result):
        x, shift, term = shifted
        params[18], offsets = -shift, term if offsets is None else term + weights.load(offsets)
    params[5] = offsets is not None
    return out.layer(kind, [out.blob(x, x.shape[1:])], shape, params, _stored(taps, offsets))


def _shifted(x: Value, taps: Weight, result: Value) -> tuple[Value, float, Array] | None:
    """Read x as y + shift, and give what that adds to the bias. ncnn can pad y with -shift, so the edges are right."""
    if not made_by(x, Add) or not is_read_once(x) or not (operands := with_constant(x.producer)):
        return None
    y, shift = operands[0], number(operands[1])
    if shift is None or abs(shift) > _LARGEST_SHIFT:
        return None
    term = shift * weights.load(taps).sum(tuple(range(1, taps.ndim)), np.float64)
    return None if is_too_large(term, result) else (y, shift, term)


@form(ConvTranspose)
def deconvolution(op: ConvTranspose, out: NcnnWriter, x: Value, weight: Value, bias: Value | None = None) -> Blob:
    kind, shape = _kind("Deconvolution", x, op.groups), out.result.shape[1:]
    params = _convolution_params(op, x, weight, shape[0]) | _per_axis((20, 19, 18), op.output_padding)
    taps, offsets = out.weight(weight, "a weight"), None if bias is None else out.weight(bias, "a bias")
    grouped = weights.reshape(taps, (op.groups, taps.shape[0] // op.groups, taps.shape[1], -1))
    stored = _stored(weights.transpose(grouped, (0, 2, 1, 3)), offsets)
    return out.layer(kind, [out.blob(x, x.shape[1:])], shape, params | {5: bias is not None}, stored)


@form(MaxPool, AveragePool)
def pooling(op: Pool, out: NcnnWriter, x: Value) -> Blob:
    kind, windows = _kind("Pooling", x), op.windows(x.shape)
    counts_pads = isinstance(op, AveragePool) and op.include_pads
    params: Params = {0: isinstance(op, AveragePool), 6: counts_pads}
    params |= _per_axis((21, 11, 1), op.kernel) | _per_axis((22, 12, 2), op.strides)
    pads = [window.before for window in windows], [window.after for window in windows]
    if op.same and x.type.fixed_shape is None and (isinstance(op, MaxPool) or counts_pads):
        _check_same(op.strides, op.kernel)
        params[5] = 2
    else:
        before, after = (fixed(side, "the padding of an average") for side in pads)
        params |= {5: 1} | _per_axis((23, 13, 3), before) | _per_axis((16, 15, 14), after)
    channels = x.shape[0] * x.shape[1]
    image = out.blob(x, (channels, *x.shape[2:]))
    if x.rank == 4 and not op.same:
        image = at_least(out, image, [w.span - w.before - w.after if bears_overhang(op, w) else 1 for w in windows])
    return out.layer(kind, [image], (channels, *out.result.shape[2:]), params)


def bears_overhang(op: Pool, window: Window) -> bool:
    """ncnn reads past an image that turns out smaller than the window, where Paddle pools what is there.

    Repeating its pixels keeps the largest of them, and the mean of a single one.
    """
    is_mean_of_one = (
        isinstance(op, AveragePool) and not op.include_pads and window.span - window.before - window.after == 2
    )
    return len(op.kernel) == 2 and window.stride > 1 and (isinstance(op, MaxPool) or is_mean_of_one)
