"""onnxruntime, which is optional and slow to import."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from canon.errors import RunError
from canon.formats.onnx.reading import read_onnx
from canon.ir.dtypes import Array
from canon.runtimes.base import Runtime


def import_onnxruntime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise RunError(f"running an ONNX file needs onnxruntime: {error}", "pip install onnxruntime") from None
    module: ModuleType = onnxruntime
    return module


class OnnxRuntime(Runtime):
    name, module, requirement, tested_on = "onnxruntime", "onnxruntime", "onnxruntime", "1.23 and 1.32"

    @classmethod
    def options(cls) -> Any:
        options = import_onnxruntime().SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = cls.threads() or 0
        return options

    @classmethod
    def start(cls, path: Path, changed: bytes | None = None) -> Any:
        """Give a session on the CPU, for a file or for a changed copy of it that shares its external weights."""
        options = cls.options()
        if changed is not None:
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
        return import_onnxruntime().InferenceSession(changed or str(path), options, ["CPUExecutionProvider"])

    def load(self, path: Path) -> None:
        self._session, self._models = self.start(path), [path]

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        return list(self._session.run(None, self.in_order(feeds)))

    def inner_tensors(self, feeds: Mapping[str, Array], names: Collection[str]) -> dict[str, Array]:
        known = dict(feeds)
        for path in self._models:
            model = read_onnx(path)
            made = {name for node in model.graph.node for name in node.output}
            for name in made.intersection(names) - {info.name for info in model.graph.output}:
                model.graph.output.add(name=name)
            session = self.start(path, model.SerializeToString())
            results = session.run(None, {value.name: known[value.name] for value in session.get_inputs()})
            known.update(zip((info.name for info in model.graph.output), results, strict=True))
        return {name: known[name] for name in names if name in known}


class AsWritten(OnnxRuntime):
    """Stands in for a runtime that cannot be started here. Without its optimizer, each op means what ONNX says."""

    @classmethod
    def options(cls) -> Any:
        options = super().options()
        options.graph_optimization_level = import_onnxruntime().GraphOptimizationLevel.ORT_DISABLE_ALL
        return options
