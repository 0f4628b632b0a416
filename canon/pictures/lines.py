"""A line of text that is too long for the model's width. Squeezed to fit, it would be read as nonsense."""

from __future__ import annotations

from collections.abc import Sequence

from canon.builder import Builder
from canon.errors import OptionError
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.pictures.preprocessing import Preprocessing
from canon.pictures.steps import LONGEST, Pad, ResizeLine, Step

# Pieces start at multiples of this, so that a recogniser's steps fall on the same places in both of two.
ALIGNMENT = 8


def line_step(preprocessing: Preprocessing) -> ResizeLine | None:
    """Give the step that sizes a line to be read. A classifier of its direction was trained on squeezed ones."""
    if preprocessing.answer not in ("text", "tensors"):
        return None
    return next((step for step in preprocessing.steps if isinstance(step, ResizeLine)), None)


def unless_squeezed(b: Builder, pixels: Value, step: ResizeLine, picture_size: Sequence[Size]) -> Value:
    """Give the pixels, in a run that fails on a line that is too long."""
    require_room(step, picture_size)
    assumption = f"the line is at most {step.widest} wide at a height of {step.height}"
    return b.require_at_least(pixels, step.widest, _own_width(step, picture_size), assumption)


def require_room(step: ResizeLine, picture_size: Sequence[Size]) -> None:
    """Refuse a line that is known to be too long."""
    needed = _own_width(step, picture_size)
    if isinstance(needed, int) and needed > step.widest:
        raise OptionError(
            f"the line is too long: {step.height} high, it is {needed} wide, and the model takes {step.widest}",
            "cut it into shorter lines, or convert for a greater width. Without --with-preprocessing, `canon run` "
            f"reads the line of a CTC recognition model in pieces of {2 * step.height} or more",
        )


def _own_width(step: ResizeLine, picture_size: Sequence[Size]) -> Size:
    height, width = picture_size
    return step.height * width // height


def piece_starts(step: ResizeLine, picture_size: Sequence[int]) -> list[int]:
    """Give the columns of the resized line at which its pieces start. Each is as wide as the step allows."""
    height, width = picture_size
    excess = step.height * width // height - step.widest
    if excess <= 0 or not (stride := piece_stride(step)):
        return [0]
    last = excess + -excess % ALIGNMENT
    return [*range(0, last, stride), last]


def piece_stride(step: ResizeLine) -> int:
    """Give the columns from one piece's start to the next one's, or 0 if pieces are too narrow to be joined."""
    # A character is about as wide as the line is high, and each must lie whole in some piece.
    overlap = min(2 * step.height, step.widest // 2)
    return 0 if overlap < step.height else (step.widest - overlap) // ALIGNMENT * ALIGNMENT


def with_widths(preprocessing: Preprocessing, least: int, most: int = LONGEST) -> Preprocessing:
    """Give a recogniser's steps for other widths: a shorter line is padded, and a longer one squeezed."""

    def changed(step: Step) -> Step:
        if isinstance(step, ResizeLine):
            return step.model_copy(update={"width": least, "widest": most})
        return step.model_copy(update={"width": least}) if isinstance(step, Pad) else step

    return preprocessing.model_copy(update={"steps": tuple(map(changed, preprocessing.steps))})
