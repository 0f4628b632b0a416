"""Finds a font that can paint a name. Pillow's own has only Latin letters, and paints a box for any other."""

from __future__ import annotations

import functools
from contextlib import suppress
from typing import TypeAlias

from PIL import ImageFont

Font: TypeAlias = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Those that Linux, Windows and macOS come with. Pillow looks for each in the system's folders.
_SYSTEM_FONTS = (
    *("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "wqy-zenhei.ttc"),
    *("arial.ttf", "msyh.ttc", "malgun.ttf"),
    *("Arial Unicode.ttf", "Hiragino Sans GB.ttc"),
)
_IN_NO_FONT = "\U0010ffff"


def legible(name: str, stand_in: str, size: int) -> tuple[str, Font]:
    """Give the name with a font that has all its characters. If none is installed, give the stand-in."""
    if name.isascii():
        return name, _default_font(size)
    for font in _system_fonts(size):
        missing = bytes(font.getmask(_IN_NO_FONT))
        if all(character.isspace() or bytes(font.getmask(character)) != missing for character in name):
            return name, font
    return stand_in, _default_font(size)


_default_font = functools.cache(ImageFont.load_default)


@functools.cache
def _system_fonts(size: int) -> list[ImageFont.FreeTypeFont]:
    found = []
    for name in _SYSTEM_FONTS:
        with suppress(OSError):
            found.append(ImageFont.truetype(name, size))
    return found
