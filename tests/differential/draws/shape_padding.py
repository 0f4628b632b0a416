"""Padding and cropping."""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.differential.drawing import FLOATS, NUMBERS, draw

LAYOUTS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


@draw("pad", weight=3)
def pad(d):
    shape = d.shape(1, 5, high=3)
    widths = [d.pick(0, d.integer(0, 3)) for _ in shape * 2]
    return d.call(F.pad, d.input(shape, d.pick(*NUMBERS)), widths, value=d.pick(0.0, d.real(-5, 5)))


@draw("pad3d", weight=7)
def pad3d(d):
    rank, last = d.integer(1, 3), d.chance(0.4)
    mode = d.pick("constant", "reflect", "replicate", "circular")
    widths = [d.integer(0, 3) for _ in range(2 * rank)]
    # A reflection must be narrower than the axis. The widths start from the last axis.
    least = [max(widths[i : i + 2]) * (mode in ("reflect", "circular")) + 1 for i in range(0, 2 * rank, 2)]
    space, (batch, channels) = [d.size(size, size + 2) for size in least[::-1]], d.shape(2, 2, high=3)
    shape = [batch, *space, channels] if last else [batch, channels, *space]
    x = d.input(shape, d.pick(*NUMBERS, *FLOATS))
    widths = d.tensor(np.array(widths, "int32")) if d.chance(0.3) else widths
    return d.call(F.pad, x, widths, mode, d.pick(0.0, d.real(-5, 5)), LAYOUTS[rank][last])


@draw("crop", weight=2)
def crop(d):
    shape = d.shape(1, low=4, high=6)
    sizes, offsets = [d.integer(1, 2) for _ in shape], [d.integer(0, 2) for _ in shape]
    x = d.input(shape, d.pick(*NUMBERS))
    sizes = [d.pick(size, size, -1) for size in sizes] if d.chance(0.3) else d.integers(sizes, "int32")
    return d.call(paddle.crop, x, sizes, d.integers(offsets, "int32"))
