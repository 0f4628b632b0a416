"""Seeded draws of what has many kernels, on ncnn itself."""

import random

import numpy as np
import pytest

from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.pool import AveragePool, MaxPool
from canon.primitives.resize import Resize
from tests.support.graphs import build, random_feeds
from tests.sweep.drawn import judge_graphs
from tests.sweep.judging import Judge
from tests.sweep.refusals import unexpected
from tests.targets.ncnn.converting import weight

pytest.importorskip("ncnn")


@pytest.fixture
def judge():
    with Judge("ncnn", target_options={"batch": False}) as judge:
        yield judge


def packed_graph(seed):
    """ncnn packs an outer axis that is a multiple of 4, and has other code for each packing and rank."""
    rng = random.Random(seed)
    shape = [rng.choice([1, 2, 3, 4, 8, 12, 16, 32]) for _ in range(rng.randint(1, 4))]
    loose = {f"n{axis}": size for axis, size in enumerate(shape) if seed % 2 and rng.random() < 0.5}

    def step(b, x):
        axis = rng.randrange(x.rank)
        size = x.shape[axis] if isinstance(x.shape[axis], int) else 1
        start, width = rng.randrange(size), rng.choice([1, 4, 8, 16])
        spread = [n if isinstance(n, int) and rng.random() < 0.5 else 1 for n in x.shape]
        half = [*x.shape[:axis], 2, size // 2, *x.shape[axis + 1 :]]
        steps = [
            lambda: b.transpose(x, rng.sample(range(x.rank), x.rank)),
            lambda: b.reshape(x, half) if size % 2 == 0 else x,
            lambda: b.reshape(x, [-1, *x.shape[axis + 1 :]]),
            lambda: b.slice(x, {axis: slice(start // 4 * 4, start + width, rng.choice([1, 1, 3]))}),
            lambda: b.slice(x, {axis: slice(start, None, rng.choice([1, -1]))}),
            lambda: b.concat(b.split(x, [start, size - start], axis)[::-1], axis) if start else x,
            lambda: b.concat([x, b.slice(-x, {axis: slice(width)})], axis),
            lambda: b.pad(x, {axis: (width, rng.choice([0, 4]))}, 0.5, rng.choice(["constant", "edge"])),
            lambda: b.gather(x, b.create_const([start, -1, 0, start]), axis),
            lambda: x - np.arange(np.prod(spread), dtype="float32").reshape(spread) % 5,
            lambda: x * b.reduce(rng.choice(["mean", "max", "min"]), x, [axis], keepdims=True),
            lambda: b.create_softmax(x, axis),
            lambda: b.cumsum(x, axis),
            lambda: x @ b.swap_axes(x, -1, -2) if x.rank > 1 else x,
        ]
        return rng.choice(steps)()

    def model(b, x):
        for _ in range(4):
            x = step(b, x)
        return b.flatten(x) if x.rank > 4 else x

    listed = ", ".join(f"n{axis}" if f"n{axis}" in loose else str(size) for axis, size in enumerate(shape))
    graph = build(model, x=f"float32[{listed}]")
    return graph, [random_feeds(graph, **loose), random_feeds(graph, **dict.fromkeys(loose, 4))]


def test_packed_blobs(judge):
    graphs = {f"packed_graph {seed}": packed_graph(seed) for seed in range(120)}
    assert unexpected("ncnn", judge_graphs(judge, graphs)) == {}


def window_graph(seed):
    """ncnn chooses among many kernels by the channels, the window and the strides."""
    rng = random.Random(seed)

    def pair(*choices):
        return (rng.choice(choices),) * 2 if rng.random() < 0.7 else (rng.choice(choices), rng.choice(choices))

    channels, kernel = rng.choice([1, 3, 4, 8, 16, 24, 32]), pair(1, 2, 3, 3, 5)
    groups = rng.choice([1, 1, channels, 2 - channels % 2])
    outputs = groups * rng.choice([1, 1, 2, 4, 8, 16])
    window = {"strides": pair(1, 1, 2, 3), "pads": [rng.randint(0, size // 2) for size in kernel * 2]}
    if rng.random() < 0.2:
        same = {**window, "pads": (0,) * 4, "same": True}
        layer, pool = {**same, "dilations": (1, 1)}, same
    else:
        layer, pool = {**window, "dilations": pair(1, 1, 2)}, window
    resizing = rng.choice([("nearest", "asymmetric"), ("linear", "half_pixel"), ("cubic", "align_corners")])

    def model(b, x):
        deconvolution = ConvTranspose(**window, dilations=pair(1, 2), groups=groups, output_padding=pair(0, 1))
        filters, bias = weight(b, outputs, channels // groups, *kernel), weight(b, outputs)
        steps = [
            lambda: b.create_base_op(Conv, [x + rng.choice([0, 0.7]), filters, bias], **layer, groups=groups),
            lambda: b.create_base_op(Conv, [x, filters * b.reduce("max", x)], **layer, groups=groups),
            lambda: b.create_base_op(deconvolution, [x, weight(b, channels, outputs // groups, *kernel), bias]),
            lambda: b.create_base_op(MaxPool, [x], **pool, kernel=kernel),
            lambda: b.create_base_op(AveragePool, [x], **pool, kernel=kernel, include_pads=rng.random() < 0.5),
            lambda: b.create_base_op(
                Resize, [x], mode=resizing[0], coordinates=resizing[1], scales=pair(0.5, 1.5, 2.0, 3.0)
            ),
        ]
        return b.clip(rng.choices(steps, [4, 1, 2, 1, 1, 1])[0](), -1, 6)

    sizes = {"h": rng.randint(9, 20), "w": rng.randint(9, 20)}
    spatial = "h, w" if seed % 2 else "{h}, {w}".format(**sizes)
    graph = build(model, x=f"float32[1, {channels}, {spatial}]")
    return graph, [random_feeds(graph, **sizes)]


def test_windows(judge):
    seeds = [*range(80), 809, 1291]  # With `same`, the last two have a stride that exceeds the kernel.
    assert unexpected("ncnn", judge_graphs(judge, {f"window_graph {seed}": window_graph(seed) for seed in seeds})) == {}
