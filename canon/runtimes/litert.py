"""LiteRT, formerly TensorFlow Lite."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from canon.formats.base import Format
from canon.formats.litert.reading import moved_ports, quantized_ports
from canon.ir.dtypes import FLOAT32, Array
from canon.runtimes.base import Runtime
from canon.support.late import late


def _format() -> Format[Any]:
    from canon.formats.litert.format import LiteRtFormat

    return LiteRtFormat()


class LiteRt(Runtime):
    """It takes and gives arrays as the model does, even where the file has channels last or quantized edges."""

    name, module, requirement = "LiteRT", "ai_edge_litert", "ai-edge-litert"
    tested_on = "2.4.1, and tflite-runtime 2.14"
    format = late(_format)

    def load(self, path: Path) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._moved, self._quantized = moved_ports(self.interface.metadata), quantized_ports(self.interface.metadata)
        self._interpreter = Interpreter(str(path), num_threads=self.threads())
        self._inputs, self._outputs = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        self._allocated_for: list[tuple[int, ...]] | None = None
        if not any(-1 in port["shape_signature"] for port in self._inputs):
            self._allocate([tuple(port["shape"]) for port in self._inputs])

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        arrays = [self._as_input(np.asarray(feeds[port["name"]]), port) for port in self._inputs]
        if (shapes := [array.shape for array in arrays]) != self._allocated_for:
            self._allocate(shapes)
        for port, array in zip(self._inputs, arrays, strict=True):
            self._interpreter.set_tensor(port["index"], array)
        self._interpreter.invoke()
        return [self._as_output(self._interpreter.get_tensor(port["index"]), port) for port in self._outputs]

    def _allocate(self, shapes: list[tuple[int, ...]]) -> None:
        self._allocated_for = None
        for port, shape in zip(self._inputs, shapes, strict=True):
            if -1 in port["shape_signature"]:
                self._interpreter.resize_tensor_input(port["index"], shape, strict=True)
        self._interpreter.allocate_tensors()
        self._allocated_for = shapes

    def _as_input(self, array: Array, port: Mapping[str, Any]) -> Array:
        if port["name"] in self._quantized:
            from canon.primitives.quantize import Quantize

            scale, zero_point = port["quantization"]
            codes = Quantize().evaluate(array, np.array(scale, FLOAT32), np.array(zero_point, port["dtype"]))
            array = np.asarray(codes, port["dtype"])
        return np.moveaxis(array, 1, -1) if port["name"] in self._moved else array

    def _as_output(self, array: Array, port: Mapping[str, Any]) -> Array:
        if port["name"] in self._quantized:
            scale, zero_point = port["quantization"]
            array = (array.astype(FLOAT32) - zero_point) * scale
        return np.moveaxis(array, -1, 1) if port["name"] in self._moved else np.asarray(array)
