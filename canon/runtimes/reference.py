"""The evaluator that comes with the ONNX specification. It is written in numpy, and is slow."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from canon.errors import RunError
from canon.formats.onnx.reading import subgraphs
from canon.ir.dtypes import Array
from canon.runtimes.base import Runtime

# It implements DequantizeLinear only from this opset on.
_FIRST_DEQUANTIZING = 19


class OnnxReference(Runtime):
    name, module, requirement, tested_on = "onnx.reference", "onnx", "onnx", "1.24"
    is_simulator = True

    def load(self, path: Path) -> None:
        import onnx.reference
        import onnx.version_converter

        model = onnx.load(path)
        nodes = [node for graph in subgraphs(model.graph) for node in graph.node]
        if any(node.op_type in ("GRU", "LSTM", "RNN") and any(node.input[4:5]) for node in nodes):
            raise RunError("it ignores the lengths of sequences, so its answers would be wrong")
        opset = next(entry.version for entry in model.opset_import if not entry.domain)
        if opset < _FIRST_DEQUANTIZING and any(node.op_type == "DequantizeLinear" for node in nodes):
            model = onnx.version_converter.convert_version(model, _FIRST_DEQUANTIZING)
        self._evaluator = onnx.reference.ReferenceEvaluator(model)

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        with np.errstate(all="ignore"):
            results = self._evaluator.run(None, self.in_order(feeds))
        return [np.asarray(result) for result in results]
