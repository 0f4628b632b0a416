"""Runs a bundle's parts in order. onnxruntime stands in for the device as well as the host."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from canon.bundles.folder import Folder, part_files
from canon.bundles.manifest import CONVERT_AGAIN, Manifest, PartEntry
from canon.errors import ModelError, OptionError, RunError
from canon.files import PathLike
from canon.files.onnx_proto import onnx_messages
from canon.formats.manifests import manifest_path
from canon.ir.dtypes import Array
from canon.ir.feeds import check_feeds
from canon.ir.types import TensorType
from canon.runtimes.onnxruntime import OnnxRuntime, import_onnxruntime

# For each input of a part: its name, its shape, and its bytes if it holds sizes.
_BuildKey: TypeAlias = tuple[tuple[str, tuple[int, ...], bytes | None], ...]


def open_bundle(folder: PathLike, *, cache_size: int = 4) -> Bundle:
    """Open the folder that `canon.convert(..., target="npu")` wrote.

    Where the model has dynamic sizes, each device part keeps its `cache_size` most recently used builds.
    """
    return Bundle(manifest_path(folder), cache_size)


class Bundle:
    """A partitioned model. It never writes to its folder, and several threads may run it at once."""

    def __init__(self, path: Path, cache_size: int) -> None:
        if type(cache_size) is not int or cache_size < 1:
            raise OptionError(f"cache_size is {cache_size!r}", "a whole number, at least 1")
        manifest = Manifest.read(path)
        self.input_types: dict[str, TensorType] = {entry.name: entry.type for entry in manifest.inputs}
        self.input_names = list(self.input_types)
        self.output_names = [entry.name for entry in manifest.outputs]
        self.metadata = dict(manifest.metadata)
        self.files = [path, *map(path.with_name, manifest.files)]
        for file in self.files[1:]:
            if not file.is_file():
                raise ModelError(f"the bundle's file {file} is missing", f"copy the whole folder, or {CONVERT_AGAIN}")

        import_onnxruntime()
        self._results = [entry.tensor for entry in manifest.outputs]
        self._runners = [_Runner(path.parent, part, cache_size) for part in manifest.parts]
        # The last part that reads each tensor.
        self._last_readers = {name: runner for runner in self._runners for name in runner.part.inputs}

    def run(self, feeds: Mapping[str, Any]) -> list[Array]:
        """Run on arrays given by input name, and give the outputs in the model's order."""
        tensors = check_feeds(self.input_types, feeds)
        for runner in self._runners:
            tensors |= runner.run({name: tensors[name] for name in runner.part.inputs})
            for name in runner.part.inputs:
                if self._last_readers[name] is runner and name not in self._results:
                    del tensors[name]
        return [tensors[name].copy() if self._results.count(name) > 1 else tensors[name] for name in self._results]

    def cache_info(self) -> dict[str, int]:
        """Count, over all device parts, the runs that found a build, the builds made, and those now kept."""
        infos = [runner.build.cache_info() for runner in self._runners]
        return {
            "hits": sum(info.hits for info in infos),
            "builds": sum(info.misses for info in infos),
            "kept": sum(info.currsize for info in infos),
        }


class BundleRuntime(OnnxRuntime):
    format = Folder()

    @classmethod
    def options(cls) -> Any:
        """An idle part must neither spin nor hold memory."""
        options = super().options()
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return options

    def load(self, path: Path) -> None:
        self._bundle, self._models = open_bundle(path), part_files(path)

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        return self._bundle.run(feeds)


class _Runner:
    def __init__(self, folder: Path, part: PartEntry, cache_size: int) -> None:
        self.part, path = part, folder.absolute() / part.file
        # A template is read at once, so that replacing the bundle on disk does not disturb one that is open.
        try:
            if part.rebuilt:
                template, self._fixed = path.read_bytes(), None
                graph = onnx_messages().Model.FromString(template).graph
                ports = graph.input, graph.output
            else:
                template, self._fixed = b"", BundleRuntime.start(path)
                ports = self._fixed.get_inputs(), self._fixed.get_outputs()
        except Exception as error:  # onnxruntime's errors share no other base.
            raise ModelError(f"the bundle's file {path} cannot be loaded: {error}", CONVERT_AGAIN) from None
        if [[port.name for port in side] for side in ports] != [part.inputs, part.outputs]:
            raise ModelError(f"{path} does not have the inputs and outputs that the manifest lists", CONVERT_AGAIN)
        self.build = functools.lru_cache(cache_size)(lambda key: BundleRuntime.start(path, _pinned(template, key)))

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        part = self.part
        key = ((name, x.shape, x.tobytes() if name in part.sizes else None) for name, x in feeds.items())
        try:
            session = self._fixed or self.build(tuple(key))
            results = session.run(None, {name: array for name, array in feeds.items() if name not in part.sizes})
        except Exception as error:
            shapes = ", ".join(str(list(array.shape)) for array in feeds.values())
            hint = "check that the inputs have sizes and values that the model accepts"
            raise RunError(f"onnxruntime cannot run {part.file} for inputs of shapes {shapes}: {error}", hint) from None
        return dict(zip(part.outputs, results, strict=True))


def _pinned(template: bytes, key: _BuildKey) -> bytes:
    """Give the model in which every input has a fixed shape, and those that hold sizes are constants."""
    model = onnx_messages().Model.FromString(template)
    inputs = {info.name: info for info in model.graph.input}
    for name, shape, content in key:
        tensor_type = inputs[name].type.tensor_type
        if content is None:
            for dimension, size in zip(tensor_type.shape.dim, shape, strict=True):
                dimension.Clear()
                dimension.dim_value = size
        else:
            model.graph.initializer.add(name=name, dims=shape, data_type=tensor_type.elem_type, raw_data=content)
            model.graph.input.remove(inputs[name])
    for info in model.graph.output:
        for dimension in info.type.tensor_type.shape.dim:
            dimension.ClearField("dim_param")
    pinned: bytes = model.SerializeToString()
    return pinned
