"""The layers after an NMS. Those that treat each row by itself, as rescaling does, can take other rows instead."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from canon.builder import Builder
from canon.errors import OptionError
from canon.ir.dtypes import INT64, Array
from canon.ir.graph import Node, Value
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.detection_nms import count_coordinates
from canon.primitives.elementwise import Cast, Elementwise, Where
from canon.primitives.indexing import Gather
from canon.primitives.shape import Reshape, Squeeze, Unsqueeze
from canon.primitives.slicing import Concat, Slice, Split

_ELEMENT_BY_ELEMENT = (Elementwise, Where, Cast)


class Tail:
    """All that is computed from an NMS's results. `OptionError` is raised unless it goes row by row."""

    def __init__(self, nms: Node, mode: str) -> None:
        self._nms, self._mode = nms, mode
        self._coordinates = count_coordinates(nms.inputs[0].type)
        rows, index, counts = nms.outputs
        # For each value with a row for each detection, one row of bit masks: the columns that each element comes from.
        self._columns = 1 << np.arange(self._coordinates + 2)[None]
        self._sources = {rows: self._columns, index: np.ones((1, 1), INT64)}
        # The counts, and what is computed from them.
        self.counts = {counts}
        self._nodes: list[Node] = []
        for node in nms.graph.ordered():
            if node.is_computation and any(value in self for value in node.inputs):
                self._follow(node)

    def __contains__(self, value: Value) -> bool:
        return value in self._sources or value in self.counts

    def rebuild(self, replacements: Mapping[Value, Value]) -> dict[Value, Value]:
        """Add the layers again, on these values in place of the NMS's results. Give each old value's new one."""
        rebuilt = dict(replacements)
        for node in self._nodes:
            assert isinstance(node.op, Primitive)
            if all(value in rebuilt for value in node.inputs if value in self):
                with Builder.replacing(node) as b:
                    results = as_tuple(b.create_base_op(node.op, [rebuilt.get(value, value) for value in node.inputs]))
                rebuilt.update(zip(node.outputs, results, strict=True))
        return rebuilt

    def final_boxes(self) -> Value:
        """Give all of the NMS's boxes as they would reach the model's output."""
        boxes, (rows, *_) = self._nms.inputs[0], self._nms.outputs
        output, start = self._boxes_among_outputs()
        if output is rows:
            return boxes
        with Builder.replacing(self._nms) as b:
            every_box = b.pad(b.reshape(boxes, [-1, self._coordinates]), {1: (2, 0)})
            final = self.rebuild({rows: every_box})[output]
            return b.reshape(final[:, start : start + self._coordinates], boxes.shape)

    def _boxes_among_outputs(self) -> tuple[Value, int]:
        """Find an output with a box in each row, and its first column. Each coordinate must come from itself alone."""
        wanted = self._columns[:, 2:]
        for output in filter(self._sources.__contains__, self._nms.graph.outputs):
            sources = self._sources[output]
            for start in range(sources.shape[-1]):
                if np.array_equal(sources[..., start : start + self._coordinates], wanted):
                    return output, start
        raise self._refusal("no output of the model holds the corners of the NMS's boxes")

    def _follow(self, node: Node) -> None:
        self._nodes.append(node)
        if isinstance(node.op, _ELEMENT_BY_ELEMENT) and not any(value in self._sources for value in node.inputs):
            self.counts.add(node.output)
        elif self.counts.isdisjoint(node.inputs) and (sources := self._trace(node)) is not None:
            self._sources.update(zip(node.outputs, sources, strict=True))
        else:
            raise self._refusal(f"{node.origin} comes after the NMS, and does not treat each detection by itself")

    def _trace(self, node: Node) -> tuple[Array, ...] | None:
        """Give the sources of a node's results, or None if it does not go row by row."""
        op = node.op
        if isinstance(op, _ELEMENT_BY_ELEMENT):
            return self._combine(node)
        operands = [self._sources.get(value, value.constant) for value in node.inputs]
        moved = node.inputs if isinstance(op, Concat) else node.inputs[:1]
        if not _keeps_rows(node) or any(operand is None for operand in operands):
            return None
        if any((value in self) != (value in moved) for value in node.inputs):
            return None
        assert isinstance(op, Primitive)
        try:
            results = as_tuple(op.evaluate(*operands))
        except (ValueError, IndexError):
            return None
        return results if all(result.shape[:1] == (1,) for result in results) else None

    def _combine(self, node: Node) -> tuple[Array] | None:
        rank = node.output.rank
        masks = []
        for value in node.inputs:
            if value in self:
                if value.rank != rank:
                    return None
                masks.append(self._sources[value])
                continue
            rows, *others = (1,) * (rank - value.rank) + value.shape
            # A dynamic batch can broadcast against the detections only when it is 1.
            if isinstance(rows, int) and rows != 1:
                return None
            masks.append(np.zeros([1, *(size if isinstance(size, int) else 1 for size in others)], INT64))
        return (functools.reduce(np.bitwise_or, masks),)

    def _refusal(self, reason: str) -> OptionError:
        hint = "--nms exact, or end the model at its NMS with --outputs; `canon show MODEL` prints the names"
        return OptionError(f"the model cannot take --nms {self._mode}: {reason}", hint)


def _keeps_rows(node: Node) -> bool:
    """Tell whether an op only moves elements about within each row."""
    op = node.op
    if isinstance(op, Concat | Split | Gather):
        return op.axis != 0
    if isinstance(op, Slice | Squeeze | Unsqueeze):
        return 0 not in op.axes
    # A reshape that takes one row to one row, as its caller checks, does so for any number.
    return isinstance(op, Reshape) and node.inputs[1].type.elements[:1] in ((0,), (-1,))
