"""How a model's outputs are decoded. This travels in the metadata of a graph, and of its file."""

from __future__ import annotations

from typing import ClassVar, Literal

from canon.metadata import POSTPROCESSING_KEY
from canon.pictures.records import Stored
from canon.postprocessing.text_boxes import TextBoxes


class Postprocessing(Stored):
    key: ClassVar = POSTPROCESSING_KEY
    newest: ClassVar = 1

    version: Literal[1] = 1
    decoder: TextBoxes
