"""All that lies between the networks of an OCR pipeline."""

from __future__ import annotations

from typing import Literal, TypeAlias

from canon.pictures.preprocessing import Preprocessing
from canon.pictures.records import Record
from canon.postprocessing.text_boxes import Share, TextBoxes

Role: TypeAlias = Literal["det", "rec", "cls"]
ROLES: tuple[Role, ...] = ("det", "rec", "cls")
# The frontend op of a pipeline. Its regions are the networks, and its one attribute is `between`.
OCR_OP = "canon.ocr"
IMAGE, OUTPUTS = "image", ("text", "boxes", "scores")


class Between(Record):
    # How each network takes the page, or a line that was cut from it.
    steps: dict[Role, Preprocessing]
    boxes: TextBoxes = TextBoxes()
    # A line is turned if the classifier is surer than this that it is upside down.
    turn_threshold: Share = 0.9
    characters: tuple[str, ...]
    # A line that is read with a lower score is left out.
    score_threshold: Share = 0
