"""`Deploy.transforms`, as PaddleSeg writes it in `deploy.yaml`, and PaddleX in `inference.yml`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from canon.importers.toolkits.translation import Numbers, Pair, Translator, section, skipped, translate, typed_entries
from canon.pictures.preprocessing import Preprocessing
from canon.pictures.resampling import Method
from canon.pictures.steps import LONGEST, Length, Normalize, Pad, Resize, ResizeSide, ResizeWithin, Step, Unrounded

METHODS: dict[str, Method] = {
    "NEAREST": "nearest",
    "LINEAR": "linear",
    "CUBIC": "cubic",
    "BICUBIC": "cubic",
    "AREA": "area",
}
MethodName = Literal["NEAREST", "LINEAR", "CUBIC", "BICUBIC", "AREA"]
# PaddleX's anomaly detector is exported as a segmenter is. It gives a score for each pixel.
_ANOMALY_DETECTOR, _ANOMALY_THRESHOLD = "STFPM", 0.01


def read(document: Mapping[str, Any], is_paddlex: bool) -> Preprocessing:
    entries = typed_entries(section(document, "Deploy").get("transforms"))
    if is_paddlex:
        table = _STEPS if _finds_anomalies(document) else _STEPS | {"Resize": paddlex_resize}
        return Preprocessing(steps=tuple(translate(entries, table)))
    # PaddleSeg makes floats of a picture as it reads it.
    return Preprocessing(steps=(Unrounded(), *translate(entries, _STEPS)))


def threshold(document: Mapping[str, Any]) -> float | None:
    return _ANOMALY_THRESHOLD if _finds_anomalies(document) else None


def _finds_anomalies(document: Mapping[str, Any]) -> bool:
    return section(document, "Global").get("model_name") == _ANOMALY_DETECTOR


def resize(
    target_size: Pair = (512, 512), keep_ratio: bool = False, size_divisor: Length = 1, interp: MethodName = "LINEAR"
) -> list[Step]:
    method = METHODS[interp]
    if keep_ratio:
        return [ResizeWithin(short=min(target_size), long=max(target_size), multiple=size_divisor, method=method)]
    width, height = (size + -size % size_divisor for size in target_size)
    return [Resize(height=height, width=width, method=method)]


def paddlex_resize(
    target_size: Pair | Literal["-1"] = "-1",
    keep_ratio: bool = True,
    size_divisor: Length = 32,
    interp: MethodName = "LINEAR",
) -> list[Step]:
    return [] if target_size == "-1" else resize(target_size, keep_ratio, size_divisor, interp)


def resize_by_long(long_size: Length) -> list[Step]:
    return [ResizeSide(side="long", least=long_size, most=long_size)]


def resize_by_short(short_size: Length) -> list[Step]:
    return [ResizeSide(side="short", least=short_size, most=short_size)]


def limit_long(max_long: Length = LONGEST, min_long: Length = 1) -> list[Step]:
    return [ResizeSide(side="long", least=min_long, most=max_long)]


def normalize(mean: Numbers = (0.5,), std: Numbers = (0.5,)) -> list[Step]:
    return [Normalize(scale=1 / 255, mean=mean, std=std)]


def padding(target_size: Pair, im_padding_value: Numbers = (127.5,), label_padding_value: int = 255) -> list[Step]:
    return [Pad(height=target_size[1], width=target_size[0], fill=im_padding_value)]


_STEPS: dict[str, Translator] = {
    "Resize": resize,
    "ResizeByLong": resize_by_long,
    "ResizeByShort": resize_by_short,
    "LimitLong": limit_long,
    "Normalize": normalize,
    "Padding": padding,
    "Map_to_mask": skipped,
    # Augmentations.
    **dict.fromkeys(["RandomHorizontalFlip", "RandomVerticalFlip", "RandomDistort", "RandomBlur"], skipped),
    **dict.fromkeys(["RandomNoise", "RandomRotation", "RandomPaddingCrop", "ResizeStepScaling"], skipped),
}
