"""Reads pages with an OCR folder. Its networks run on their runtime, and the interpreter does what lies between."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from canon.builder import Builder
from canon.errors import RunError
from canon.formats.manifests import manifest_path
from canon.formats.ocr_folder import OcrManifest
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT32, UINT8, Array
from canon.ir.graph import Value
from canon.ir.types import TensorType
from canon.ocr.page import Networks, read_page
from canon.ocr.settings import IMAGE, OUTPUTS, Role
from canon.postprocessing.ctc import Best, best_of
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.interpreter import Schedule
from canon.runtimes.base import Runtime


class _Call(Primitive):
    network: Runtime

    foldable = False

    def infer(self, pixels: TensorType) -> list[TensorType]:
        return [
            TensorType(port.dtype, tuple(sizes.unknown() if size is None else size for size in port.shape or ()))
            for port in self.network.interface.outputs
        ]

    def evaluate(self, pixels: Array) -> list[Array]:
        (port,) = self.network.interface.inputs
        return self.network.run({port.name: pixels})


class OcrFolder(Runtime):
    def __init__(self, runtime: type[Runtime], path: Path) -> None:
        self._runtime, self.interface = runtime, runtime.describe(path)
        self.load(path)

    def load(self, path: Path) -> None:
        manifest, beside = OcrManifest.read(path), manifest_path(path).with_name
        networks = {role: self._runtime(beside(entry.files[0])) for role, entry in manifest.networks.items()}
        for role, entry in manifest.networks.items():
            interface = networks[role].interface
            if [port.name for port in (*interface.inputs, *interface.outputs)] != [entry.input, *entry.outputs]:
                raise RunError(f"{entry.files[0]} does not have the input and the outputs that the manifest lists")
        with Builder() as b:
            picture = b.input(IMAGE, UINT8, ["height", "width", 3])
            for name, value in zip(OUTPUTS, read_page(b, picture, manifest.between, _calls(b, networks)), strict=True):
                b.output(name, value)
        b.graph.remove_dead()
        self._schedule = Schedule(b.graph)

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        return self._schedule.run([feeds[IMAGE]])


def _calls(b: Builder, networks: Mapping[Role, Runtime]) -> Networks:
    def call(role: Role, pixels: Value) -> Any:
        return [result[0] for result in as_tuple(b.create_base_op(_Call, [pixels], network=networks[role]))]

    def recognise(pixels: Value) -> Best:
        *classes, scores = call("rec", pixels)
        return Best(b.create_cast(classes[0], INT32), b.create_cast(scores, FLOAT32)) if classes else best_of(b, scores)

    return Networks(
        det=lambda pixels: call("det", pixels)[0][0],
        rec=recognise,
        cls=(lambda pixels: call("cls", pixels)[0][1]) if "cls" in networks else None,
    )
