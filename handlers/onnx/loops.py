"""Loop and Scan."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from canon.builder import Builder
from canon.builder.arithmetic import SizeOutOfReach
from canon.errors import InvalidOp, Unsupported
from canon.frontend.parameters import Region
from canon.frontend.spelling import onnx_name
from canon.handlers.onnx.optionals import OptionalLayout
from canon.handlers.onnx.trip_counts import ENDLESS, is_true, trips_allowed
from canon.ir import sizes
from canon.ir.dtypes import BOOL, INT64
from canon.ir.graph import Value
from canon.ir.ops import FrontendOp
from canon.ir.sizes import Size
from canon.ir.types import TensorType
from canon.primitives.control import Append
from canon.registry import handler, onnx

# A loop of up to this many trips that works on sequences is unrolled, so that they stay plain lists.
_MOST_UNROLLED = 16


class Trip(NamedTuple):
    state: Sequence[Any]
    # What it adds to each of the loop's stacks.
    items: Sequence[Value] = ()
    # Whether to go on. None leaves that to the count of trips.
    again: Value | None = None


Step = Callable[[Value, Sequence[Any]], Trip]


@handler(onnx("Loop"))
def loop(b: Builder, trips: Size | None, condition: Value | None, *initial: Any, body: Region) -> tuple[Any, ...]:
    """As onnxruntime and ONNX's reference do, this heeds the body's condition even where the op is given none."""
    count = len(initial)
    if len(body.graph.inputs) < 2 + count or len(body.graph.outputs) < 1 + count:
        raise InvalidOp("its body must take and give the condition and each carried value")
    arguments, results = body.graph.inputs[2:], body.graph.outputs[1:]
    # TensorFlow's loops carry even their weights, which handlers must see as constants.
    changing = [i for i in range(count) if _source(results[i]) is not arguments[i]]

    def everything(state: Sequence[Any]) -> list[Any]:
        updated = dict(zip(changing, state, strict=True))
        return [updated.get(i, first) for i, first in enumerate(initial)]

    def step(index: Value, state: Sequence[Any]) -> Trip:
        again, *given = body(index, b.scalar(True, BOOL), *everything(state))
        (again, *items) = tensors([again, *given[count:]])
        return Trip([given[i] for i in changing], items, b.scalar(again, BOOL))

    starts = b.scalar(True if condition is None else condition, BOOL)
    state, limit = [initial[i] for i in changing], None if trips == ENDLESS else trips
    has_lists = not all(isinstance(variable, Value) for variable in initial)
    final, stacks = (has_lists and _unrolled(b, limit, starts, state, step)) or repeat(b, limit, state, step, starts)
    return (*everything(final), *stacks)


@handler(onnx("Scan"))
def scan(
    b: Builder,
    *operands: Any,
    body: Region,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None,
    scan_input_directions: list[int] | None,
    scan_output_axes: list[int] | None,
    scan_output_directions: list[int] | None,
) -> tuple[Value, ...]:
    state, inputs = _state_and_inputs(operands, num_scan_inputs)
    inputs = [b.move_axis(x, axis, 0) for x, axis in _each(inputs, scan_input_axes)]
    final, stacks = _scanned(b, body, state, inputs, scan_input_directions, inputs[0].shape[0])
    stacks = [stack[::-1] if backwards else stack for stack, backwards in _each(stacks, scan_output_directions)]
    return (*final, *(b.move_axis(stack, 0, axis) for stack, axis in _each(stacks, scan_output_axes)))


@handler(onnx("Scan", until=8))
def scan_of_batch(
    b: Builder, lengths: Value | None, *operands: Any, body: Region, num_scan_inputs: int, directions: list[int] | None
) -> tuple[Value, ...]:
    """Each sample is scanned alone, up to its own length, and its stacks are padded with zeros."""
    state, inputs = _state_and_inputs(operands, num_scan_inputs)
    batch, longest = inputs[0].shape[:2]

    def sample(index: Value, _: Sequence[Any]) -> Trip:
        length = longest if lengths is None else sizes.maximum(b.integers(b.gather(lengths, index))[0], 0)
        first, rows = ([b.gather(x, index) for x in group] for group in (state, inputs))
        final, stacks = _scanned(b, body, first, rows, directions, length)
        return Trip((), [*final, *(b.pad(stack, {0: (0, longest - length)}) for stack in stacks)])

    return tuple(repeat(b, batch, (), sample)[1])


def repeat(
    b: Builder, trips: Size | None, initial: Sequence[Any], step: Step, starts: Value | None = None
) -> tuple[list[Any], list[Value]]:
    """Take steps while both the count and the condition allow it. Give the last state, and the stacked items."""
    layout = OptionalLayout(b, [True] * len(initial))
    always = b.scalar(True, BOOL)
    starts = always if starts is None else starts
    # What the last trace of the body showed: its items' types, and how many trips its condition allows.
    item_types: list[TensorType] = []
    allowed: Size | None = None

    def within(index: Value) -> Value:
        return always if trips is None else b.less(index, b.scalar(trips, INT64))

    def run(condition: Value, empty: Sequence[Value], total: int | None = None) -> tuple[list[Any], list[Value]]:
        def trip(index: Value, *values: Value) -> list[Value]:
            nonlocal item_types, allowed
            before = layout.unpack(values[len(empty) :])
            after, items, again = step(index, before)
            again = always if again is None else again
            item_types = [item.type for item in items]
            allowed = trips_allowed(starts, again, zip(initial, before, after, strict=True))
            grown = [
                b.create_base_op(Append(total=total), pair) for pair in zip(values[: len(empty)], items, strict=False)
            ]
            return [again & within(index + 1), index + 1, *grown, *layout.pack(after)]

        def trace() -> Sequence[Value]:
            _, *results = b.loop(condition, [b.scalar(0, INT64), *empty, *layout.pack(initial)], trip)
            filled[:] = results[: len(empty)]
            return results[len(empty) :]

        filled: list[Value] = []
        return layout.settle(trace), filled

    condition = starts & within(b.scalar(0, INT64))
    never = condition.is_constant and not is_true(condition)
    # The first trace tells the types of the items. So it is made even of a loop that never starts.
    final, _ = run(always if never else condition, [])
    stacks = [_empty_stack(b, type_) for type_ in item_types]
    if never or not stacks:
        return list(initial) if never else final, stacks
    length = _length(b, trips, allowed)
    final, stacks = run(condition, stacks, length if isinstance(length, int) else None)
    if length is not None:
        for stack in stacks:
            stack.type = stack.type.with_size(0, length)
    return final, stacks


def _length(b: Builder, trips: Size | None, allowed: Size | None) -> Size | None:
    """Give the number of trips, if both limits on it are known."""
    bounds = [bound for bound in (trips, allowed) if bound is not None and bound != ENDLESS]
    if allowed is None or not bounds or not _is_within_reach(b, allowed):
        return None
    return sizes.maximum(functools.reduce(sizes.minimum, bounds), 0)


def _unrolled(
    b: Builder, trips: Size | None, again: Value | None, state: Sequence[Any], step: Step
) -> tuple[list[Any], list[Value]] | None:
    """Give None unless the loop is known to make all of a few trips."""
    if not isinstance(trips, int) or not 0 < trips <= _MOST_UNROLLED:
        return None
    rows = []
    for index in range(trips):
        if again is not None and not is_true(again):
            return None
        state, items, again = step(b.scalar(index, INT64), state)
        rows.append(items)
    return list(state), [b.stack(column) for column in zip(*rows, strict=True)]


def _scanned(
    b: Builder, body: Region, state: list[Value], inputs: list[Value], directions: list[int] | None, length: Size
) -> tuple[list[Any], list[Value]]:
    def step(index: Value, current: Sequence[Any]) -> Trip:
        from_end = b.scalar(length - 1, INT64) - index
        rows = [b.gather(x, from_end if backwards else index) for x, backwards in _each(inputs, directions)]
        results = tensors(body(*current, *rows))
        return Trip(results[: len(state)], results[len(state) :])

    return repeat(b, length, state, step)


def _state_and_inputs(operands: Sequence[Any], scanned: int) -> tuple[list[Value], list[Value]]:
    if not 0 < scanned <= len(operands):
        raise InvalidOp(f"'num_scan_inputs' is {scanned}, and it has {len(operands)} inputs")
    return tensors(operands[:-scanned]), tensors(operands[-scanned:])


def _each(values: Sequence[Value], settings: Sequence[int] | None) -> list[tuple[Value, int]]:
    if settings and len(settings) != len(values):
        raise InvalidOp(f"{list(settings)} should have one number for each of {len(values)} tensors")
    return list(zip(values, settings or [0] * len(values), strict=True))


def tensors(results: Sequence[Any]) -> list[Value]:
    for result in results:
        if not isinstance(result, Value):
            raise Unsupported(getattr(result, "reason", "it has a sequence or an optional where a tensor is needed"))
    return list(results)


def _source(value: Value) -> Value:
    while isinstance(op := value.producer.op, FrontendOp) and op.name == onnx_name("Identity"):
        value = value.producer.inputs[0]
    return value


def _is_within_reach(b: Builder, size: Size) -> bool:
    """Whether a size can be had outside the loop. Others only a trip tells."""
    try:
        b.size_tensor([size])
    except SizeOutOfReach:
        return False
    return True


def _empty_stack(b: Builder, item: TensorType) -> Value:
    return b.full([0, *(size if _is_within_reach(b, size) else 0 for size in item.shape)], 0, item.dtype)
