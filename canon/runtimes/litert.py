"""LiteRT, formerly TensorFlow Lite."""

from __future__ import annotations

import json
import struct
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from canon.errors import ModelError, RunError
from canon.files.memory_map import map_file
from canon.formats.litert.schema import IDENTIFIER, TENSOR_TYPES
from canon.ir.dtypes import Array, as_dtype
from canon.metadata import CHANNELS_LAST_KEY, TARGET_KEY
from canon.runtimes.base import Runtime
from canon.runtimes.interface import Interface, Port

if TYPE_CHECKING:
    from canon.formats.litert.reading import Record

_DTYPES = {code: name for name, code in TENSOR_TYPES.items()}


class LiteRt(Runtime):
    """It takes and gives arrays as the Paddle model does, even where the file has channels last."""

    name, module, requirement = "LiteRT", "ai_edge_litert", "ai-edge-litert"
    tested_on = "2.4.1, and tflite-runtime 2.14"

    @classmethod
    def describe(cls, path: Path) -> Interface:
        try:
            return _read_interface(map_file(path))
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}", "check the path") from None
        except (struct.error, LookupError, TypeError, ValueError):
            raise ModelError(f"{path} is not a LiteRT file, or is damaged", "convert the model again") from None

    def load(self, path: Path) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._moved = _moved(self.interface.metadata)
        try:
            self._interpreter = Interpreter(str(path), num_threads=self.threads())
            self._interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise RunError(str(error), "convert the model again") from None
        self._inputs, self._outputs = self._interpreter.get_input_details(), self._interpreter.get_output_details()

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        try:
            for port in self._inputs:
                self._interpreter.set_tensor(port["index"], self._with_axis_moved(feeds[port["name"]], port, 1, -1))
            self._interpreter.invoke()
        except (RuntimeError, ValueError) as error:
            hint = "check that the inputs have the sizes that the file was made for, and values that the model accepts"
            raise RunError(str(error), hint) from None
        return [
            self._with_axis_moved(self._interpreter.get_tensor(port["index"]), port, -1, 1) for port in self._outputs
        ]

    def _with_axis_moved(self, array: Array, port: Mapping[str, Any], source: int, destination: int) -> Array:
        return np.moveaxis(array, source, destination) if port["name"] in self._moved else np.asarray(array)


def _read_interface(data: Any) -> Interface:
    from canon.formats.litert.reading import Record

    if bytes(data[4:8]) != IDENTIFIER:
        raise ValueError("the identifier is missing")
    model = Record.root(data)
    entries = (model.item("metadata", i, "Metadata") for i in range(model.count("metadata")))
    metadata = {entry.bytes("name").decode(): _text(data, model, entry.number("buffer")) for entry in entries}
    main, moved = model.item("subgraphs", 0, "SubGraph"), _moved(metadata)

    def ports(side: str) -> list[Port]:
        found = (_port(main.item("tensors", index, "Tensor")) for index in main.integers(side))
        return [_channels_first(port) if port.name in moved else port for port in found]

    graphs = (model.item("subgraphs", i, "SubGraph") for i in range(model.count("subgraphs")))
    tensors = (graph.item("tensors", i, "Tensor") for graph in graphs for i in range(graph.count("tensors")))
    precisions = frozenset(filter(None, map(_precision, tensors)))
    return Interface(ports("inputs"), ports("outputs"), metadata, precisions, is_canons=TARGET_KEY in metadata)


def _precision(tensor: Record) -> str | None:
    """Quantized weights alone leave the arithmetic exact."""
    if tensor.has("quantization") and not tensor.number("buffer") and _DTYPES[tensor.number("type")].endswith("int8"):
        return "quantized"
    dtype = _DTYPES[tensor.number("type")]
    return dtype if dtype.startswith("float") else None


def _text(data: Any, model: Record, index: int) -> str:
    buffer = model.item("buffers", index, "Buffer")
    start = buffer.number("offset")
    return (buffer.bytes("data") or bytes(data[start : start + buffer.number("size")])).decode(errors="replace")


def _port(tensor: Record) -> Port:
    shape = tuple(None if size < 0 else size for size in tensor.integers("shape_signature") or tensor.integers("shape"))
    return Port(tensor.bytes("name").decode(), as_dtype(_DTYPES[tensor.number("type")]), shape)


def _channels_first(port: Port) -> Port:
    batch, *spatial, channels = port.shape or ()
    return replace(port, shape=(batch, channels, *spatial))


def _moved(metadata: Mapping[str, str]) -> list[str]:
    return list(json.loads(metadata.get(CHANNELS_LAST_KEY, "[]")))
