"""Opens a converted file on the runtime that it was made for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from canon import registry
from canon.bundles.bundle import BundleRuntime
from canon.errors import ModelError, OptionError
from canon.formats.base import Interface, Port
from canon.formats.manifests import is_ocr_folder
from canon.formats.ocr_folder import OcrManifest, folder_files
from canon.ir import sizes
from canon.ir.dtypes import Array
from canon.ir.feeds import check_feeds
from canon.ir.types import TensorType
from canon.metadata import TARGET_KEY, narrowed_feeds
from canon.options import Options
from canon.pipeline.choice import choose_target, with_target_for
from canon.runtimes.base import Runtime
from canon.runtimes.isolation import Isolated
from canon.runtimes.onnxruntime import OnnxRuntime


@dataclass(frozen=True)
class Converted:
    """A file that is loaded, in a process of its own."""

    path: Path
    interface: Interface
    process: Isolated

    @property
    def runtime(self) -> type[Runtime]:
        return self.process.runtime

    @property
    def files(self) -> list[Path]:
        """Those that it may consist of, which no output must replace."""
        return folder_files(self.path) if is_ocr_folder(self.path) else self.runtime.format.files(self.path)

    @property
    def output_names(self) -> list[str]:
        return [port.name for port in self.interface.outputs]

    @property
    def input_types(self) -> dict[str, TensorType]:
        return {port.name: _type_of(port, None) for port in self.interface.inputs}

    def run(self, feeds: Mapping[str, Any]) -> list[Array]:
        return self.process.run(self._checked(feeds))

    def time(self, feeds: Mapping[str, Any]) -> float:
        return self.process.time(self._checked(feeds))

    def _checked(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """Not every runtime checks its inputs, so that is done here."""
        types = {port.name: _type_of(port, feeds.get(port.name)) for port in self.interface.inputs}
        return check_feeds(types, narrowed_feeds(self.interface.metadata, feeds))


@contextmanager
def open_converted(path: Path, options: Options | None = None, threads: int | None = None) -> Iterator[Converted]:
    """The runtime is that of the options' target, or else of the target that the file records."""
    with Isolated(runtime_for(path, options or Options()), threads=threads) as process:
        yield Converted(path, process.load(path), process)


def is_converted(path: Path) -> bool:
    """Tell a converted file or a bundle from a Paddle model. An ONNX file may serve as either."""
    if _common_runtime(path) is not None or is_ocr_folder(path):
        return True
    return path.is_file() and with_target_for(path, Options()).target is not None


def is_onnx_file(path: Path) -> bool:
    return _common_runtime(path) is OnnxRuntime


def is_foreign_onnx(path: Path) -> bool:
    """Tell an ONNX file that canon did not write."""
    try:
        return is_onnx_file(path) and not OnnxRuntime.describe(path).is_canons
    except ModelError:  # The importer says better what is wrong with it.
        return True


def runs_as_it_is(path: Path, options: Options) -> bool:
    """Tell whether the runtime of the options' target reads files of this format."""
    runtime = choose_target(options).runtime
    return runtime is not None and runtime.format.recognizes(path)


def runtime_for(path: Path, options: Options) -> type[Runtime]:
    if is_ocr_folder(path) and options.target is None:
        options = replace(options, target=_known_target(OcrManifest.read(path).target, path))
    common = _common_runtime(path)
    target = options.target if common else with_target_for(path, options).target
    reader = common or OnnxRuntime
    if target is None and (target := _recorded_target(path, reader)) is None:
        return reader
    return choose_target(replace(options, target=target, opset=None)).require_runtime()


def _common_runtime(path: Path) -> type[Runtime] | None:
    """These run the files that belong to no one target."""
    return next((runtime for runtime in (BundleRuntime, OnnxRuntime) if runtime.format.recognizes(path)), None)


def _recorded_target(path: Path, reader: type[Runtime]) -> str | None:
    name = reader.describe(path).metadata.get(TARGET_KEY)
    return name and _known_target(name, path)


def _known_target(name: str, path: Path) -> str:
    if name not in registry.targets:
        raise OptionError(
            f"{path} was made for the target {name!r}, which this canon does not have",
            "load its plugin with --plugin, or choose a runtime with --target",
        )
    return name


def _type_of(port: Port, given: Any) -> TensorType:
    shape = (None,) * getattr(given, "ndim", 0) if port.shape is None else port.shape
    return TensorType(port.dtype, tuple(sizes.unknown() if size is None else size for size in shape))
