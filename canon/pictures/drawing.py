"""Paints an answer on a picture."""

from __future__ import annotations

import colorsys
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from canon.errors import OutputError
from canon.files.atomic_write import drafting
from canon.ir.dtypes import Array
from canon.pictures.fonts import legible

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP", ".tif": "TIFF", ".tiff": "TIFF"}
_GOLDEN_RATIO = 0.618


class Drawing:
    """Every place is in the picture's own pixels."""

    def __init__(self, picture: Array) -> None:
        self._image = Image.fromarray(picture)
        self._thickness = max(self._image.size) // 400 + 1

    def add_boxes(self, rows: Array, label: Callable[[int], str]) -> None:
        """Each row has a class, a score and corners."""
        for row in rows[np.isfinite(rows).all(1)][::-1]:
            number = int(row[0])
            self._add_outline(row[2:], _colour(number))
            self._add_caption(self._inside(row[2:]).min(0), number, label(number), row[1])

    def add_outlines(self, boxes: Iterable[Array]) -> None:
        """Each has two corners, or four. Captions would hide the text round them."""
        for corners in boxes:
            if np.isfinite(corners).all():
                self._add_outline(corners, _colour(0))

    def add_labels(self, classes: Array, scores: Array, label: Callable[[int], str]) -> None:
        top = 0.0
        for number, score in zip(classes.tolist(), scores, strict=True):
            top = self._add_caption((0, top), number, label(number), score) + 1

    def add_points(self, points: Array, is_shown: Array) -> None:
        pen, radius = ImageDraw.Draw(self._image), 2 * self._thickness
        for number in np.flatnonzero(is_shown & (points >= 0).all(1) & (points <= self._image.size).all(1)):
            x, y = points[number]
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill=_colour(int(number)))

    def add_mask(self, classes: Array) -> None:
        pixels = np.array(self._image)
        for number in np.unique(classes[classes != 0]):
            chosen = classes == number
            pixels[chosen] = pixels[chosen] // 2 + np.array(_colour(int(number)), np.uint8) // 2
        self._image = Image.fromarray(pixels)

    def _inside(self, corners: Array) -> Array:
        return np.rint(corners).reshape(-1, 2).clip(0, np.subtract(self._image.size, 1))

    def _add_outline(self, corners: Array, colour: tuple[int, ...]) -> None:
        pen, points = ImageDraw.Draw(self._image), self._inside(corners)
        if len(points) == 2:
            pen.rectangle((*points.min(0), *points.max(0)), outline=colour, width=self._thickness)
        else:  # A wide polygon would take a mask of the whole picture.
            pen.line([*points.ravel().tolist(), *points[0].tolist()], colour, self._thickness)

    def _add_caption(self, corner: Iterable[float], number: int, name: str, score: float) -> float:
        """Give the row at which it ends."""
        pen, (left, top) = ImageDraw.Draw(self._image), corner
        name, font = legible(name, f"class {number}", 8 + 4 * self._thickness)
        text = f"{name} {score:.2f}"
        pen.rectangle(box := pen.textbbox((left, top), text, font), fill=_colour(number))
        pen.text((left, top), text, "black", font)
        return box[3]

    def save(self, path: Path, inputs: Iterable[Path]) -> None:
        if path.suffix.lower() not in _FORMATS:
            raise OutputError(
                f"the suffix of {path} is not that of a supported image format", f"one of {', '.join(_FORMATS)}"
            )
        with drafting(path, inputs) as draft:
            self._image.save(draft.file, _FORMATS[path.suffix.lower()])


def _colour(number: int) -> tuple[int, ...]:
    """Give neighbouring classes hues that lie far apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * _GOLDEN_RATIO % 1, 0.8, 1))
