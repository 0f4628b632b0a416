"""ONNX as for onnxruntime, but for the two workarounds that cannot be said in primitives."""

from __future__ import annotations

from collections.abc import Sequence

from canon.formats.onnx.writer import Name, OnnxGraph, OnnxWriter
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Graph
from canon.ir.types import TensorType
from canon.primitives.detection_nms import NonMaxSuppression
from canon.targets.onnxruntime.kernels import OnnxRuntimeWriter
from canon.targets.web.uploads import hide_sizes_of_uploads


class WebWriter(OnnxRuntimeWriter):
    def subgraph(self, graph: Graph, captured: Sequence[Name], leading: Sequence[TensorType] = ()) -> OnnxGraph:
        written = super().subgraph(graph, captured, leading)
        hide_sizes_of_uploads(written, self.opset)
        return written


@WebWriter.form(NonMaxSuppression)
def _suppress(op: NonMaxSuppression, out: OnnxWriter, boxes: Name, eligible: Name) -> Name:
    """The usual form has a sum that runs backwards."""
    length = out.node("Gather", out.node("Shape", eligible), out.const(1))
    falling = out.node("Range", length, out.const(0), out.const(-1))
    return op.by_scores(out, boxes, out.node("Mul", out.cast(falling, FLOAT32), out.cast(eligible, FLOAT32)))
