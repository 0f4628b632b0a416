"""Attention that gives 0 where its softmax is NaN, restated without the test.

The test is there for a row that the mask hides whole. Left in, it would put every op ahead of it in doubt.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from canon.analysis.reach import sources
from canon.analysis.sensitivity import LAYERS
from canon.builder import Builder
from canon.handlers.shared.attention import masked_softmax
from canon.ir.dtypes import is_float
from canon.ir.graph import Graph, Node, Value
from canon.ir.ops import Input
from canon.patterns.matching import made_by, number
from canon.patterns.rewriting import NO_MATCH, Replacement, replace_node
from canon.primitives import elementwise as ew
from canon.primitives.linalg import MatMul
from canon.primitives.reduce import Softmax

if TYPE_CHECKING:
    from canon.analysis.ranges import Ranges


def zero_hidden_rows(graph: Graph, in_doubt: Collection[Value]) -> None:
    """`in_doubt` holds the values that may be NaN for another reason."""

    @functools.cache
    def ranges() -> Ranges:
        from canon.analysis.ranges import value_ranges

        return value_ranges(graph)

    for node in [node for node in graph.throughout() if _zeroes_nans_of_softmax(node)]:
        if node.inputs[2] not in in_doubt:
            replace_node(node, functools.partial(_by_the_mask, ranges=ranges))


def _zeroes_nans_of_softmax(node: Node) -> bool:
    if type(node.op) is not ew.Where:
        return False
    test, fill, shares = node.inputs
    if not made_by(test, ew.Not) or not made_by(same := test.producer.inputs[0], ew.Equal):
        return False
    is_softmax = shares.producer.op == Softmax(axis=shares.rank - 1) and shares.shape == node.output.shape
    return is_softmax and set(same.producer.inputs) == {shares} and number(fill) == 0


def _by_the_mask(b: Builder, node: Node, ranges: Callable[[], Ranges]) -> Replacement:
    shares = node.inputs[2]
    (scores,) = shares.producer.inputs
    terms = scores.producer.inputs if made_by(scores, ew.Add) else [scores]
    product = next(filter(_is_product_of_layers, terms), None)
    if product is None:
        return NO_MATCH
    mask = next((term for term in terms if term is not product), None)
    if mask is None:
        return shares
    if scores.dtype.itemsize < 4 or not mask.rank:  # In 16 bits, the sum with a finite mask overflows too.
        product, mask = b.scalar(0, scores.dtype), scores
    elif mask in ranges() and ranges()[mask].low > -math.inf:
        return shares
    return masked_softmax(b, product, mask)


def _is_product_of_layers(x: Value) -> bool:
    """Tell whether x is queries times keys, scaled or not, and each comes from a layer. Those are taken for finite."""
    while made_by(x, ew.Mul, ew.Div) and number(x.producer.inputs[1]):
        x = x.producer.inputs[0]
    if not made_by(x, MatMul):
        return False
    behind = (value for operand in x.producer.inputs for value in sources(operand, _is_not_a_layer))
    return not any(made_by(value, Input) for value in behind)


def _is_not_a_layer(node: Node, position: int) -> bool:
    return type(node.op) not in LAYERS and is_float(node.inputs[position].dtype)
