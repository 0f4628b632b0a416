"""The simulator of Rockchip's rknn-toolkit2. It needs no board."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from canon.errors import RunError
from canon.files.working_folder import working_in
from canon.formats.base import Port
from canon.ir.dtypes import Array
from canon.metadata import CHIP_KEY, DISABLED_RULES_KEY, stored_lines
from canon.runtimes.base import Runtime

DEFAULT_CHIP = "rk3588"


class Simulator(Runtime):
    name, module, tested_on = "RKNN's simulator", "rknn", "2.5.0"
    requirement = '"rknn-toolkit2>=2.5" "setuptools<81"'
    precision = "pure float16"
    is_simulator = True

    def load(self, path: Path) -> None:
        self._path = path.resolve()
        self._built: dict[tuple[Any, ...], Any] = {}
        shapes = tuple(port.shape for port in self.interface.inputs)
        if all(shape is not None and None not in shape for shape in shapes):
            self._built[shapes] = self._build(shapes)

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        arrays = [feeds[port.name] for port in self.interface.inputs]
        shapes = tuple(array.shape for array in arrays)
        if shapes not in self._built:
            self._built = {shapes: self._build(shapes)}
        with _without_traceback():
            results = self._built[shapes].inference(arrays, data_format=["nchw"] * len(arrays))
        return [_as_declared(result, port) for result, port in zip(results, self.interface.outputs, strict=True)]

    def _build(self, shapes: tuple[Any, ...]) -> Any:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # The toolkit starts onnxruntime.
        from rknn.api import RKNN

        toolkit = RKNN()
        is_fixed = shapes == tuple(port.shape for port in self.interface.inputs)
        with tempfile.TemporaryDirectory() as scratch, working_in(scratch), _without_traceback():
            toolkit.config(
                target_platform=self.interface.metadata.get(CHIP_KEY, DEFAULT_CHIP),
                disable_rules=stored_lines(self.interface.metadata, DISABLED_RULES_KEY),
                dynamic_input=None if is_fixed else [[list(shape) for shape in shapes]],
            )
            status = toolkit.load_onnx(str(self._path)) or toolkit.build(do_quantization=False)
            status = status or toolkit.init_runtime()
        if status:
            raise RunError(f"rknn-toolkit2 gave the status {status}")
        return toolkit


@contextmanager
def _without_traceback() -> Iterator[None]:
    """The toolkit's errors hold their own traceback as text."""
    try:
        yield
    except ValueError as error:
        raise RunError(re.sub(r"(?m)^(Traceback .*|  .*)$", "", str(error)).strip()) from None


def _as_declared(result: Array, port: Port) -> Array:
    """It gives a single number as a vector, whatever its rank."""
    array = np.asarray(result, port.dtype)
    return array.reshape([1] * len(port.shape)) if array.size == 1 and port.shape is not None else array
