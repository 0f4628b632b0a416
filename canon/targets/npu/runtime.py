"""A bundle, as a runtime's file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from canon.formats.interface import Interface, Port
from canon.formats.onnx.reading import read_onnx_interface
from canon.ir.dtypes import Array
from canon.ir.types import TensorType
from canon.runtimes.onnxruntime import OnnxRuntime
from canon.targets.npu.bundle import open_bundle
from canon.targets.npu.manifest import manifest_path, read_manifest


class BundleRuntime(OnnxRuntime):
    @staticmethod
    def parts(path: Path) -> list[Path]:
        manifest = manifest_path(path)
        return [manifest.with_name(part.file) for part in read_manifest(manifest).parts]

    @classmethod
    def describe(cls, path: Path) -> Interface:
        manifest = read_manifest(manifest_path(path))
        parts = [read_onnx_interface(file) for file in cls.parts(path)]
        results = {port.name: port for part in parts for port in part.outputs}
        return Interface(
            inputs=[_port(entry.name, entry.type) for entry in manifest.inputs],
            outputs=[replace(results[entry.tensor], name=entry.name) for entry in manifest.outputs],
            metadata=manifest.metadata,
            precisions=frozenset(name for part in parts for name in part.precisions),
            is_random=any(part.is_random for part in parts),
            tensor_names=frozenset(name for part in parts for name in part.tensor_names),
        )

    def load(self, path: Path) -> None:
        self._bundle = open_bundle(path)

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        return self._bundle.run(feeds)


def _port(name: str, type_: TensorType) -> Port:
    shape = tuple(size if isinstance(size, int) else None for size in type_.shape)
    return Port(name, type_.dtype, shape, tuple("" if isinstance(size, int) else str(size) for size in type_.shape))
