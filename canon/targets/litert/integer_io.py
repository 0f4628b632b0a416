"""Inputs and outputs of 8 bits, for an accelerator that has no floats.

The float ops that are left beside the edges and between the layers go on integers too, as far as LiteRT has their
kernels and the scales around them settle their own. What has no such scale stays in float.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from canon.analysis.quantization import TRANSPARENT, is_quantized, quantization_of
from canon.analysis.reach import behind
from canon.builder import Builder
from canon.errors import OptionError
from canon.formats.litert.reading import QUANTIZED_KEY
from canon.ir.dtypes import FLOAT32, INT8, Array, DType, as_dtype, highest, lowest
from canon.ir.graph import Graph, Node, Value
from canon.legalization.passes import Fitting, target_pass
from canon.legalization.target import BaseTarget
from canon.passes.channels_last import ChannelsLast
from canon.passes.int8.ranges import Grid
from canon.passes.int8.scheme import Scheme
from canon.patterns.few_channels import one_tap
from canon.patterns.matching import affine, clamp_of
from canon.patterns.quantized_ops import picked_from
from canon.primitives.activation import HardSwish, LeakyRelu
from canon.primitives.base import Primitive
from canon.primitives.elementwise import Add, Cast, Mul, Sigmoid, Sub, Tanh
from canon.primitives.fused import OnCodes, Quantization, unwrapped
from canon.primitives.pool import AveragePool
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.reduce import Reduce, Softmax
from canon.primitives.resize import Resize
from canon.primitives.shape import ShapeOf

# The only scale and int8 zero point that LiteRT allows the results of these.
_FIXED_GRIDS: dict[type, Grid] = {Sigmoid: Grid(1 / 256, -128), Softmax: Grid(1 / 256, -128), Tanh: Grid(1 / 128, 0)}
# How far a constant factor may move as it is rounded to 8 bits.
_FACTOR_TOLERANCE = 0.01


class Codes(NamedTuple):
    value: Value
    scaling: Quantization


@target_pass
def require_quantization(work: Fitting) -> None:
    """Refuse 8-bit inputs and outputs for a float model."""
    if work.options.int8 is None and not is_quantized(work.graph):
        message = f"io={work.target.settings.io} needs a quantized model, and this one is float"
        raise OptionError(message, "add --int8 SAMPLES")


@target_pass
def integer_io(work: Fitting) -> None:
    """Give the inputs and outputs 8 bits, and compute on integers from the former to the latter."""
    graph = work.graph
    ports = _Integers(graph, work.target, as_dtype(work.target.settings.io)).run()
    graph.metadata[QUANTIZED_KEY] = json.dumps({name: [*q.scales, *q.zero_points] for name, q in ports.items()})
    work.take_as_checked()


class _Integers:
    """Builds an integer twin for every float value that can have one. Those that nothing reads are dropped."""

    def __init__(self, graph: Graph, target: BaseTarget, dtype: DType) -> None:
        self.graph, self.target, self.dtype, self.b = graph, target, dtype, Builder(graph)
        self.twins: dict[Value, Codes] = {}

    def run(self) -> dict[str, Quantization]:
        """Give the scale of each input and output that now has one, by name."""
        graph, ports = self.graph, {}
        for name, x in zip(graph.input_names, graph.inputs, strict=True):
            if x.dtype == FLOAT32 and (scaling := _needed_by_readers(x)) is not None:
                ports[name] = self._take_codes(x, scaling)
        for node in graph.ordered():
            if node.is_computation and len(node.outputs) == 1:
                self.b.turn_to(node)
                self._visit(node)
        for name, node in zip(graph.output_names, graph.output_nodes, strict=True):
            if (twin := self.twins.get(node.inputs[0]) or self._rounded(node.inputs[0])) is not None:
                codes, ports[name] = self._retyped(twin, self.dtype)
                graph.set_input(node, 0, codes)
        graph.remove_dead()
        return ports

    def _take_codes(self, x: Value, inner: Quantization) -> Quantization:
        outer, uses = _in_dtype(inner, self.dtype), list(x.uses())
        x.type = x.type.with_dtype(self.dtype)
        floats = inner.dequantize(self.b, self._retyped(Codes(x, outer), inner.dtype).value)
        for user, position in uses:
            self.graph.set_input(user, position, floats)
        return outer

    def _rounded(self, y: Value) -> Codes | None:
        """An output that is computed in float still has a scale, if its op is bounded."""
        source = behind(y, *TRANSPARENT).producer
        scaling = _fixed_scale(source, self.dtype) if y.dtype == FLOAT32 else None
        return None if scaling is None else Codes(scaling.quantize(self.b, y), scaling)

    def _visit(self, node: Node) -> None:
        first, scaling = self.twins.get(node.inputs[0]) if node.inputs else None, quantization_of(node)
        if isinstance(node.op, Dequantize):
            if scaling is not None and scaling.axis is None and node.output.dtype == FLOAT32:
                self.twins[node.output] = Codes(node.inputs[0], scaling)
        elif isinstance(node.op, Quantize):
            if first and scaling and (codes := self._rescaled(first, scaling)):
                self.graph.replace(node.output, codes.value)
        elif isinstance(node.op, ShapeOf):
            if first:
                self.graph.set_input(node, 0, first.value)
        elif node.output.dtype == FLOAT32 and (twin := self._twin_of(node)):
            self.twins[node.output] = twin

    def _twin_of(self, node: Node) -> Codes | None:
        op = unwrapped(node.op)
        computed = [self.twins.get(x) for x in node.inputs if x.dtype == FLOAT32 and not x.is_constant]
        if not computed or computed[0] is None or None in computed:
            return None
        x, dtype = computed[0], computed[0].scaling.dtype
        if data := picked_from(node):
            return None if _has_infinity(node) else self._moved(node, data, dtype)
        if (bounds := clamp_of(node)) is not None:
            clamped = _spanning(np.clip(_ends(x.scaling), *bounds), dtype)
            return self._rescaled(x, clamped) if bounds[0] <= 0 <= bounds[1] else None
        if fixed := _fixed_scale(node, dtype):
            return self._redone(node, [x], fixed)
        if isinstance(op, AveragePool | Resize) or (isinstance(op, Reduce) and op.how == "mean"):
            return self._redone(node, [x], *_read_as(node.output), x.scaling)
        if isinstance(op, Add | Sub | Mul | HardSwish | LeakyRelu) and not _has_infinity(node):
            return self._arithmetic(node, dtype)
        return None

    def _moved(self, node: Node, data: Sequence[Value], dtype: DType) -> Codes | None:
        parts = [self._operand(x, dtype) for x in data]
        scalings = {part.scaling for part in parts}
        widest = _spanning(np.concatenate([_ends(scaling) for scaling in scalings]), dtype)
        result = parts[0].scaling if len(scalings) == 1 else next(_read_as(node.output), widest)
        rescaled = [codes for part in parts if (codes := self._rescaled(part, result))]
        return self._redone(node, rescaled, result) if len(rescaled) == len(parts) else None

    def _arithmetic(self, node: Node, dtype: DType) -> Codes | None:
        op, operands = node.op, [self._operand(x, dtype) for x in node.inputs]
        assert isinstance(op, Primitive)
        # Sums and products are largest at the ends of their operands' ranges. An activation may be so at any code.
        count = 256 if len(operands) == 1 else 2
        points = [_points(x, codes.scaling, count) for x, codes in zip(node.inputs, operands, strict=True)]
        reached = np.concatenate([np.ravel(op.evaluate(*point)) for point in itertools.product(*points)])
        results = *_read_as(node.output), _spanning(reached, dtype)
        if isinstance(unwrapped(op), Mul) and any(_is_spoilt(x.constant) for x in node.inputs):
            return self._by_channel(node, *results)
        return self._redone(node, operands, *results)

    def _by_channel(self, node: Node, *results: Quantization) -> Codes | None:
        """Factors that one scale would spoil each get their own, as the weights of a depthwise convolution."""
        step = affine(node)
        if step is None or step.x.rank != 4 or (vectors := step.along(3)) is None:
            return None
        factors = vectors[0]
        scales = np.where(factors, abs(factors), abs(factors).max()).astype(FLOAT32) / 127
        codes = self.b.create_const(127 * np.sign(factors).reshape(-1, 1, 1, 1), INT8)
        data = [self.twins[step.x], Codes(codes, Quantization.of(scales, np.zeros(len(scales), INT8), 0))]
        layer = ChannelsLast(op=one_tap(4, len(factors)))
        return next(filter(None, (self._on_codes(layer, data, result) for result in results)), None)

    def _operand(self, x: Value, dtype: DType) -> Codes:
        return self.twins[x] if x.constant is None else self._constant(x.constant, dtype)

    def _constant(self, array: Array, dtype: DType) -> Codes:
        scaling = _spanning(array, dtype)
        return Codes(self.b.create_const(Quantize().evaluate(array, *scaling.operands), dtype), scaling)

    def _redone(self, node: Node, data: Sequence[Codes], *results: Quantization) -> Codes | None:
        """Redo an op on codes, with the first of these scales for its result that LiteRT takes."""
        assert isinstance(node.op, Primitive)
        attempts = (self._on_codes(node.op, data, result, node.inputs[len(data) :]) for result in results)
        return next(filter(None, attempts), None)

    def _rescaled(self, x: Codes, wanted: Quantization) -> Codes | None:
        """XNNPACK's QUANTIZE rounds the ratio of two scales, and so this multiplies by one."""
        x = self._retyped(x, wanted.dtype)
        if x.scaling == wanted:
            return x
        return self._on_codes(Mul(), [x, self._constant(np.ones((), FLOAT32), wanted.dtype)], wanted)

    def _retyped(self, x: Codes, dtype: DType) -> Codes:
        if x.scaling.dtype == dtype:
            return x
        result = _in_dtype(x.scaling, dtype)
        op = OnCodes(op=Cast(dtype=FLOAT32), quantizations=(x.scaling,), result=result)
        return Codes(self.b.create_base_op(op, [x.value]), result)

    def _on_codes(
        self, op: Primitive, data: Sequence[Codes], result: Quantization, others: Sequence[Value] = ()
    ) -> Codes | None:
        quantizations = (*(x.scaling for x in data), *[None] * len(others))
        wrapper = OnCodes(op=op, quantizations=quantizations, result=result)
        y = self.b.create_base_op(wrapper, [*(x.value for x in data), *others])
        return None if y.producer.is_computation and self.target.objection(y.producer) else Codes(y, result)


def _needed_by_readers(x: Value) -> Quantization | None:
    """Give the scale of x's own quantizer, or else one that fills those behind the steps that read x."""
    if own := list(_quantizers_of(x)):
        return max(own, key=lambda scaling: scaling.scales)
    ends = []
    for user in (user for user in x.users if not isinstance(user.op, ShapeOf)):
        step = affine(user) if user.is_computation else None
        is_followed = step.scale.all() if step else user.is_computation and picked_from(user)
        if not is_followed or (later := _needed_by_readers(user.output)) is None:
            return None
        ends += [np.ravel((end - step.shift) / step.scale if step else end) for end in _ends(later)]
    return _spanning(np.concatenate(ends), later.dtype) if ends and later else None


def _fixed_scale(node: Node, dtype: DType) -> Quantization | None:
    grid = None if isinstance(node.op, Softmax) and node.op.log else _FIXED_GRIDS.get(type(node.op))
    return grid and _on_grid(grid, dtype)


def _quantizers_of(x: Value) -> Iterator[Quantization]:
    scalings = (quantization_of(user) for user in x.users if isinstance(user.op, Quantize))
    return (scaling for scaling in scalings if scaling is not None and scaling.axis is None)


def _read_as(x: Value) -> Iterator[Quantization]:
    """Yield the scale of the quantizer that alone reads x, if one does."""
    return _quantizers_of(x) if x.has_one_use else iter(())


def _ends(scaling: Quantization) -> Array:
    ends: Array = Dequantize().evaluate(np.array([lowest(scaling.dtype), highest(scaling.dtype)]), *scaling.operands)
    return ends


def _spanning(numbers: Array, dtype: DType) -> Quantization:
    return _on_grid(Grid.over(float(numbers.min(initial=0)), float(numbers.max(initial=0)), Scheme()), dtype)


def _on_grid(grid: Grid, dtype: DType) -> Quantization:
    return _in_dtype(Quantization(INT8, (float(np.float32(grid.scale)),), (grid.zero_point,)), dtype)


def _in_dtype(scaling: Quantization, dtype: DType) -> Quantization:
    """Give the same numbers in the other dtype of 8 bits."""
    shift = int(lowest(dtype)) - int(lowest(scaling.dtype))
    return Quantization(dtype, scaling.scales, tuple(zero + shift for zero in scaling.zero_points))


def _points(x: Value, scaling: Quantization, count: int) -> list[Array]:
    low, high = _ends(scaling)
    return list(np.linspace(low, high, count, dtype=FLOAT32)[:, None]) if x.constant is None else [x.constant]


def _has_infinity(node: Node) -> bool:
    """Or a NaN. No scale holds either."""
    return not all(np.isfinite(x.constant).all() for x in node.inputs if x.constant is not None)


def _is_spoilt(factors: Array | None) -> bool:
    """Tell whether constant factors are too uneven for one scale."""
    if factors is None:
        return False
    (scale,) = _spanning(factors, INT8).scales
    return not np.allclose(np.rint(factors / scale) * scale, factors, rtol=_FACTOR_TOLERANCE, atol=0)
