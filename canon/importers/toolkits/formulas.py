"""The steps of PaddleX's formula recognisers, which stand in `PreProcess.transform_ops`."""

from __future__ import annotations

from canon.importers.toolkits.translation import Pair, Translator
from canon.pictures.steps import LUMA, BoundInk, FitInk, Mix, Normalize, Pad, Step

# PaddleX takes the channels for BGR here, whichever they are.
_GREY = Mix(weights=LUMA[::-1])
_FIRST_CHANNEL = Mix(weights=(1, 0, 0))


def unimernet_img_decode(input_size: Pair, random_padding: bool = False) -> list[Step]:
    return [FitInk(height=input_size[0], width=input_size[1])]


def min_max_resize(min_dimensions: Pair = (32, 32), max_dimensions: Pair = (672, 192)) -> list[Step]:
    return [BoundInk(least=min_dimensions[::-1], most=max_dimensions[::-1], multiple=32)]


STEPS: dict[str, Translator] = {
    "UniMERNetImgDecode": unimernet_img_decode,
    "UniMERNetTestTransform": lambda: [Normalize(scale=1 / 255, mean=(0.7931,), std=(0.1738,)), _GREY],
    "UniMERNetImageFormat": lambda: [_FIRST_CHANNEL, Pad(multiple=32, fill=(1,))],
    "MinMaxResize": min_max_resize,
    "LatexTestTransform": lambda: [_GREY],
    "LatexImageFormat": lambda: [_FIRST_CHANNEL, Pad(multiple=16, fill=(1,))],
}
