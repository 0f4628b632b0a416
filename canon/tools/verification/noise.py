"""What moves a result though nothing is wrong: rounding, and random numbers.

Two right implementations round differently. A sort, a threshold or a quantizer can turn that into a large
difference, which says nothing about either of them.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

import networkx as nx
import numpy as np

from canon.errors import RunError
from canon.ir import sizes
from canon.ir.dtypes import Array, is_float
from canon.ir.graph import Graph, Node
from canon.ir.ops import Op
from canon.primitives.base import Primitive
from canon.primitives.conv import Convolution
from canon.primitives.custom import Custom
from canon.primitives.elementwise import Exp, Sigmoid, Tanh
from canon.primitives.fourier import Dft
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.norm import BatchNorm, InstanceNorm, RowNorm
from canon.primitives.reduce import Softmax
from canon.tools.verification.comparison import SINGLE, Precision, coarsest, distance, finite_magnitudes, precision_of
from canon.tools.verification.references import Interpreter

# The ops whose last bits depend on the order of a sum, or on an approximation.
_INEXACT = (Convolution, MatMul, Gemm, Dft, BatchNorm, InstanceNorm, RowNorm, Softmax, Sigmoid, Tanh, Exp)
# The last bit of a half, as a share of `Precision.rounding`.
_LAST_BIT = 1 / 32
_DRAWS = 2
# A few trials see only part of what can happen.
MARGIN = 4


def spreads(
    graph: Graph, feeds: Mapping[str, Array], exact: Mapping[str, Array], precision: Precision
) -> Iterator[dict[str, float]]:
    """Run with inexact ops off by a rounding error. After each run, yield the farthest that each tensor has strayed."""
    found = dict.fromkeys(exact, 0.0)
    # Each draw is also tried with the other sign, so that a near tie is pushed both ways.
    for seed, sign in itertools.product(range(_DRAWS), (1, -1)):
        disturb = functools.partial(_disturb, np.random.default_rng(seed), sign, precision)
        with suppress(RunError):
            trial = Interpreter(_disturbed(graph, disturb)).run(feeds, list(exact))
            found = {name: max(found[name], distance(trial[name], exact[name])) for name in exact}
        yield found


def _disturb(rng: np.random.Generator, sign: int, precision: Precision, op: Op, array: Array) -> Array:
    if not is_float(array.dtype) or not array.size:
        return array
    own = precision_of(array.dtype)
    # A sum that comes out small still carries the error of its terms.
    magnitudes = finite_magnitudes(array)
    error = coarsest(precision, own).rounding * np.maximum(magnitudes, np.median(magnitudes))
    noise = sign * rng.standard_normal(array.shape, np.float32)
    if isinstance(op, Sigmoid):
        # Runtimes compute it as a half plus an odd function, so even a result near 0 is off by the last bit of that
        # half. It stays positive, or a logarithm or a root of it would excuse any difference.
        error = np.maximum(error, min(own.rounding, SINGLE.rounding) * _LAST_BIT)
        return np.asarray(np.abs(array + error * noise), array.dtype)
    return np.asarray(array + error * noise, array.dtype)


def _disturbed(graph: Graph, disturb: Callable[[Op, Array], Array]) -> Graph:
    graph = graph.clone()
    for node in list(graph.walk()):
        for old in node.outputs if isinstance(node.op, _INEXACT) else ():
            users = list(old.uses())
            meaning = functools.partial(disturb, node.op)
            op = Custom(domain="canon", op_type="Rounding", results=(old.type,), meaning=meaning)
            new = node.graph.add_op(op, [old], [old.type], node.origin).output
            old.name, new.name = None, old.name
            for user, position in users:
                node.graph.set_input(user, position, new)
    return graph


def nodes_after(graph: Graph, nodes: Iterable[Node]) -> set[Node]:
    """Give these nodes, and all that depend on them."""
    return {graph.node(each) for layer in nx.bfs_layers(graph, [node.id for node in nodes]) for each in layer}


def random_tensors(graph: Graph) -> dict[str, bool]:
    """Give the tensors that depend on random numbers, and for each whether its shape is free of them."""
    tainted = nodes_after(graph, filter(_is_random, graph.ordered()))
    values = {value.name: value for node in tainted for value in node.outputs if value.name}
    for name, value in zip(graph.output_names, graph.outputs, strict=True):
        if value.producer in tainted:
            values[name] = value
    return {name: all(symbol.name for symbol in sizes.symbols(value.type.numel)) for name, value in values.items()}


def _is_random(node: Node) -> bool:
    nodes = [node, *(inner for region in node.op.regions for inner in region.walk())]
    return any(isinstance(each.op, Primitive) and not each.op.deterministic for each in nodes)
