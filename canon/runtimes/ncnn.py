"""ncnn, with its default options, as an app has it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from canon.errors import RunError
from canon.formats.base import Format
from canon.formats.ncnn.ports import PortRecord
from canon.formats.ncnn.reading import find_weights, read_ports
from canon.ir.dtypes import FLOAT32, INT32, Array, is_integer
from canon.runtimes.base import Runtime
from canon.support.late import late


def _format() -> Format[Any]:
    from canon.formats.ncnn.format import NcnnFormat

    return NcnnFormat()


class Ncnn(Runtime):
    name, module, requirement = "ncnn", "ncnn", "ncnn"
    tested_on = "20241226 to 20261020, and on emulated Arm"
    format = late(_format)
    precision = "float32"

    def load(self, path: Path) -> None:
        import ncnn

        self._ports, self._net = read_ports(path), ncnn.Net()
        self._net.opt.num_threads = self.threads() or self._net.opt.num_threads
        if self._net.load_param(str(path)):
            raise RunError("it rejects the layers")
        weights = find_weights(path)
        if self._net.load_model(str(weights)):
            raise RunError(f"its weights, {weights.name}, are missing or damaged")

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        blobs = self.extract({name: _as_blob(name, record, feeds[name]) for name, record in self._ports.inputs.items()})
        return list(map(_as_tensor, self._ports.outputs.values(), blobs))

    def extract(self, blobs: Mapping[str, Array]) -> list[Array]:
        """Run the net on blobs, as an app does."""
        import ncnn

        results = []
        with self._net.create_extractor() as extractor:
            for name, array in blobs.items():
                extractor.input(name, ncnn.Mat(array).clone())  # A Mat does not own an array's memory.
            for name in self._ports.outputs:
                status, blob = extractor.extract(name)
                if status or blob.empty():
                    raise RunError(f"it cannot compute {name!r} from these sizes and values, with status {status}")
                results.append(np.array(blob))
        return results


def _as_blob(name: str, record: PortRecord, array: Array) -> Array:
    if not array.size or (record.batch_axis is not None and array.shape[record.batch_axis] != 1):
        raise RunError(f"it takes one sample that is not empty, but {name!r} has the shape {list(array.shape)}")
    blob = np.ascontiguousarray(array, INT32 if is_integer(record.dtype) else FLOAT32)
    if is_integer(record.dtype) and not np.array_equal(blob.ravel(), array.ravel()):
        raise RunError(f"it takes integers as int32, which cannot hold those of {name!r}")
    return blob.reshape(record.blob_shape(array.shape))


def _as_tensor(record: PortRecord, blob: Array) -> Array:
    tensor = blob if record.batch_axis is None else np.expand_dims(blob, record.batch_axis)
    return tensor.reshape(tensor.shape[: len(record.shape)]).astype(record.dtype, copy=False)
