"""Einstein summation, as transposes and matrix products, which every runtime has and has tuned."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.handlers.shared.reductions import reduced
from canon.ir import sizes
from canon.ir.graph import Value
from canon.ir.sizes import Size

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@dataclass(frozen=True)
class _Term:
    """A tensor with a label for each axis. Those under an ellipsis are numbered from the right: "0", "1"..."""

    value: Value
    labels: list[str]

    def sizes(self, labels: Sequence[str]) -> list[Size]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def ordered(self, b: Builder, labels: Sequence[str]) -> Value:
        return b.transpose(self.value, map(self.labels.index, labels))

    def keeping(self, b: Builder, kept: Collection[str]) -> _Term:
        summed = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Term(reduced(b, "sum", self.value, summed), [label for label in self.labels if label in kept])


def einstein_sum(b: Builder, operands: Sequence[Value], equation: str) -> Value:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if len(spelt := inputs.split(",")) != len(operands):
        raise InvalidOp(f"the equation {equation!r} does not have {len(operands)} operands")
    terms = [_Term(value, _labels(text, value.rank)) for text, value in zip(spelt, operands, strict=True)]
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        output = "..." + "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    hidden = sum(label.isdigit() for label in counts) if "..." in output else 0
    wanted = _labels(output, len(output.replace("...", "")) + hidden)
    if len(set(wanted)) != len(wanted) or not counts.keys() >= set(wanted):
        raise InvalidOp(f"each label of the result of {equation!r} must appear once, and in an operand")

    result, *rest = (_diagonal(b, term) for term in terms)
    while rest:
        term, *rest = rest
        result = _contract(b, result, term, [*wanted, *(label for later in rest for label in later.labels)])
    return result.keeping(b, wanted).ordered(b, wanted)


def _labels(text: str, rank: int) -> list[str]:
    match = _TERM.fullmatch(text)
    hidden = rank - len(text.replace("...", ""))
    if match is None or hidden < 0 or (hidden and not match[2]):
        raise InvalidOp(f"{text!r} does not label {rank} axes")
    return [*match[1], *map(str, reversed(range(hidden))), *match[3]]


def _diagonal(b: Builder, term: _Term) -> _Term:
    """Leave one axis for each label."""
    label = next((label for label in term.labels if term.labels.count(label) > 1), None)
    if label is None:
        return term
    pair = [axis for axis, own in enumerate(term.labels) if own == label][:2]
    others = [axis for axis in range(term.value.rank) if axis not in pair]
    square = b.transpose(term.value, others + pair)
    side = sizes.agree(square.shape[-2], square.shape[-1], f"the axes labelled {label!r}")
    line = b.reshape(square, [*square.shape[:-2], side * side])[..., :: side + 1]
    line = b.reshape(line, [*square.shape[:-2], side])
    return _diagonal(b, _Term(line, [*(term.labels[axis] for axis in others), label]))


def _contract(b: Builder, x: _Term, y: _Term, kept: list[str]) -> _Term:
    """Multiply two terms, and sum over the labels that are not kept."""
    # An axis of size 1 broadcasts, which is to sum each side alone.
    shared = [label for label in x.labels if label in y.labels and 1 not in (*x.sizes([label]), *y.sizes([label]))]
    x, y = x.keeping(b, kept + shared), y.keeping(b, kept + shared)
    inner = [label for label in shared if label not in kept]
    if not inner:
        labels = sorted({*x.labels, *y.labels}, key=kept.index)
        return _Term(_spread(b, x, labels) * _spread(b, y, labels), labels)
    batch = [label for label in x.labels if label in y.labels and label in kept]
    rows, columns = ([label for label in term.labels if label not in batch + inner] for term in (x, y))
    # Dynamic sizes that are not proved equal may still turn out to broadcast.
    depth = list(map(sizes.broadcast, x.sizes(inner), y.sizes(inner)))

    left = _stretched(b, x.ordered(b, batch + rows + inner), x.sizes(batch + rows) + depth)
    right = _stretched(b, y.ordered(b, batch + inner + columns), y.sizes(batch) + depth + y.sizes(columns))
    left = b.reshape(left, x.sizes(batch) + [sizes.product(part) for part in (x.sizes(rows), depth)])
    right = b.reshape(right, y.sizes(batch) + [sizes.product(part) for part in (depth, y.sizes(columns))])
    product = left @ right
    return _Term(b.reshape(product, [*product.shape[:-2], *x.sizes(rows), *y.sizes(columns)]), batch + rows + columns)


def _stretched(b: Builder, x: Value, shape: list[Size]) -> Value:
    return x if list(x.shape) == shape else b.expand(x, shape)


def _spread(b: Builder, term: _Term, labels: list[str]) -> Value:
    """Give the term these axes, with size 1 for those that it lacks."""
    own = term.ordered(b, [label for label in labels if label in term.labels])
    return b.unsqueeze(own, [axis for axis, label in enumerate(labels) if label not in term.labels])
