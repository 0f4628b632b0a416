"""For a runtime that cannot hold the whole pipeline: the steps that go into each network's own file.

Resizing stays outside. Each such runtime has a call that does it as it loads a picture's bytes, and a line has to be
cut from the page anyway.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Graph
from canon.ir.types import Shape
from canon.ocr.networks import as_operand
from canon.ocr.settings import Role
from canon.patterns.control_flow import copy_into
from canon.pictures.aiming import picture_axes
from canon.pictures.preprocessing import Preprocessing
from canon.pictures.steps import Colours, Normalize, Pad, Resizing, Step
from canon.postprocessing.ctc import best_of

PIXELS = "pixels"


class Split(NamedTuple):
    # These give RGB from 0 to 255, at the network's size.
    outside: Preprocessing
    inside: Preprocessing


def split_steps(whole: Preprocessing) -> Split:
    """Move the steps that work on each pixel alone to the end, unless that would change what another step does."""
    outside: list[Step] = []
    inside: list[Step] = []
    for step in whole.steps:
        if isinstance(step, Colours | Normalize):
            inside.append(step)
        elif isinstance(step, Pad):
            outside.append(step.model_copy(update={"fill": _before(inside, step.fill)}))
        elif inside and not (isinstance(step, Resizing) and all(isinstance(earlier, Colours) for earlier in inside)):
            return Split(whole, Preprocessing())
        else:
            outside.append(step)
    steps = whole.model_copy(update={"steps": tuple(outside), "layout": "nchw"})
    return Split(steps.versioned(), Preprocessing(steps=tuple(inside)))


def _before(steps: Sequence[Step], colour: Sequence[float]) -> tuple[float, ...]:
    """Give the colour that these steps turn into this one."""
    values = np.array(colour)
    for step in reversed(steps):
        values = (values * step.std + step.mean) / step.scale if isinstance(step, Normalize) else values[::-1]
    return tuple(values.round(4).tolist())


def pixels_for(body: Graph, inside: Preprocessing) -> Shape:
    (own,) = body.input_types.values()
    axes = picture_axes(Preprocessing.required_in(body.metadata))
    (channels,) = [3] if inside.steps else (own.shape[axis] for axis in (1, 3) if axis not in axes)
    height, width = (own.shape[axis] for axis in axes)
    return 1, channels, height, width


def with_ends(role: Role, body: Graph, inside: Preprocessing, *, gives_best: bool) -> Graph:
    """Give a network that takes pixels. A recogniser that `gives_best` has one class and score for each step."""
    with Builder() as b:
        pixels = b.input(PIXELS, FLOAT32, pixels_for(body, inside))
        twins = {body.inputs[0]: as_operand(b, body, inside.apply(b, pixels).pixels)}
        (result,) = copy_into(b.graph, body, twins, body.outputs)
        result = b.create_cast(result[:1], FLOAT32)
        results = best_of(b, result)._asdict() if gives_best else {"scores": result}
        for name, value in results.items():
            b.output(name, value)
    b.graph.provenance = body.provenance
    return b.graph
