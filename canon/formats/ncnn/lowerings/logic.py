"""Comparisons and choices, none of which ncnn has, by arithmetic on 0 and 1."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from canon.analysis.reach import sources
from canon.formats.ncnn.lowerings.arithmetic import aligned
from canon.formats.ncnn.lowerings.indexing import sample
from canon.formats.ncnn.net import Blob
from canon.formats.ncnn.writer import NcnnWriter, lowering
from canon.ir import sizes
from canon.ir.dtypes import is_float
from canon.ir.graph import Node, Value
from canon.ir.ops import Input
from canon.patterns.matching import made_by
from canon.primitives import elementwise as ew
from canon.primitives.base import Primitive
from canon.primitives.reduce import Reduce, Softmax
from canon.primitives.transcendental import Transcendental

# How many values are searched for a source of NaN. An unrolled loop has thousands before each choice.
_HORIZON = 64
_PASSING_NAN = (ew.Elementwise, ew.Where, ew.Cast, Reduce, Softmax)


@lowering(ew.Not)
def negation(op: ew.Not, out: NcnnWriter, x: Value) -> Blob:
    return out.binary("sub", 1, out.blob(x))


@lowering(ew.Less)
def less(op: ew.Less, out: NcnnWriter, x: Value, y: Value) -> Blob:
    return _is_less(out, *aligned(out, x, y))


def _is_less(out: NcnnWriter, x: Blob | float, y: Blob | float) -> Blob:
    """This also holds for NaN, and for an infinity less itself."""
    if isinstance(y, Blob) and not isinstance(x, Blob):
        return out.exceeds(y, x)
    return out.exceeds(out.binary("sub", y, x))


@lowering(ew.Equal, ew.LessOrEqual)
def equal_or_less(op: ew.Equal | ew.LessOrEqual, out: NcnnWriter, x: Value, y: Value) -> Blob:
    left, right = operands = aligned(out, x, y)
    fails = out.is_nonzero(out.binary("sub", left, right)) if isinstance(op, ew.Equal) else _is_less(out, right, left)
    holds = out.binary("sub", 1, fails)
    for operand in operands:
        if is_float(x.dtype) and isinstance(operand, Blob):
            is_number = out.exceeds(out.unary("abs", operand), -1)
            holds = out.binary("mul", holds, is_number)
    return holds


@lowering(ew.Where)
def where(op: ew.Where, out: NcnnWriter, condition: Value, x: Value, y: Value) -> Blob:
    if _tests_for_nan(condition) or _may_be_nan(x) or _may_be_nan(y):
        return _pick(out, condition, x, y)
    # Unlike a product with 0, a minimum and a maximum drop an infinity.
    chosen, first, second = aligned(out, condition, x, y)
    if not isinstance(chosen, Blob):
        return _pick(out, condition, x, y)
    infinity = out.constant(np.full((1,) * chosen.rank, np.inf))  # No parameter can be infinite.
    gate = out.binary("mul", out.binary("sub", chosen, 0.5), infinity)
    return out.binary("max", out.binary("min", first, gate), out.binary("min", second, out.unary("neg", gate)))


def _tests_for_nan(condition: Value) -> bool:
    operands = condition.producer.inputs
    if made_by(condition, ew.Not, ew.And, ew.Or):
        return any(map(_tests_for_nan, operands))
    return made_by(condition, ew.Equal) and operands[0] is operands[1]


def _may_be_nan(branch: Value) -> bool:
    """Tell whether a choice may be there to guard against NaN in this branch."""
    return is_float(branch.dtype) and any(map(_gives_nan, _nearest_sources(branch)))


def may_be_infinite(value: Value) -> bool:
    """Tell whether a value may hold infinities by design, as a mask of attention does."""
    return is_float(value.dtype) and any(map(_gives_infinity, _nearest_sources(value)))


def _nearest_sources(value: Value) -> Iterator[Value]:
    return itertools.islice(sources(value, _passes_nan), _HORIZON)


def _passes_nan(node: Node, position: int) -> bool:
    passes_on = isinstance(node.op, _PASSING_NAN) or (isinstance(node.op, Primitive) and node.op.moves is not None)
    return passes_on and is_float(node.inputs[position].dtype)


def _gives_nan(value: Value) -> bool:
    if value.constant is not None:
        return bool(np.isnan(value.constant).any())
    if made_by(value, Softmax):
        return may_be_infinite(value.producer.inputs[0])
    divides = made_by(value, ew.Div) and not value.producer.inputs[1].is_constant
    return divides or made_by(value, Input, ew.Log, ew.Sqrt, ew.Pow, Transcendental)


def _gives_infinity(value: Value) -> bool:
    return made_by(value, Input, ew.Log) if value.constant is None else bool(np.isinf(value.constant).any())


def _pick(out: NcnnWriter, *operands: Value) -> Blob:
    """Lay one branch below the other, and read each element from the one or the other. No arithmetic touches them."""
    shape = out.result.shape
    height, width = sizes.product(shape[:-1]), sizes.product(shape[-1:])
    condition, x, y = (out.view(out.expanded(value, shape), (height, width)) for value in operands)
    offsets = out.binary("mul", condition, out.number(height, rank=2))
    rows = out.binary("add", offsets, out.view(out.ramp(height), (height, 1)))
    columns = out.broadcast(out.view(out.ramp(width), (1, width)), (height, width))
    return sample(out, out.view(out.concat([y, x], 0), (1, 2 * height, width)), rows, columns)
