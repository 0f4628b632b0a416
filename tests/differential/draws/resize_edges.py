"""Resizing where rounding decides the answer, and with antialiasing."""

import numpy as np
from paddle.nn import functional

from tests.differential.drawing import FLOATS, draw
from tests.differential.images import Layout


@draw("rounded_interp", weight=4)
def rounded_interpolate(d):
    """Sizes at which size * scale, or a source position, lies within a rounding error of a whole number.

    Nearest only: onnxruntime's float32 positions are an ulp or two from Paddle's, which on noise this wide moves
    a bilinear result by up to 1e-4.
    """
    x = d.input([1, 1, d.size(1, 2, step=10), d.size(1, 9, step=d.pick(10, 2, 14))])
    scale = d.pick(0.7, 0.6, 0.9, 1.1, 1.3, 2.3)
    target = d.pick(
        lambda: {"scale_factor": scale},
        lambda: {"scale_factor": d.tensor(np.array([scale], "float32"))},
        lambda: {"size": d.integers([d.size(1, 2, step=41), d.size(1, 4, step=d.pick(23, 37, 6))], "int32")},
    )
    return d.call(functional.interpolate, x, mode="nearest", **target())


@draw("antialiased_interp", only="pir", weight=2)
def antialiased_interpolate(d):
    layout = Layout.drawn(d, 2)
    x = d.input(layout.shape(d, d.size(1, 2), [4, 4]), d.pick(*FLOATS))
    target = {"size": [d.integer(1, 12) for _ in range(2)]} if d.chance() else {"scale_factor": d.real(0.3, 1.6)}
    options = {"mode": d.pick("bilinear", "bicubic"), "align_corners": d.chance(0.3), "data_format": layout.name}
    return d.call(functional.interpolate, x, antialias=True, **target, **options)


@draw("tied_grid_sample")
def tied_grid_sample(d):
    """Points that lie exactly between two pixels."""
    align_corners = d.chance()
    x = d.input([1, 2, 4 + align_corners, 8 + align_corners])
    grid = d.feed(d.values([1, 4, 4, 2], "int32", -12, 12).astype("float32") / 8)
    return d.call(functional.grid_sample, x, grid, "nearest", d.pick("zeros", "border", "reflection"), align_corners)
