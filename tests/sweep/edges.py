"""Draws at the edges: attributes of 0, 1 and below, sizes of 1, maps below their window, and runs at several sizes.

A runtime may take an attribute of 0 for one that is not set, or keep from its first run what held only at that size.
"""

import numpy as np

import canon
from canon.ir.types import TensorType
from canon.primitives.base import as_tuple
from canon.primitives.conv import Conv, Convolution
from canon.primitives.detection_roi import RegionPool
from canon.primitives.pool import Pool
from canon.primitives.windows import windows_of, with_overhang
from tests.support.sampling import SAMPLERS, Const, Draw
from tests.sweep.chains import LINKS, chain_graph, ramp
from tests.sweep.judging import Run

EDGES = (0.0, 0.0, 1.0, -1.0, -0.5)
# Not every draw is a valid op with a finite answer.
_MOST_TRIES = 200


class EdgeDraw(Draw):
    def integer(self, low, high):
        return super().integer(low, high) if self.rng.random() < 0.6 else int(self.rng.choice([low, low, high]))

    def flag(self):
        return bool(self.rng.random() < 0.5)

    def choice(self, options):
        if any(type(option) is float for option in options) and self.flag():
            options = EDGES
        return options[self.rng.integers(len(options))]


def edge_graph(primitive, seed):
    """Give a graph of one op, or for None a chain, and its runs. Odd seeds have dynamic sizes."""
    for attempt in range(_MOST_TRIES):
        draw = EdgeDraw([seed, attempt])
        try:
            with np.errstate(all="ignore"):
                graph, runs = _one_op(draw, primitive, seed % 2) if primitive else _chain(draw, seed % 2)
        except (canon.CanonError, ValueError, ZeroDivisionError):
            continue
        if runs and all(np.isfinite(array).all() for run in runs for array in run.want):
            return graph, runs
    raise AssertionError(f"no valid draw of {primitive} for the seed {seed}")


def _chain(draw, dynamic):
    graph, runs = chain_graph(draw, dynamic, [*LINKS, ramp, ramp, ramp])
    (x,) = graph.inputs
    narrow = {"x": draw.array([size if isinstance(size, int) else 1 for size in x.shape])}
    usual = [Run(feeds, canon.run(graph, feeds)) for feeds in runs]
    return graph, [*_if_valid(graph, narrow), *usual] if dynamic else usual


def _one_op(draw, primitive, dynamic):
    op, first, *others = SAMPLERS[primitive](draw, primitive)
    floats = {name: draw.choice([value]) for name, value in op if type(value) is float}
    op = primitive(**dict(op) | floats)
    if isinstance(op, RegionPool) and op.scale <= 0:
        raise ValueError("Paddle refuses this")
    operands = [first, *(_constant_at_edge(draw, operand) if draw.flag() else operand for operand in others)]
    feeds = {f"x{i}": operand for i, operand in enumerate(operands) if not isinstance(operand, Const)}
    # Axes of equal length stay equal, as the op may need.
    loose = {length for length in np.shape(feeds.get("x0")) if dynamic and draw.integer(0, 2)}
    graph = _graph_of(op, operands, loose)
    smaller = [{name: _cropped(array, loose, length) for name, array in feeds.items()} for length in (1, 2) if loose]
    before, after = ([run for each in part for run in _if_valid(graph, each)] for part in (smaller[:1], smaller[1:]))
    return graph, [*before, Run(feeds, canon.run(graph, feeds)), *after]


def _constant_at_edge(draw, operand):
    if isinstance(operand, Const):
        return operand
    is_number = operand.size == 1 and operand.dtype.kind == "f"
    return Const(np.full_like(operand, draw.choice([operand.item()])) if is_number else operand)


def _graph_of(op, operands, loose):
    graph, inputs = canon.Graph(), []
    for i, operand in enumerate(operands):
        if isinstance(operand, Const):
            inputs.append(graph.add_constant(operand.array))
        else:
            shape = [f"n{length}" if length in loose else length for length in operand.shape]
            inputs.append(canon.Builder(graph).input(f"x{i}", operand.dtype, shape))
    for i, value in enumerate(graph.add_op(op, inputs, as_tuple(op.infer(*(x.type for x in inputs)))).outputs):
        graph.add_output(f"y{i}", value)
    return graph


def _cropped(array, loose, length):
    return np.array(array[tuple(slice(length if size in loose else None) for size in array.shape)])


def _if_valid(graph, feeds):
    """Give the run, if the model has an answer for it. Below a window, the file may fail in place of giving that."""
    nodes = [node for node in graph.ordered() if node.is_computation]
    has_window = any(isinstance(node.op, Convolution | Pool) for node in nodes)
    try:
        if len(nodes) > 1:
            return [Run(feeds, canon.run(graph, feeds), may_fail=has_window)]
        (node,) = nodes
        operands = [value.constant if value.is_constant else feeds[value.name] for value in node.inputs]
        if isinstance(node.op, Conv) and not node.op.same:
            operands[0] = _with_overhang(node.op, *operands[:2])
        if not isinstance(node.op, Pool):
            node.op.infer(*map(TensorType.of, operands))
        return [Run(feeds, node.op.compute(operands, [value.type for value in node.outputs]), may_fail=has_window)]
    except (canon.CanonError, ValueError, IndexError):
        return []


def _with_overhang(op, x, weight):
    """Paddle counts a first window that sticks out by less than a stride."""
    windows = windows_of(weight.shape[2:], op.strides, op.pads, op.dilations)
    extra = [wider.after - own.after for wider, own in zip(with_overhang(x.shape, windows), windows, strict=True)]
    return np.pad(x, [(0, 0), (0, 0), *((0, length) for length in extra)])
