"""Builds a frontend graph in code: for an importer, a test, or a model that no file holds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from canon.builder import Builder
from canon.builder.core import Scope, share_captures
from canon.ir.dtypes import DType
from canon.ir.graph import Graph, Origin, Value
from canon.ir.ops import CAPTURED, LEGACY, FrontendOp
from canon.ir.types import UNTYPED

Operand = Value | Sequence[Value] | None


class FrontendBuilder:
    """Adds ops by name, unchecked. Their handlers give them meaning and types when the graph is canonicalized."""

    def __init__(self) -> None:
        self._b = Builder()
        self._count = 0

    @property
    def graph(self) -> Graph:
        """The graph that new ops go into: inside a region, its sub-graph."""
        return self._b.graph

    def input(self, name: str, dtype: DType | str, shape: Sequence[int | str | None]) -> Value:
        """Add an input. A name, -1 or None in the shape is a dynamic size."""
        return self._b.input(name, dtype, shape)

    def constant(self, array: Any, name: str | None = None) -> Value:
        """Add a weight, without copying it."""
        return self.graph.add_constant(np.asarray(array), name)

    def region(self, body: Callable[..., Sequence[Value]], arguments: int = 0) -> Scope:
        """Make a sub-graph for `ops`. `body` adds its ops and gives its results, and may read outer values."""
        return self._b.trace(body, [UNTYPED] * arguments)

    def op(self, name: str, /, *operands: Operand, **attributes: Any) -> Value:
        """Add an op with one result, such as `pd_op.matmul`. An operand may be a list, or None if it is left out."""
        return self.ops(name, operands, attributes)[0]

    def ops(
        self,
        name: str,
        operands: Sequence[Operand] | Mapping[Any, Operand],
        attributes: Mapping[str, Any] | None = None,
        results: int | Sequence[str] = 1,
        layer: str = "",
        *,
        regions: Sequence[Scope] = (),
        version: int | None = None,
        origin: Origin | None = None,
    ) -> tuple[Value, ...]:
        """Add an op with any number of results. For `legacy.NAME`, give the operands and the results by slot.

        `version` is the opset of an ONNX op, by default the newest. `origin` is its place in the model, for messages.
        """
        slots: list[tuple[str | int, Operand]] = [
            *(operands.items() if isinstance(operands, Mapping) else enumerate(operands))
        ]
        slots.append((CAPTURED, share_captures(regions)))
        reads = [(slot, v) for slot, given in slots for v in ([given] if isinstance(given, Value) else given or ())]
        writes: tuple[str | int, ...] = tuple(range(results)) if isinstance(results, int) else tuple(results)
        settings = {
            key: list(value) if isinstance(value, tuple) else value for key, value in (attributes or {}).items()
        }
        bodies = tuple(region.graph for region in regions)
        op = FrontendOp(name, settings, tuple(slot for slot, _ in reads), writes, bodies, version)
        origin = origin or Origin(name.removeprefix(LEGACY), self._count, layer)
        self._count += 1
        inputs = [self._b.local(value) for _, value in reads]
        return self.graph.add_op(op, inputs, [UNTYPED] * len(writes), origin).outputs

    def output(self, name: str, value: Value) -> None:
        self._b.output(name, value)
