"""How a model takes pictures, and what its answer is. This travels in the metadata of a graph, and of its file."""

from __future__ import annotations

import math
import shlex
from collections.abc import Mapping
from typing import ClassVar, Literal, TypeAlias

from pydantic import FiniteFloat, PositiveInt

from canon.builder import Builder
from canon.errors import OptionError
from canon.ir.graph import Value
from canon.metadata import PREPROCESSING_KEY
from canon.pictures.canvas import Canvas
from canon.pictures.records import Stored
from canon.pictures.steps import Normalize, ResizeShort, Resizing, Step

NAME_THE_STEPS = (
    "--preprocess with a toolkit's YAML file or a preprocessor_config.json, "
    "or with ppocr-det, ppocr-rec, ppocr-cls or imagenet"
)

# What an input takes: the pixels, ones for all of them, or what `Canvas.told` tells a detector.
Role: TypeAlias = Literal[
    "image", "pixel_mask", "im_shape", "scale_factor", "im_size", "im_size_and_1", "im_info", "box_scale"
]
Kind: TypeAlias = Literal["text", "labels", "boxes", "mask", "tensors", "page"]
_IN_VERSION_1 = {
    *(None, "text", "labels", "boxes", "mask", "tensors"),
    *("image", "im_shape", "scale_factor"),
    *("colours", "normalize", "unrounded", "letterbox", "zoom", "surround", "crop", "pad"),
    *("resize", "resize_side", "resize_within", "resize_page", "resize_line"),
    *("nearest", "linear", "cubic", "area", "antialiased_linear", "antialiased_cubic"),
}


class Preprocessing(Stored):
    key: ClassVar = PREPROCESSING_KEY
    newest: ClassVar = 2

    version: Literal[1, 2] = 1
    steps: tuple[Step, ...] = ()
    layout: Literal["nchw", "nhwc"] = "nchw"
    # The name of the model's input for each role that it has.
    inputs: dict[Role, str] = {}  # noqa: RUF012
    # Whether the steps are part of the graph, whose image input then takes the picture as it is.
    embedded: bool = False
    # The height and width of the pictures that such a graph takes, if they are fixed.
    picture_size: tuple[PositiveInt, PositiveInt] | None = None
    # Why the side file's steps cannot be followed. That matters only once a picture is given.
    refusal: str | None = None
    answer: Kind | None = None
    # The least score of a box that is shown, of a pixel of a mask, or of each of several labels.
    threshold: FiniteFloat | None = None

    @classmethod
    def required_in(cls, metadata: Mapping[str, str]) -> Preprocessing:
        """Give steps that can be followed, or say why there are none."""
        found = cls.stored_in(metadata)
        if found is None:
            raise OptionError("the preprocessing of this model is unknown, so it cannot take an image", NAME_THE_STEPS)
        found.check()
        return found

    def check(self) -> None:
        if self.refusal is not None:
            raise OptionError(f"cannot preprocess an image: {self.refusal}", NAME_THE_STEPS)

    def check_takes_picture(self, name: str) -> None:
        if name != (image := self.inputs.get("image")):
            raise OptionError(f"the model has no image input named {name!r}", "--input " + shlex.quote(f"{image}=FILE"))

    @property
    def level(self) -> float:
        """The most that one level of 255 comes to, after the steps."""
        normalizing = (step for step in self.steps if isinstance(step, Normalize))
        return math.prod(abs(step.scale) / min(map(abs, step.std)) for step in normalizing)

    @property
    def needs_picture_size(self) -> bool:
        """Whether a size hangs on float64's errors in a way that no graph of float32 follows."""
        return any(isinstance(step, ResizeShort) and step.long is not None for step in self.steps)

    def versioned(self) -> Preprocessing:
        used: set[str | None] = {self.answer, *self.inputs, *(step.step for step in self.steps)}
        used |= {step.method for step in self.steps if isinstance(step, Resizing)}
        return self.model_copy(update={"version": 1 if used <= _IN_VERSION_1 else 2})

    def apply(self, b: Builder, pixels: Value, *, by_formula: bool = False) -> Canvas:
        """Add the steps to a graph. `pixels` are RGB in float32[1, 3, height, width]."""
        canvas = Canvas(b, pixels, by_formula=by_formula)
        for step in self.steps:
            step.apply(canvas)
        return canvas
