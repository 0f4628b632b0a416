"""Seeded pictures to calibrate and to judge on: lines of known text, pages of them, and crops of photographs."""

from __future__ import annotations

import itertools
import random
import string
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

# A picture, and the text in it if that is known.
Scene = tuple[Image.Image, str]
_PAGE = 480
_FONTS = ("DejaVuSans.ttf", "DejaVuSerif.ttf", "DejaVuSansMono.ttf")
# Those of scikit-image's photographs that come with the package.
_PHOTOGRAPHS = ("astronaut", "camera", "chelsea", "coffee", "rocket", "stereo_motorcycle")
_WORDS = """amount bakery canal dozen evening freight garden height island journey kitchen ladder market notice
orange parcel quarter return summer tunnel upper valley window yellow"""


def lines(rng: random.Random) -> Iterator[Scene]:
    while True:
        text = " ".join(_word(rng) for _ in range(rng.randint(1, 2)))
        yield _worn(line := _printed(text, rng), rng, blur=line.height / 24), text


def pages(rng: random.Random) -> Iterator[Scene]:
    while True:
        page, top = Image.new("RGB", (_PAGE, _PAGE), _colour(rng, 170, 255)), 8
        for line, _ in lines(rng):
            if top + line.height > _PAGE:
                break
            page.paste(line, (rng.randint(0, max(_PAGE - line.width, 0)), top))
            top += line.height + rng.randint(2, 24)
        yield page, ""


def forms(rng: random.Random) -> Iterator[Scene]:
    """Tilted sheets with two columns, at a size that neither canon nor RapidOCR changes."""
    while True:
        paper, written = _colour(rng, 190, 255), []
        sheet = Image.new("RGB", (736, 960), paper)
        for top, left in itertools.product(range(80, 860, 48), (80, 420)):
            font = ImageFont.truetype(rng.choice(_FONTS), rng.randint(15, 21))
            written.append(" ".join(_word(rng) for _ in range(rng.randint(1, 2))))
            ImageDraw.Draw(sheet).text((left, top), written[-1], _colour(rng, 0, 90), font)
        sheet = sheet.rotate(rng.uniform(-5, 5), Image.Resampling.BICUBIC, fillcolor=paper)
        yield _worn(sheet, rng, blur=1), "\n".join(written)


def photographs(rng: random.Random) -> Iterator[Scene]:
    from skimage import data

    while True:
        found = getattr(data, rng.choice(_PHOTOGRAPHS))()
        whole = Image.fromarray(found[0] if isinstance(found, tuple) else found).convert("RGB")
        left, top, right, bottom = (rng.randint(0, size // 5) for size in whole.size * 2)
        crop = ImageOps.crop(whole, (left, top, right, bottom))
        yield ImageOps.mirror(crop) if rng.random() < 0.5 else crop, ""


def _word(rng: random.Random) -> str:
    if rng.random() < 0.3:
        return "".join(rng.choices(string.digits, k=rng.randint(3, 7)))
    word = rng.choice(_WORDS.split())
    return rng.choice([word, word.title(), word.upper()])


def _colour(rng: random.Random, darkest: int, lightest: int) -> tuple[int, ...]:
    return tuple(rng.randint(darkest, lightest) for _ in "RGB")


def _printed(text: str, rng: random.Random) -> Image.Image:
    size = rng.randint(12, 30)
    font = ImageFont.load_default(size)
    image = Image.new("RGB", (int(font.getlength(text)) + size, size * 3 // 2), _colour(rng, 150, 255))
    ImageDraw.Draw(image).text((size // 2, size // 8), text, _colour(rng, 0, 100), font)
    return ImageOps.invert(image) if rng.random() < 0.2 else image


def _worn(image: Image.Image, rng: random.Random, blur: float) -> Image.Image:
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0, blur))))
    grain = np.random.default_rng(rng.getrandbits(32)).normal(0, rng.uniform(0, 10), pixels.shape)
    return Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8))
