"""Finds a recurrent layer that an exporter spelt as a loop, as TensorFlow's does for a layer with a mask.

Unrolling such a loop needs a fixed length, and a format that cannot share weights repeats them for each step.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from canon.analysis.reach import behind
from canon.builder import Builder
from canon.ir.dtypes import INT64, Array, is_float
from canon.ir.graph import Node, Value
from canon.legalization.bridges.recurrent import at_times
from canon.legalization.bridging import bridging
from canon.patterns.matching import made_by, number
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.primitives.base import as_tuple
from canon.primitives.control import While
from canon.primitives.elementwise import Add, Cast, Mul, Not, Sigmoid, Sub, Tanh, Where
from canon.primitives.indexing import Gather
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.recurrent import Cell, Recurrent
from canon.primitives.shape import Expand
from canon.primitives.slicing import Split


class Term(NamedTuple):
    """source @ weight, or without a source, a bias. A sequence stands for the row that a trip reads."""

    source: Value | None
    weight: Array


class Formula(NamedTuple):
    """A cell, with its gates in the order of `Recurrent`."""

    cell: Cell
    # What the activation of each gate takes.
    gates: list[Value]
    # An LSTM's second state, before and after the step.
    memory: tuple[Value, Value] | None = None
    # What a GRU's reset gate multiplies, and what its update gate keeps.
    reset_part: Value | None = None
    kept: Value | None = None


class Choice(NamedTuple):
    mask: Value | None
    taken: Value
    otherwise: Value | None


class Loop:
    """Relates the values of a loop's body to those around it."""

    def __init__(self, node: Node[While]) -> None:
        body, operands = node.op.body, node.inputs[1:]
        self.outer = dict(zip(body.inputs, operands, strict=True))
        # What each carried value becomes in a trip.
        self.updated = dict(zip(body.inputs, body.outputs[1:], strict=False))
        self.stacks = [body.inputs[i] for i in node.op.stacks([x.shape for x in operands])]
        self.results = dict(zip(self.updated, node.outputs, strict=True))

    def sequence(self, row: Value) -> Value | None:
        """Give the tensor of which each trip reads the next row, if the loop ends with its last."""
        if row.producer.op != Gather(axis=0):
            return None
        rows, index = row.producer.inputs
        is_captured = rows in self.outer and rows not in self.updated
        if not is_captured or not self._counts_trips(index):
            return None
        return self.outer[rows] if self.results[self.stacks[0]].shape[0] == self.outer[rows].shape[0] else None

    def _counts_trips(self, index: Value) -> bool:
        if index.rank or index not in self.updated or self.outer[index].constant != 0:
            return False
        return any(x is index and step.constant == 1 for x, step in _either_way(self.updated[index], Add))

    def invariant(self, b: Builder, value: Value) -> Value | None:
        """Give a value that is the same in every trip, outside the loop."""
        if value.weight is not None:
            return b.graph.add_constant(value.weight)
        return None if value in self.updated else self.outer.get(value)


@bridging(While)
def loop_as_recurrent(b: Builder, node: Node[While]) -> Replacement:
    """A loop that takes an LSTM, a GRU or a plain cell over a sequence -> one recurrent layer"""
    loop = Loop(node)
    for state, updated in loop.updated.items() if loop.stacks else ():
        if state.rank == 2 and is_float(state.dtype):
            for formula in _formulas(_choice(updated).taken):
                if (results := _as_layer(b, loop, state, formula)) is not None:
                    return results
    return NO_MATCH


def _as_layer(b: Builder, loop: Loop, state: Value, formula: Formula) -> Replacement | None:
    mask, output, _ = _choice(loop.updated[state])
    states = dict([(state, output), *([formula.memory] if formula.memory else [])])
    for old, new in states.items():
        if old not in loop.updated or _choice(loop.updated[old]) != (mask, new, None if mask is None else old):
            return None
    if formula.kept not in (None, state) or (parameters := _parameters(loop, formula, state)) is None:
        return None
    x, *arrays = parameters
    flags = None if mask is None else loop.sequence(mask)
    if any(each.shape != (x.shape[1], output.shape[1]) for each in (output, *states)):
        return None
    if mask is not None and (flags is None or flags.shape != (*x.shape[:2], 1)):
        return None

    # A masked step changes no state. So the layer takes the other steps one after another, and then anything.
    counts = None if flags is None else b.cumsum(b.create_cast(flags[..., 0], INT64), 0)
    steps = x if counts is None else at_times(b, x, _unmasked_times(b, counts))
    operands = [steps, *(b.create_const(array[None], x.dtype) for array in arrays)]
    initial = [loop.outer[old][None] for old in states]
    y, *finals = as_tuple(b.create_base_op(Recurrent, operands + initial, cell=formula.cell))
    latest = y[:, 0] if counts is None else at_times(b, y, b.maximum(counts - 1, 0))

    def in_each_trip(value: Value) -> Value | None:
        own_mask, taken, otherwise = _choice(value)
        if taken is not output or own_mask is not mask:
            return None
        if counts is None or flags is None or otherwise is None:
            return latest
        if otherwise in loop.updated and _choice(loop.updated[otherwise]) == _choice(value):
            return b.where(counts[..., None] > 0, latest, loop.outer[otherwise])
        filler = loop.invariant(b, otherwise)
        return None if filler is None else b.where(flags, latest, filler)

    def last(carried: Value) -> Value | None:
        if carried in loop.stacks:
            return in_each_trip(loop.updated[carried].producer.inputs[1])
        if carried in states and mask is None:
            return finals[list(states).index(carried)][0]
        series = in_each_trip(loop.updated[carried])
        return None if series is None else series[-1]

    results = {result: last(carried) for carried, result in loop.results.items() if result.is_used}
    if None in results.values():
        return Declined("it spells a recurrent layer, but gives more than that layer does")
    return [results.get(result) for result in loop.results.values()]


def _unmasked_times(b: Builder, counts: Value) -> Value:
    """The step with the number n comes after all those at which no more than n have been counted."""
    length = counts.shape[0]
    are_before = counts[None] <= b.arange(length)[:, None, None]
    return b.clip(b.reduce("sum", b.create_cast(are_before, INT64), [1]), 0, length - 1)


def _either_way(value: Value, kind: type) -> Iterable[tuple[Value, ...]]:
    return itertools.permutations(value.producer.inputs) if made_by(value, kind) else ()


def _gated(value: Value) -> Iterator[tuple[Value, Value]]:
    """Read a value as sigmoid(gate) * x."""
    return ((share.producer.inputs[0], x) for share, x in _either_way(value, Mul) if made_by(share, Sigmoid))


def _choice(value: Value) -> Choice:
    """Read a value as where(mask, taken, otherwise), which may be spelt as a sum of two products."""
    if made_by(value, Where):
        mask, taken, otherwise = value.producer.inputs
        return Choice(behind(mask, Expand), taken, otherwise)
    for first, second in _either_way(value, Add):
        for (on, taken), (off, otherwise) in itertools.product(_either_way(first, Mul), _either_way(second, Mul)):
            mask, opposite = (behind(share, Cast, Expand) for share in (on, off))
            if made_by(opposite, Not) and behind(opposite.producer.inputs[0], Expand) is mask:
                return Choice(mask, taken, otherwise)
    return Choice(None, value, None)


def _formulas(output: Value) -> Iterator[Formula]:
    """Yield the ways to read a value as the output of a cell."""
    if made_by(output, Tanh):
        yield Formula("tanh", [output.producer.inputs[0]])
    yield from _lstms(output)
    yield from _grus(output)


def _lstms(output: Value) -> Iterator[Formula]:
    """sigmoid(emit) * tanh(sigmoid(forget) * old + sigmoid(admit) * tanh(candidate))"""
    for emit, squashed in _gated(output):
        if not made_by(squashed, Tanh):
            continue
        (memory,) = squashed.producer.inputs
        for kept, added in _either_way(memory, Add):
            for (forget, old), (admit, candidate) in itertools.product(_gated(kept), _gated(added)):
                if made_by(candidate, Tanh):
                    yield Formula("lstm", [admit, emit, forget, candidate.producer.inputs[0]], memory=(old, memory))


def _grus(output: Value) -> Iterator[Formula]:
    """sigmoid(update) * old + (1 - sigmoid(update)) * tanh(fed + sigmoid(reset) * recurred)"""
    for kept, added in _either_way(output, Add):
        for (update, old), (rest, candidate) in itertools.product(_gated(kept), _either_way(added, Mul)):
            if not made_by(rest, Sub) or not made_by(candidate, Tanh):
                continue
            one, share = rest.producer.inputs
            if number(one) == 1 and made_by(share, Sigmoid) and share.producer.inputs[0] is update:
                for fed, product in _either_way(candidate.producer.inputs[0], Add):
                    for reset, recurred in _gated(product):
                        yield Formula("gru", [update, reset, fed], reset_part=recurred, kept=old)


def _parameters(loop: Loop, formula: Formula, state: Value) -> tuple[Value, Array, Array, Array] | None:
    """Give the sequence that the gates read beside the state, and the two weights and the bias of the layer."""
    parts = [*formula.gates, *([] if formula.reset_part is None else [formula.reset_part])]
    sums = [terms for part in parts if part.shape == state.shape and (terms := _terms(loop, part))]
    sequences = {source for terms in sums for source, _ in terms if source is not None and source is not state}
    if len(sums) < len(parts) or len(sequences) != 1 or (x := sequences.pop()).rank != 3:
        return None
    reset = [] if formula.reset_part is None else sums.pop()
    if reset and (any(source is state for source, _ in sums[-1]) or any(source is x for source, _ in reset)):
        return None
    hidden = sums[0][0].weight.shape[-1]
    widths = {state: hidden} | {source: len(weight) for terms in sums for source, weight in terms if source is x}

    def total(terms: list[Term], source: Value | None) -> Array:
        zeros = np.zeros((hidden,) if source is None else (widths[source], hidden), state.dtype)
        return sum((weight for own, weight in terms if own is source), zeros).T

    w = [total(terms, x) for terms in sums]
    r = [total(terms, state) for terms in (*sums[:-1], reset or sums[-1])]
    biases = [total(terms, None) for terms in (*sums, *[[]] * (len(sums) - 1), reset)]
    return x, np.concatenate(w), np.concatenate(r), np.concatenate(biases)


def _terms(loop: Loop, value: Value) -> list[Term] | None:
    """Read a matrix as a sum of products by weights, and of biases."""
    op, operands = value.producer.op, value.producer.inputs
    if value.constant is not None:
        is_row = value.rank > 0 and value.constant.size == value.shape[-1]
        return [Term(None, value.constant.ravel())] if is_row else None
    if isinstance(op, Split) and op.axis == 1 and value.rank == 2 and (whole := _terms(loop, operands[0])):
        index = value.producer.outputs.index(value)
        columns = slice(sum(op.sections[:index]), sum(op.sections[: index + 1]))
        return [Term(source, weight[..., columns]) for source, weight in whole]
    if (sequence := loop.sequence(value)) is not None:  # The inputs of all steps were multiplied before the loop.
        term = _product(sequence) if made_by(sequence, MatMul) else None
        width = value.shape[-1] if value.rank == 2 else None
        return [term or Term(sequence, np.eye(width, dtype=value.dtype))] if isinstance(width, int) else None
    if isinstance(op, Add):
        terms, addends = [], operands
    elif value.rank == 2 and (term := _product(value)):
        sequence = loop.sequence(operands[0])
        terms, addends = [term if sequence is None else term._replace(source=sequence)], operands[2:]
    else:
        return None
    for addend in addends:
        if addend.shape[-1:] != value.shape[-1:] or (more := _terms(loop, addend)) is None:
            return None
        terms += more
    return terms


def _product(value: Value) -> Term | None:
    op, operands = value.producer.op, value.producer.inputs
    weight = operands[1].constant if op in (MatMul(), Gemm(), Gemm(transpose_y=True)) else None
    if weight is None or weight.ndim != 2:
        return None
    return Term(operands[0], weight.T if op == Gemm(transpose_y=True) else weight)
