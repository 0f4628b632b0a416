"""Convolution and pooling, over two or three spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from canon.errors import NoLowering
from canon.formats.ncnn.lowerings.products import dense
from canon.formats.ncnn.lowerings.resampling import at_least
from canon.formats.ncnn.net import Blob, Params, Stored
from canon.formats.ncnn.writer import NcnnWriter, fixed, lowering
from canon.ir import sizes, weights
from canon.ir.dtypes import FLOAT32, Array
from canon.ir.graph import Value
from canon.ir.weights import Weight
from canon.primitives.conv import Conv, Convolution, ConvTranspose
from canon.primitives.fused import Shifted
from canon.primitives.pool import AveragePool, MaxPool, Pool
from canon.primitives.windows import Window

# In place of a convolution's pads: as many as the size at run time requires, with any odd one after.
_SAME = -233


def _per_axis(keys: Sequence[int], values: Sequence[int]) -> Params:
    """The keys are those for the depth, the height and the width."""
    return dict(zip(keys[-len(values) :], values, strict=True))


def _kind(name: str, x: Value, groups: int = 1) -> str:
    if x.rank not in (4, 5):
        raise NoLowering("ncnn supports Conv and pooling only in 2-D and 3-D")
    return name + ("DepthWise" if groups > 1 else "") + ("3D" if x.rank == 5 else "")


def _convolution_params(op: Convolution, x: Value, weight: Value, outputs: sizes.Size) -> Params:
    count, size, *kernel = fixed([outputs, weight.type.numel, *weight.shape[2:]], "a weight's sizes")
    params: Params = {0: count, 6: size, **_per_axis((21, 11, 1), kernel)}
    params |= _per_axis((22, 12, 2), op.dilations) | _per_axis((23, 13, 3), op.strides)
    params |= _per_axis((24, 14, 4), op.pads[: len(kernel)]) | _per_axis((17, 16, 15), op.pads[len(kernel) :])
    return params | ({7: op.groups} if op.groups > 1 else {})


def convolution_layout(op: Conv, x: Value, weight: Value, result: Value) -> tuple[str, Params]:
    """Give the kind of a convolution's layer, and the parameters that tell its sizes."""
    kind, params = _kind("Convolution", x, op.groups), _convolution_params(op, x, weight, result.shape[1])
    if op.same:
        params |= dict.fromkeys((4, 14, 15, 16, 17, 24) if x.rank == 5 else (4, 14, 15, 16), _SAME)
    return kind, params


def is_one_pixel(op: Conv, x: Value, weight: Value, result: Value) -> bool:
    """Such a convolution is a dense layer."""
    return op.groups == 1 and {*x.shape[2:], *result.shape[2:], *weight.shape[2:]} == {1} and not any(op.pads)


def _stored(weight: Weight, bias: Weight | None) -> list[Stored]:
    return [Stored(weight, tagged=True)] + ([] if bias is None else [Stored(bias)])


@lowering(Conv, Shifted)
def convolution(whole: Conv | Shifted, out: NcnnWriter, x: Value, weight: Value, bias: Value | None = None) -> Blob:
    op, shift = (whole.op, whole.shift) if isinstance(whole, Shifted) else (whole, 0)
    if not isinstance(op, Conv):
        raise NoLowering(f"ncnn's {op.kind} has no shift")
    (kind, params), shape = convolution_layout(op, x, weight, out.result), out.result.shape[1:]
    parameters = [weight] if bias is None else [weight, bias]
    if x.rank == 4 and not shift and not all(value.is_constant for value in parameters):
        operands = [out.blob(x, x.shape[1:]), *(out.blob(value, value.shape) for value in parameters)]
        return out.layer(kind, operands, shape, params | {5: bias is not None, 19: 1})
    taps, offsets = out.weight(weight, "a weight"), out.bias(bias)
    if shift:  # The padding is what the shift would turn into 0, so the edges are right.
        params[18], offsets = -shift, _with_shift(offsets, taps, shift)
    if is_one_pixel(op, x, weight, out.result):
        return dense(out, x, 1, weights.reshape(taps, taps.shape[:2]), offsets)
    return out.layer(kind, [out.blob(x, x.shape[1:])], shape, params | {5: offsets is not None}, _stored(taps, offsets))


def _with_shift(bias: Weight | None, taps: Weight, shift: float) -> Weight:
    def total(array: Array) -> Any:
        return shift * array.sum(tuple(range(1, array.ndim)), np.float64) + (0 if bias is None else weights.load(bias))

    return weights.deferred(total, taps, dtype=FLOAT32, shape=taps.shape[:1])


@lowering(ConvTranspose)
def deconvolution(op: ConvTranspose, out: NcnnWriter, x: Value, y: Value, bias: Value | None = None) -> Blob:
    kind, shape, taps = _kind("Deconvolution", x, op.groups), out.result.shape[1:], out.weight(y, "a weight")
    params = _convolution_params(op, x, y, shape[0]) | _per_axis((20, 19, 18), op.output_padding)
    grouped = weights.reshape(taps, (op.groups, taps.shape[0] // op.groups, taps.shape[1], -1))
    stored = _stored(weights.transpose(grouped, (0, 2, 1, 3)), out.bias(bias))
    return out.layer(kind, [out.blob(x, x.shape[1:])], shape, params | {5: bias is not None}, stored)


def pads_as_it_runs(op: Pool, x: Value) -> bool:
    counts_pads = isinstance(op, AveragePool) and op.include_pads
    return op.same and x.type.fixed_shape is None and (isinstance(op, MaxPool) or counts_pads)


@lowering(MaxPool, AveragePool)
def pooling(op: Pool, out: NcnnWriter, x: Value) -> Blob:
    kind, windows = _kind("Pooling", x), op.windows(x.shape)
    counts_pads = isinstance(op, AveragePool) and op.include_pads
    params: Params = {0: isinstance(op, AveragePool), 6: counts_pads}
    params |= _per_axis((21, 11, 1), op.kernel) | _per_axis((22, 12, 2), op.strides)
    pads = [window.before for window in windows], [window.after for window in windows]
    if pads_as_it_runs(op, x):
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
