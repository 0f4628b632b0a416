"""Paints boxes or a mask on a picture."""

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
from canon.pictures.frame import Framing
from canon.pictures.preprocessing import Preprocessing

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP", ".tif": "TIFF", ".tiff": "TIFF"}
_GOLDEN_RATIO = 0.618


class Drawing:
    def __init__(self, picture: Array, preprocessing: Preprocessing) -> None:
        self._image = Image.fromarray(picture)
        self._frame = Framing.of(preprocessing, picture.shape[:2])

    def add_boxes(self, rows: Array, label: Callable[[int], str]) -> None:
        """Each row has a class, a score and corners. Unless the model rescales them, they lie in its input."""
        pen, thickness = ImageDraw.Draw(self._image), max(self._image.size) // 400 + 1
        for number, score, *corners in rows[np.isfinite(rows).all(1)][::-1]:
            points = self._frame.in_picture(np.array(corners)).reshape(-1, 2).clip(0, np.subtract(self._image.size, 1))
            (left, top), (right, bottom), colour = points.min(0), points.max(0), _colour(int(number))
            if len(points) == 2:
                pen.rectangle((left, top, right, bottom), outline=colour, width=thickness)
            else:
                pen.polygon(points.ravel().tolist(), outline=colour, width=thickness)
            name, font = legible(label(int(number)), f"class {int(number)}", 8 + 4 * thickness)
            text = f"{name} {score:.2f}"
            pen.rectangle(pen.textbbox((left, top), text, font), fill=colour)
            pen.text((left, top), text, "black", font)

    def add_mask(self, classes: Array) -> None:
        """The mask covers the model's whole input, of which padding is no part of the picture."""
        pixels = np.array(self._image)
        classes = self._frame.spread(classes, pixels.shape[:2])
        for number in np.unique(classes[classes != 0]):
            chosen = classes == number
            pixels[chosen] = pixels[chosen] // 2 + np.array(_colour(int(number)), np.uint8) // 2
        self._image = Image.fromarray(pixels)

    def save(self, path: Path, inputs: Iterable[Path]) -> None:
        if path.suffix.lower() not in _FORMATS:
            raise OutputError(f"the suffix of {path} names no format of pictures", f"one of {', '.join(_FORMATS)}")
        with drafting(path, inputs) as draft:
            self._image.save(draft.file, _FORMATS[path.suffix.lower()])


def _colour(number: int) -> tuple[int, ...]:
    """Give neighbouring classes hues that lie far apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * _GOLDEN_RATIO % 1, 0.8, 1))
