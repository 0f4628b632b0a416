"""`Transforms`, as PaddleX 1 and 2 write it in `model.yml`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from canon.errors import ModelError
from canon.importers.toolkits import segmentation
from canon.importers.toolkits.segmentation import METHODS, MethodName
from canon.importers.toolkits.translation import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Numbers,
    Pair,
    Translator,
    keyed_entries,
    section,
    skipped,
    translate,
)
from canon.pictures.preprocessing import Kind, Preprocessing
from canon.pictures.steps import (
    LONGEST,
    Clip,
    Colours,
    Crop,
    Length,
    Normalize,
    Pad,
    Place,
    Resize,
    ResizeCapped,
    ResizeSide,
    ResizeToFit,
    ResizeWithin,
    Step,
    Unrounded,
)

# 0 and less mean that there is none.
_Limit = Annotated[int, Field(le=LONGEST)]
_ANSWERS: dict[str, Kind] = {"classifier": "labels", "detector": "boxes", "segmenter": "mask"}
# PaddleX 2 pads the input of a feature pyramid to this, and its file does not say so.
_PYRAMID_STRIDE = 32


def read(document: Mapping[str, Any]) -> Preprocessing:
    is_first = str(document.get("version")).startswith(("0.", "1."))
    steps = _steps_of_1(document) if is_first else _steps_of_2(document)
    return Preprocessing(steps=tuple(steps), answer=_ANSWERS.get(_model_type(document)))


def _model_type(document: Mapping[str, Any]) -> str:
    return str(section(document, "_Attributes").get("model_type"))


def _steps_of_1(document: Mapping[str, Any]) -> list[Step]:
    steps: list[Step] = []
    if (mode := document.get("TransformsMode")) not in ("RGB", "BGR", None):
        raise ModelError(f"its TransformsMode is {mode!r:.40}, and neither RGB nor BGR")
    if section(document, "_init_params").get("input_channel") == "1":
        steps.append(Colours(to="grey"))
    elif mode == "BGR":
        steps.append(Colours(to="bgr"))
    table = _STEPS_OF_1 | _SEGMENTER_STEPS_OF_1 if _model_type(document) == "segmenter" else _STEPS_OF_1
    # It makes floats of a picture as it reads it.
    return [*steps, Unrounded(), *translate(keyed_entries(document["Transforms"]), table)]


def _steps_of_2(document: Mapping[str, Any]) -> list[Step]:
    steps, model = translate(keyed_entries(document["Transforms"]), _STEPS_OF_2), str(document.get("Model"))
    has_pyramid = str(section(document, "_init_params").get("with_fpn")).lower() != "false"
    is_padded = model == "PicoDet" or (model.endswith("RCNN") and has_pyramid)
    return [*steps, Pad(multiple=_PYRAMID_STRIDE)] if is_padded else steps


def normalize(
    mean: Numbers = IMAGENET_MEAN,
    std: Numbers = IMAGENET_STD,
    min_val: Numbers = (0,),
    max_val: Numbers = (255,),
    is_scale: bool = True,
) -> list[Step]:
    """PaddleX scales whatever `is_scale` says."""
    if len({len(numbers) for numbers in (mean, std, min_val, max_val)} - {1}) > 1:
        raise ModelError("the settings of its step Normalize are for different numbers of channels")
    extent = np.subtract(max_val, min_val)
    return [Normalize(mean=(extent * mean + min_val).tolist(), std=(extent * std).tolist())]


def center_crop(crop_size: Length = 224) -> list[Step]:
    return [Crop(height=crop_size, width=crop_size)]


def resize_by_long(long_size: Length = 256, interp: MethodName = "LINEAR") -> list[Step]:
    return [ResizeSide(side="long", least=long_size, most=long_size, method=METHODS[interp])]


def resize_by_short(short_size: Length = 256, max_size: _Limit = -1, interp: MethodName = "LINEAR") -> list[Step]:
    if max_size > 0:
        return [ResizeWithin(short=short_size, long=max_size, method=METHODS[interp])]
    return [ResizeSide(side="short", least=short_size, most=short_size, method=METHODS[interp])]


def resize(target_size: Pair, interp: MethodName = "LINEAR", keep_ratio: bool = False) -> list[Step]:
    kind = ResizeToFit if keep_ratio else Resize
    return [kind(height=target_size[0], width=target_size[1], method=METHODS[interp])]


def padding(
    target_size: Pair | None = None,
    pad_mode: Literal["0", "1", "2"] = "0",
    offsets: object = None,
    im_padding_value: Numbers = (127.5,),
    label_padding_value: int = 255,
    size_divisor: Length = 32,
    coarsest_stride: Length | None = None,
) -> list[Step]:
    height, width = target_size or (1, 1)
    multiple = 1 if target_size else coarsest_stride or size_divisor
    if pad_mode == "0":
        return [Unrounded(), Pad(height=height, width=width, multiple=multiple, fill=im_padding_value)]
    at: Literal["middle", "end"] = "middle" if pad_mode == "1" else "end"
    return [Unrounded(), Place(height=height, width=width, multiple=multiple, fill=im_padding_value, at=at)]


def resize_by_short_1(short_size: Length, max_size: _Limit = -1) -> list[Step]:
    return [ResizeCapped(short=short_size, long=max_size)] if max_size > 0 else resize_by_short(short_size)


def resize_1(target_size: Pair, interp: MethodName = "LINEAR") -> list[Step]:
    return resize(target_size[::-1], interp)


def padding_1(coarsest_stride: Length = 1, target_size: Pair | None = None) -> list[Step]:
    return [Pad(height=target_size[1], width=target_size[0]) if target_size else Pad(multiple=coarsest_stride)]


def segmenter_resize_by_short_1(short_size: Length = 800, max_size: _Limit = 1333) -> list[Step]:
    return resize_by_short(short_size, max_size, "NEAREST")


def segmenter_normalize_1(
    mean: Numbers = (0.5,), std: Numbers = (0.5,), min_val: Numbers = (0,), max_val: Numbers = (255,)
) -> list[Step]:
    return normalize(mean, std, min_val, max_val)


def clip(min_val: Numbers = (0,), max_val: Numbers = (255,)) -> list[Step]:
    return [Clip(low=min_val, high=max_val)]


_STEPS: dict[str, Translator] = {
    "Normalize": normalize,
    "CenterCrop": center_crop,
    "ResizeByLong": resize_by_long,
    # Augmentations.
    **dict.fromkeys(["RandomHorizontalFlip", "RandomVerticalFlip", "RandomDistort", "RandomBlur"], skipped),
}
_STEPS_OF_2: dict[str, Translator] = _STEPS | {"Resize": resize, "ResizeByShort": resize_by_short, "Padding": padding}
# It gives a size as width and height.
_STEPS_OF_1: dict[str, Translator] = _STEPS | {
    "Resize": resize_1,
    "ResizeByShort": resize_by_short_1,
    "Padding": padding_1,
}
_SEGMENTER_STEPS_OF_1: dict[str, Translator] = {
    "ResizeByShort": segmenter_resize_by_short_1,
    "Normalize": segmenter_normalize_1,
    "Padding": segmentation.padding,
    "Clip": clip,
}
