"""What is being judged: a file from any converter, on its own runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

from canon.errors import RunError
from canon.formats.interface import Port
from canon.ir.dtypes import INT64, Array
from canon.metadata import narrowed_feeds, narrowed_names
from canon.runtimes.onnxruntime import OnnxRuntime
from canon.tools.converted import Converted
from canon.tools.verification.comparison import coarsest, precision_named


class Subject:
    def __init__(self, file: Converted) -> None:
        self.file, interface = file, file.interface
        # Each input's sizes, with a name for a dynamic one; or None if the file does not give its rank.
        self.inputs = {port.name: _sizes(port) for port in interface.inputs}
        self.output_names, self.metadata = file.output_names, interface.metadata
        self.is_canons, self.is_random = interface.is_canons, interface.is_random
        names = (*(interface.precisions or ["float32"]), file.runtime.precision)
        self.precision = coarsest(*map(precision_named, names))
        # Only onnxruntime is asked for inner tensors: others change what they fuse, or fail, when one is an output.
        self.tensor_names = interface.tensor_names if issubclass(file.runtime, OnnxRuntime) else frozenset()

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        """Take and give the model's own dtypes, where the file says that it has narrowed them."""
        results = self.file.process.run(narrowed_feeds(self.metadata, {name: feeds[name] for name in self.inputs}))
        narrowed = narrowed_names(self.metadata)
        named = zip(self.output_names, results, strict=True)
        return [array.astype(INT64) if name in narrowed else array for name, array in named]

    def probe(self, feeds: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        """Give those of these inner tensors that can be reached."""
        with suppress(RunError):
            return self.file.process.inner_tensors(narrowed_feeds(self.metadata, feeds), names)
        return {}


def _sizes(port: Port) -> list[int | str] | None:
    if port.shape is None:
        return None
    names = port.size_names or ("",) * len(port.shape)
    return [name if size is None else size for size, name in zip(port.shape, names, strict=True)]
