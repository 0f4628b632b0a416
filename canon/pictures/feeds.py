"""From a picture to the feeds of a model."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from canon.ir.dtypes import Array
from canon.ir.feeds import Feeds, Inputs
from canon.pictures.aiming import aim, picture_axes, picture_graph
from canon.pictures.frame import Framing
from canon.pictures.lines import line_step, piece_starts, require_room
from canon.pictures.preprocessing import Preprocessing
from canon.primitives.interpreter import run


class Prepared(NamedTuple):
    """The feeds for one run, or for a long line of text those for each of its overlapping pieces."""

    pieces: list[Feeds]
    # Where each starts, in units of a piece's width.
    starts: list[float]
    # None without a picture.
    frame: Framing | None = None


def prepare(picture: Array, preprocessing: Preprocessing, inputs: Inputs) -> Feeds:
    """Run the steps on RGB in uint8[height, width, 3], and give the feeds that come of it."""
    if preprocessing.embedded:
        if line := line_step(preprocessing):  # The file would fail too, in its runtime's words.
            require_room(line, picture.shape[:2])
        return {preprocessing.inputs["image"]: picture}
    steps = picture_graph(preprocessing, inputs, picture.shape[:2])
    return dict(zip(steps.output_names, run(steps, {"picture": picture}), strict=True))


def prepare_in_pieces(picture: Array, preprocessing: Preprocessing, inputs: Inputs) -> Prepared:
    """Only CTC's scores can be joined again, so any other answer comes from one piece."""
    frame, line = Framing.of(preprocessing, picture.shape[:2]), line_step(preprocessing)
    can_be_cut = preprocessing.answer == "text" and not preprocessing.embedded
    starts = piece_starts(line, picture.shape[:2]) if line and can_be_cut else [0]
    if line is None or len(starts) == 1:
        return Prepared([prepare(picture, preprocessing, inputs)], [0], frame)
    name, (_, axis) = preprocessing.inputs["image"], picture_axes(preprocessing)
    wide = {**inputs, name: inputs[name].with_size(axis, starts[-1] + line.widest)}
    whole = prepare(picture, aim(preprocessing, wide, preprocessing.inputs), wide)
    pieces = [whole | {name: whole[name].take(start + np.arange(line.widest), axis)} for start in starts]
    return Prepared(pieces, [start / line.widest for start in starts], frame)
