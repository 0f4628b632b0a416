"""The mean and the deviation with which the chip prepares a picture itself, so that the app gives it uint8."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from canon.ir.dtypes import Array
from canon.ir.graph import Graph
from canon.legalization.passes import Fitting, target_pass
from canon.pictures import steps
from canon.pictures.preprocessing import Preprocessing
from canon.targets.rknn.chips import NATIVE_RANK

# These give the same, but for rounding, whether they come before the normalization or after it.
_INDIFFERENT = (steps.Resizing, steps.Crop, steps.CutTop, steps.Unrounded, steps.Tell, steps.BoxesInFractions)


class Levels(NamedTuple):
    """The input is (pixel - mean) / deviation, by channel."""

    input: str
    means: list[float]
    deviations: list[float]
    # The pixel that stands for what the steps pad with once they have normalized, if they do.
    padding: list[int] | None
    order: str

    @property
    def advice(self) -> str:
        padding = f", and padded with {self.padding}" if self.padding else ""
        return f"the .rknn takes {self.input!r} as uint8 {self.order} pixels: resized{padding}, but not normalized"


def levels_of(graph: Graph) -> Levels | None:
    """Give None unless all that the model's steps do to the levels can be left to the end."""
    told = Preprocessing.stored_in(graph.metadata)
    if told is None or told.refusal or told.embedded or told.layout != "nchw":
        return None
    name = told.inputs.get("image", "")
    image = graph.input_types.get(name)
    if image is None or image.rank != NATIVE_RANK or not isinstance(channels := image.shape[1], int):
        return None
    mean, deviation, padding, order = np.zeros(channels), np.ones(channels), None, "RGB"
    is_normalized = False
    for step in told.steps:
        if isinstance(step, steps.Normalize) and step.scale and {len(step.mean), len(step.std)} <= {1, channels}:
            unit = deviation / step.scale
            mean, deviation, is_normalized = mean + unit * step.mean, unit * step.std, True
        elif isinstance(step, steps.Colours) and step.to == "bgr":
            if order == "RGB":
                mean, deviation, order = mean[::-1], deviation[::-1], "BGR"
                padding = None if padding is None else padding[::-1]
        elif isinstance(step, steps.Padding) and is_normalized and len(step.fill) in (1, channels):
            padding = np.floor(mean + deviation * step.fill + 0.5)
        elif isinstance(step, steps.Normalize) or (is_normalized and not _is_indifferent(step)):
            return None
        elif isinstance(step, steps.Colours | steps.Mix):
            order = "grey"
    if not is_normalized or (deviation <= 0).any() or (padding is not None and (padding.clip(0, 255) != padding).any()):
        return None
    pixel = None if padding is None else padding.astype(int).tolist()
    return Levels(name, _listed(mean), _listed(deviation), pixel, "grey" if channels == 1 else order)


def _is_indifferent(step: steps.Step) -> bool:
    return isinstance(step, _INDIFFERENT) and not isinstance(step, steps.Letterbox)


def _listed(numbers: Array) -> list[float]:
    return [float(f"{number:.8g}") for number in numbers]


@target_pass
def note_pixels(work: Fitting) -> None:
    """Say that the built file takes other numbers than the ONNX file does."""
    if work.target.settings.normalize and (levels := levels_of(work.graph)):
        work.fit.summary.append(levels.advice)
