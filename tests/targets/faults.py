"""Small graphs that some runtime gets wrong as ONNX's specification spells them."""

import numpy as np

from canon.primitives.base import as_tuple
from canon.primitives.indexing import ScatterElements
from canon.primitives.unique import Unique
from tests.support.graphs import build

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape).astype("float32")


def weight(b, *shape):
    return b.create_const(floats(*shape))


def growing_loop(b, x):
    """Each trip reads the length of what it has gathered so far."""

    def trip(rows):
        longer = b.concat(
            [rows[: b.integers(b.reduce("sum", b.create_cast(rows < 1e9, "int64")))[0]], b.full([1], 1, x.dtype)], 0
        )
        longer = longer + b.scalar(rows.shape[0], x.dtype)
        return [b.reduce("sum", longer) < 50, longer]

    return b.loop(b.reduce("sum", x) < 1e9, [x], trip)


TIES = rng.integers(0, 4, (3, 40)).astype("float32")
ODD = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 100, -100, 1e-30, 0.5, 1.5, 2.5, -0.5, -2.5], "float32")
MULTIPLES = np.arange(200, dtype="float32") * 41
BYTES = rng.integers(0, 256, (3, 20)).astype("uint8")
INDEX = rng.integers(-3, 3, (3, 2))

# Each has a function to trace, and its inputs.
FAULTS = {
    "top_k with ties": (lambda b, x: b.top_k(x, 9), TIES),
    "sort with ties": (lambda b, x: b.top_k(x, 3, 0, largest=False), TIES),
    "sort with nan": (lambda b, x: b.top_k(x, 13), ODD),
    "top_k without ties": (lambda b, x: b.top_k(x, 4), floats(3, 9)),
    "floor of a quotient": (lambda b, x: b.floor(x / 41), MULTIPLES),
    "floor of two products": (lambda b, x: b.floor(x * 0.7 * 10 + 1), MULTIPLES / 41),
    "cast to bool": (lambda b, x: b.create_cast(x, "bool"), ODD),
    "bytes wrap": (lambda b, x: b.create_cast(x * 7 + x[::-1], "int32"), BYTES),
    "smaller index": (lambda b, x, i: b.gather_elements(x, i, 1), floats(5, 4), INDEX),
    "slice before gather_elements": (lambda b, x, i: b.gather_elements(x[:3, :3], i, 1), floats(5, 4), INDEX),
    "scatter that adds": (
        lambda b, x, i: b.create_base_op(ScatterElements, [x, i, x[:, :2]], axis=1, reduction="add"),
        floats(3, 4),
        INDEX,
    ),
    "comparisons": (lambda b, x: (x < -2, x[:, None] <= x, b.equal(x, 0), b.equal(x, x)), ODD),
    "round": (lambda b, x: b.round(x), ODD),
    "exp and abs": (lambda b, x: (b.exp(x), b.abs(x)), ODD[1:]),
    "where that broadcasts": (lambda b, x: b.where(x < 0, x, x[0]), floats(3, 4)),
    "large integers": (lambda b, x: (x * 3, b.abs(x), b.maximum(x, 5)), np.array([-(2**28) - 1, 2**28 + 1], "int32")),
    "arg_min of integers": (lambda b, x: b.arg_reduce("min", x, 1), INDEX),
    "constant across the rows": (lambda b, x: x @ weight(b, 4, 3) + weight(b, 3, 1), floats(3, 4)),
    "norm across the channels": (lambda b, x: x / b.sqrt(b.reduce("mean", x * x, [1], True) + 0.1), floats(2, 3, 4)),
    "output that is read": (lambda b, x: ((y := x + x[0]), b.relu(y)), floats(3, 4)),
    "slices": (lambda b, x: (x[::-2, 1:], b.concat([x, x[::-1]], 1)), floats(5, 4)),
    "nothing found": (lambda b, x: b.gather_nd(x, b.transpose(b.nonzero(x > 100), [1, 0])), floats(5, 4)),
    "products by one number": (lambda b, x: x @ weight(b, 1, 1) @ weight(b, 1, 2), floats(3, 1)),
}
LOOPS_AND_SETS = {
    "growing loop": (growing_loop, floats(1)),
    "unique rows": (
        lambda b, x: as_tuple(b.create_base_op(Unique, [x], ascending=False)),
        np.sign(floats(9, 2)),
    ),
    "infinite float64": (lambda b, x: x * np.inf, np.zeros(2)),
}


def traced(function, *arrays):
    """Give the graph and its feeds."""
    feeds = {f"x{i}": array for i, array in enumerate(arrays)}
    return build(function, **{name: f"{x.dtype}{list(x.shape)}" for name, x in feeds.items()}), feeds
