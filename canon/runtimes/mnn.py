"""MNN on the CPU. It runs only its own format, so its converter is part of loading."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from canon.errors import RunError
from canon.files.atomic_write import companion_of
from canon.files.working_folder import working_in
from canon.ir.dtypes import FLOAT32, INT32, UINT8, Array, is_float
from canon.metadata import GOAL_KEY
from canon.runtimes.base import Runtime


def compression_file(model: Path) -> Path:
    return companion_of(model, ".onnx", ".compression.json")


class Mnn(Runtime):
    name, module, requirement, tested_on = "MNN", "MNN", "MNN", "3.6.1"
    precision = "float32"

    def load(self, path: Path) -> None:
        import MNN

        inputs = [port.name for port in self.interface.inputs]
        outputs = [port.name for port in self.interface.outputs]
        # Large weights stay in a file beside the converted model, so the folder lives as long as the module.
        self._folder = tempfile.TemporaryDirectory()
        converted = Path(self._folder.name, "model.mnn")
        compression = compression_file(path.absolute())
        is_int8 = GOAL_KEY in self.interface.metadata and compression.is_file()
        convert_to_mnn(path.resolve(), converted, compression if is_int8 else None)
        self._manager = MNN.nn.create_runtime_manager(({"backend": 0, "numThread": self.threads() or 4},))
        self._module = MNN.nn.load_module_from_file(str(converted), inputs, outputs, runtime_manager=self._manager)

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        results = self._module.forward([_variable(port.name, feeds[port.name]) for port in self.interface.inputs])
        if len(results) != len(self.interface.outputs):
            raise RunError("it gave no results", "check the inputs, and that the file was made with --target mnn")
        return [_array(result).astype(port.dtype) for result, port in zip(results, self.interface.outputs, strict=True)]


def convert_to_mnn(source: Path, converted: Path, compression: Path | None) -> None:
    import _tools  # The `mnnconvert` command is this, and then uploads a usage log.

    flags = [] if compression is None else ["--compressionParamsFile", str(compression)]
    with working_in(converted.parent):
        _tools.mnnconvert(
            ["mnnconvert", "-f", "ONNX", "--modelFile", str(source), "--MNNModel", str(converted), *flags]
        )
    if not converted.exists():
        raise RunError("its converter does not take the file", "convert the model with --target mnn")


def _variable(name: str, array: Array) -> Any:
    """MNN holds every float as float32, and bools and integers as int32."""
    from MNN import expr

    if is_float(array.dtype):
        dtype, kind = FLOAT32, expr.float
    elif array.dtype == UINT8:
        dtype, kind = UINT8, expr.uint8
    else:
        dtype, kind = INT32, expr.int
        if (array.astype(INT32) != array).any():
            raise RunError(f"the input {name!r} has values past int32, and MNN has no int64", "use another target")
    variable = expr.placeholder(list(array.shape), expr.NCHW, kind)
    if array.size:
        variable.write(np.ascontiguousarray(array, dtype))
    return variable


def _array(variable: Any) -> Array:
    from MNN import expr

    plain = expr.convert(variable, expr.NCHW)
    # What `read` gives is a view of the variable's memory.
    return np.array(plain.read()).reshape(plain.shape) if all(plain.shape) else np.empty(plain.shape)
