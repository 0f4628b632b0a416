"""A table's structure."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from canon.answers.boxes import OVERLAP, overlaps_of
from canon.answers.decoding import Decoding, Parts, box_data, by_image, text_of, whole_numbers
from canon.answers.reader import Outputs
from canon.ir.dtypes import Array

# The share of a table's cells that must lie in the same place.
_MOST_CELLS = 0.9


class Structure(NamedTuple):
    html: str
    # The corners of each cell, in the order of the HTML. Some models give none.
    cells: Array


class Table(Decoding[list[Structure]]):
    measure, usual_goal = "same table", 0.9

    def answer_of(self, parts: Parts) -> list[Structure]:
        rows = parts["html"]
        cells = by_image(parts["boxes"], parts["counts"]) if "boxes" in parts else [np.zeros((0, 4))] * len(rows)
        return list(map(Structure, map(text_of, rows), cells))

    def compare(self, want: list[Structure], got: list[Structure]) -> tuple[float, float]:
        return sum(itertools.starmap(_are_alike, zip(want, got, strict=False))), max(len(want), len(got))

    def describe(self, answer: list[Structure]) -> list[str]:
        return [line for html, cells in answer for line in (html, *(f"cell  {whole_numbers(box)}" for box in cells))]

    def as_data(self, outputs: Outputs) -> dict[str, Any]:
        parts = self.parts(outputs, in_picture=True)
        html, cells = self.answer_of(parts)[0]
        return {"kind": "table", "html": html, "score": parts["scores"][0], "cells": list(map(box_data, cells))}


def _are_alike(want: Structure, got: Structure) -> bool:
    if want.html != got.html or want.cells.shape != got.cells.shape:
        return False
    return bool(np.sum(overlaps_of(want.cells, got.cells).diagonal() >= OVERLAP) >= _MOST_CELLS * len(want.cells))
