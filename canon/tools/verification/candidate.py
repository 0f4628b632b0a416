"""What is being judged: a file from any converter, on its own runtime.

A file that prepares its pictures itself is judged in two parts: its steps, and the model behind them.
Two runtimes may round a resized pixel to different levels, which moves the outputs by more than float32's tolerance.
So the steps are held to one level, and the reference is fed what the file's own steps gave.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from canon.errors import OptionError, RunError
from canon.formats.base import Port
from canon.ir.dtypes import INT64, Array
from canon.ir.feeds import Feeds
from canon.metadata import narrowed_feeds, narrowed_names
from canon.options import Options
from canon.passes.preprocessing import prepared_name
from canon.pictures.aiming import prepared_shapes
from canon.pictures.preprocessing import Preprocessing
from canon.runtimes.onnxruntime import OnnxRuntime
from canon.tools.converted import Converted
from canon.tools.verification.comparison import coarsest, precision_named
from canon.tools.verification.results import Check


class Candidate:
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


def candidate_for(file: Converted) -> Candidate:
    preprocessing = Preprocessing.stored_in(file.interface.metadata)
    return EmbeddedCandidate(file, preprocessing) if preprocessing and preprocessing.embedded else Candidate(file)


class EmbeddedCandidate(Candidate):
    """It poses as a file with the model's inputs, and feeds the picture that it was last shown in their place."""

    def __init__(self, file: Converted, preprocessing: Preprocessing) -> None:
        super().__init__(file)
        self.preprocessing, self.image_name = preprocessing, preprocessing.inputs["image"]
        self._other_inputs = [name for name in self.inputs if name != self.image_name]
        for name, shape in prepared_shapes(preprocessing).items():
            self.inputs[name] = ["", *(size if isinstance(size, int) else "" for size in shape[1:])]
        if prepared_name(self.image_name) not in self.tensor_names:
            # The steps' result is out of reach, so the tolerance must cover a level here and there.
            self.precision = coarsest(self.precision, precision_named("float16"))
        self._picture: Array = np.zeros((0, 0, 3), np.uint8)

    def options_for_model(self, options: Options) -> Options:
        """The file's own steps count, and the picture's shape is not that of any input of the model."""
        size = self.preprocessing.picture_size
        shapes = {
            name: shape for name, shape in options.input_shapes.items() if size is None or tuple(shape) != (*size, 3)
        }
        return replace(options, input_shapes=shapes, preprocess=None)

    def take_picture(self, arrays: Feeds) -> Array:
        picture = np.asarray(arrays.pop(self.image_name, ()))
        if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] != 3 or not picture.size:
            raise OptionError(f"the file's input {self.image_name!r} takes uint8[height, width, 3]", "give an image")
        return picture

    def show(
        self, picture: Array, made: Feeds, arrays: Feeds, own_names: Mapping[str, str]
    ) -> tuple[Feeds, tuple[Check, ...]]:
        """Give the feeds for the reference, in place of those that canon `made`; and the faults of the file's steps."""
        if self.preprocessing.picture_size not in (None, picture.shape[:2]):
            taken = list(self.preprocessing.picture_size or ())
            message = f"it is {list(picture.shape[:2])}, but the file takes {taken}"
            raise OptionError(message, "an image of that height and width")
        if clashes := [name for name in arrays if own_names.get(name, name) in made]:
            raise OptionError(f"the file computes {clashes[0]!r} itself", "give only the image")
        self._picture = picture
        name, own_name = prepared_name(self.image_name), own_names[self.image_name]
        others = {other: arrays[other] for other in self._other_inputs if other in arrays}
        got = self.probe(others, [name]).get(name) if name in self.tensor_names else None
        if got is None:
            return made, ()
        if got.shape != made[own_name].shape:
            detail = (
                f"the preprocessing gives the shape {list(got.shape)}, and should give {list(made[own_name].shape)}"
            )
            return made, (Check(name, "mismatch", None, detail),)
        error = float(np.abs(got - made[own_name]).max())
        if not error <= self.preprocessing.level * 1.001:
            detail = f"the preprocessing is off by {error / self.preprocessing.level:.1f} levels of 255"
            return made, (Check(name, "mismatch", error, detail),)
        return made | {own_name: got}, ()

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        return self.file.process.run(self._with_picture(feeds))

    def probe(self, feeds: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        return super().probe(self._with_picture(feeds), names)

    def _with_picture(self, feeds: Mapping[str, Array]) -> Feeds:
        return {self.image_name: self._picture} | {name: feeds[name] for name in self._other_inputs if name in feeds}
