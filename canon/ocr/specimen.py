"""A page to try a pipeline on, when its user gives none."""

from __future__ import annotations

import numpy as np

from canon.ir.dtypes import Array

_WORDS = ("Order", "Total", "Paper", "Number", "Market", "Garden", "Change", "Water", "Date", "Amount", "Hotel")
_SIZES = ((480, 640), (700, 500))
_MARGIN, _ROW = 40, 46


def specimen_page(number: int, size: tuple[int, int] | None = None) -> Array:
    """Give RGB in uint8[height, width, 3], with a dozen lines. Each number gives another page."""
    from PIL import Image, ImageDraw

    rng, (height, width) = np.random.default_rng(number), size or _SIZES[number % len(_SIZES)]
    page = Image.new("RGB", (width, height), "ivory")
    for top in range(_MARGIN, height - 2 * _MARGIN, _ROW):
        text = f"{rng.choice(_WORDS)} {rng.integers(100, 100_000)} {rng.choice(_WORDS)}"
        ImageDraw.Draw(page).text((_MARGIN + int(rng.integers(60)), top), text, "navy", font_size=rng.integers(22, 28))
    return np.asarray(page.rotate(2 * number, Image.Resampling.BICUBIC, fillcolor="ivory"))
