"""The sizes that a file's dynamic inputs have until an app resizes them.

Android's `Interpreter` allocates the tensors as it loads a file, so these must be sizes that the model takes.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

from canon.analysis.assumptions import size_assumptions
from canon.analysis.input_axes import dynamic_axes
from canon.analysis.typical_sizes import given_numbers, likely_shapes
from canon.ir import sizes
from canon.ir.evaluation import evaluate
from canon.ir.graph import Graph, Node
from canon.ir.sizes import Size
from canon.legalization.passes import Fitting, target_pass
from canon.primitives.require import Require

_LARGEST_TRIED = 256
_MOST_ELEMENTS = 2**28


@target_pass
def choose_usual_sizes(work: Fitting) -> None:
    """Choose the likeliest input sizes that the model takes, for the file to start from."""
    graph = work.graph
    if dynamic_axes(graph):
        breaches = {size for node in graph.ordered() if node.is_computation and node.inputs for size in _breaches(node)}
        first = next(candidates := _candidates(graph))
        suitable = (each for each in itertools.chain([first], candidates) if not any(_at(each, n) for n in breaches))
        work.fit.usual_sizes = next(suitable, first)


def _breaches(node: Node) -> Iterator[Size]:
    """Each of these is 0 at sizes that suit the op."""
    yield from (assumption.breaches for assumption in size_assumptions(node))
    yield from (value.type.numel // _MOST_ELEMENTS for value in node.outputs if value.type.fixed_shape is None)
    if isinstance(node.op, Require):
        yield from (size for size in node.inputs[1].type.elements if size is not None)


def _candidates(graph: Graph) -> Iterator[dict[str, int]]:
    for shapes in likely_shapes(graph):
        yield {str(size): number for size, number in given_numbers(graph, shapes).items()}
    names = [str(size) for size in dynamic_axes(graph)]
    yield from (dict.fromkeys(names, number) for number in range(1, _LARGEST_TRIED + 1))


def _at(numbers: Mapping[str, int], size: Size) -> int:
    """What the data decides counts as 0."""
    is_known = all(symbol.name in numbers for symbol in sizes.symbols(size))
    return evaluate(size, lambda symbol: numbers[str(symbol)]) if is_known else 0
