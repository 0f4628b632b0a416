"""OpenVINO on the CPU. It reads ONNX files as they are."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path

from canon.ir.dtypes import Array
from canon.runtimes.base import Runtime


class OpenVino(Runtime):
    name, module, requirement, tested_on = "OpenVINO", "openvino", "openvino", "2026.5"
    precision = "float32"

    def load(self, path: Path) -> None:
        # Importing OpenVINO sends a usage event, unless this package cannot be imported.
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
        import openvino

        core = openvino.Core()
        settings: dict[str, int | str] = {"INFERENCE_NUM_THREADS": self.threads() or 0}
        # A file can forbid bfloat16, but not the float16 that is the default on Arm.
        if core.get_property("CPU", "INFERENCE_PRECISION_HINT") == openvino.Type.f16:
            settings["INFERENCE_PRECISION_HINT"] = "f32"
        self._request = core.compile_model(path, "CPU", settings).create_infer_request()

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        # On one thread, `infer` loses the error of a run that fails.
        self._request.start_async(self.in_order(feeds))
        self._request.wait()
        results = self._request.results
        return [results[port.name] for port in self.interface.outputs]
