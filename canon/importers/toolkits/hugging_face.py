"""`preprocessor_config.json` and `config.json`, as Hugging Face's transformers reads them."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat

from canon.errors import ModelError
from canon.files.source import File
from canon.importers.toolkits.translation import IMAGENET_MEAN, IMAGENET_STD, section, translate
from canon.pictures.preprocessing import Kind, Preprocessing
from canon.pictures.resampling import Method
from canon.pictures.steps import Colours, Crop, Length, Normalize, Numbers, Resize, ResizeShort, Step

# Pillow's codes.
_BILINEAR, _BICUBIC = 2, 3
_METHODS: dict[int, Method] = {_BILINEAR: "antialiased_linear", _BICUBIC: "antialiased_cubic"}
# ConvNext stretches a picture to this size or more, and crops it to a smaller one.
_UNCROPPED = 384
_YOLOS_PATCH = 16

_IMAGENET = {"image_mean": IMAGENET_MEAN, "image_std": IMAGENET_STD}
_OPENAI = {"image_mean": (0.48145466, 0.4578275, 0.40821073), "image_std": (0.26862954, 0.26130258, 0.27577711)}
_CROPPED = {"default_to_square": False, "do_center_crop": True}
_DETECTOR = {**_IMAGENET, "default_to_square": False, "size": 800, "max_size": 1333}
# Each processor's defaults, where they are not those of `_steps`.
_PROCESSORS: dict[str, dict[str, Any]] = {
    "ViT": {},
    "Beit": {"resample": _BICUBIC},
    "Siglip": {"resample": _BICUBIC, "default_to_square": False, "size": (224, 224)},
    "DeiT": {"resample": _BICUBIC, "size": 256, "do_center_crop": True},
    "ConvNext": {"resample": _BICUBIC, "default_to_square": False, "size": 384, "crop_pct": 224 / 256},
    "Bit": {**_CROPPED, **_OPENAI, "resample": _BICUBIC},
    "CLIP": {**_CROPPED, **_OPENAI, "resample": _BICUBIC},
    "ChineseCLIP": {**_CROPPED, **_OPENAI, "resample": _BICUBIC},
    "Blip": {**_OPENAI, "resample": _BICUBIC, "size": 384},
    "MobileNetV1": {**_CROPPED, "size": 256},
    "MobileNetV2": {**_CROPPED, "size": 256},
    "MobileViT": {**_CROPPED, "resample": _BICUBIC, "crop_size": 256, "do_flip_channel_order": True},
    "Segformer": {**_IMAGENET, "size": 512},
    "Detr": _DETECTOR,
    "ConditionalDetr": _DETECTOR,
    "DeformableDetr": _DETECTOR,
    "Yolos": _DETECTOR,
    "RTDetr": {**_IMAGENET, "default_to_square": False, "size": (640, 640), "do_normalize": False},
}
# What a processor does whatever its file says. A setting that it lacks has no effect.
_USUALLY = {"crop_pct": None, "max_size": None, "do_flip_channel_order": False}
_OVERRULED: dict[str, dict[str, Any]] = {
    "MobileViT": {"do_normalize": False},
    **{name: {"do_center_crop": False} for name in _PROCESSORS if name.endswith(("Segformer", "Detr"))},
    "Yolos": {"do_center_crop": False, "patch": _YOLOS_PATCH},
}
# An old file names no processor, so the model's type tells.
_BY_MODEL_TYPE = {
    **{name.lower(): name for name in _PROCESSORS},
    **dict.fromkeys(["swin", "swinv2", "vitmae", "vitmsn"], "ViT"),
    **dict.fromkeys(["resnet", "regnet", "convnextv2", "cvt"], "ConvNext"),
    "dinov2": "Bit",
    "tabletransformer": "Detr",
}
# These concern labels, batches or the form of the result. One picture is padded only to a `pad_size`.
_WITHOUT_EFFECT = {
    *("image_processor_type", "feature_extractor_type", "processor_class", "do_convert_rgb", "format"),
    *("do_reduce_labels", "reduce_labels", "do_convert_annotations", "return_segmentation_masks"),
    *("do_pad", "pad_and_return_pixel_mask", "data_format", "device", "return_tensors", "disable_grouping"),
}
_OF_PICTURES = {"image_processor_type", "feature_extractor_type", "size", "image_mean"}
_ANSWERS: dict[str, Kind] = {
    "ForImageClassification": "labels",
    "ForSemanticSegmentation": "mask",
    "ForObjectDetection": "boxes",
}

Size = Length | tuple[Length, Length] | dict[str, Length | None]


def parse(file: File | None) -> dict[str, Any]:
    if file is None:
        return {}
    try:
        document = json.loads(bytes(file.data))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{file.name} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise ModelError(f"{file.name} is not a JSON object")
    return document


def labels_in(config: Mapping[str, Any]) -> list[str]:
    """A class that has no name goes by its number. transformers makes up LABEL_0 and so on for any model."""
    names = config.get("id2label")
    if not isinstance(names, dict) or all(name == f"LABEL_{number}" for number, name in names.items()):
        return []
    if not all(re.fullmatch(r"[0-9]{1,6}", number) and isinstance(name, str) for number, name in names.items()):
        raise ModelError("id2label in config.json does not give a name for each class's number")
    by_number = {int(number): name for number, name in names.items()}
    return [by_number.get(number) or str(number) for number in range(max(by_number) + 1)]


def read(name: str, settings: Mapping[str, Any], config: Mapping[str, Any]) -> Preprocessing | None:
    """Give None for a model of sound or text. Steps that cannot be followed give a `refusal`."""
    settings = section(settings, "image_processor") or settings
    if "sampling_rate" in settings or _OF_PICTURES.isdisjoint(settings):
        return None
    architectures = str(config.get("architectures"))
    answer = next((kind for ending, kind in _ANSWERS.items() if ending in architectures), None)
    try:
        return Preprocessing(steps=tuple(_translated(settings, config)), answer=answer)
    except ModelError as error:
        return Preprocessing(refusal=f"{PurePath(name).name}: {error.message}", answer=answer)


def _translated(settings: Mapping[str, Any], config: Mapping[str, Any]) -> list[Step]:
    processor = _processor(settings, config)
    defaults = _PROCESSORS[processor]
    given = {key: value for key, value in settings.items() if _has_effect(key, value)}
    lacking = {key: value for key, value in _USUALLY.items() if key not in defaults}
    return translate([(processor, defaults | given | lacking | _OVERRULED.get(processor, {}))], {processor: _steps})


def _has_effect(key: str, value: object) -> bool:
    if key == "use_square_size":
        return bool(value)
    return value is not None and key not in _WITHOUT_EFFECT and not key.startswith("_")


def _processor(settings: Mapping[str, Any], config: Mapping[str, Any]) -> str:
    if named := settings.get("image_processor_type") or settings.get("feature_extractor_type"):
        processor = re.sub(r"(ImageProcessor(Fast|Pil)?|FeatureExtractor)$", "", str(named))
        if processor not in _PROCESSORS:
            raise ModelError(f"canon does not know the image processor {named!r:.80}")
        return processor
    if (model_type := config.get("model_type")) is None:
        raise ModelError("it has no image_processor_type, and no config.json beside it gives the model_type")
    if (key := re.sub("[-_]", "", str(model_type))) not in _BY_MODEL_TYPE:
        raise ModelError(f"canon does not know the image processor of the model_type {model_type!r:.80}")
    return _BY_MODEL_TYPE[key]


def _steps(
    do_resize: bool = True,
    size: Size = 224,
    default_to_square: bool = True,
    max_size: Length | None = None,
    crop_pct: Annotated[float, Field(ge=0.01, le=1)] | None = None,
    patch: Literal[1, 16] = 1,
    resample: Literal[2, 3] = 2,
    do_center_crop: bool = False,
    crop_size: Size = 224,
    do_rescale: bool = True,
    rescale_factor: FiniteFloat = 1 / 255,
    do_normalize: bool = True,
    image_mean: Numbers | FiniteFloat = 0.5,
    image_std: Numbers | FiniteFloat = 0.5,
    do_flip_channel_order: bool = False,
) -> list[Step]:
    steps: list[Step] = []
    if do_resize:
        steps += _resizing(_sides(size, default_to_square, max_size), crop_pct, patch, _METHODS[resample])
    if do_center_crop:
        sides = _sides(crop_size, True, None)
        if sides.keys() != {"height", "width"}:
            raise ModelError(f"canon cannot follow a 'crop_size' with {' and '.join(sides)}")
        steps.append(Crop(height=sides["height"], width=sides["width"]))
    mean, std = map(_per_channel, (image_mean, image_std) if do_normalize else (0, 1))
    if do_rescale or do_normalize:
        steps.append(Normalize(scale=rescale_factor if do_rescale else 1, mean=mean, std=std))
    return [*steps, Colours(to="bgr")] if do_flip_channel_order else steps


def _per_channel(numbers: tuple[float, ...] | float) -> tuple[float, ...]:
    return numbers if isinstance(numbers, tuple) else (numbers,)


def _sides(size: Size, is_square: bool, longest: int | None) -> dict[str, int]:
    """Old files give one number, or a height and a width."""
    if isinstance(size, int):
        size = (size, size) if is_square else {"shortest_edge": size, "longest_edge": longest}
    if isinstance(size, tuple):
        return {"height": size[0], "width": size[1]}
    return {key: length for key, length in size.items() if length is not None}


def _resizing(sides: Mapping[str, int], crop_pct: float | None, patch: int, method: Method) -> list[Step]:
    if sides.keys() == {"shortest_edge"} and crop_pct is not None:
        if (side := sides["shortest_edge"]) >= _UNCROPPED:
            return [Resize(height=side, width=side, method=method)]
        return [ResizeShort(short=int(side / crop_pct), method=method), Crop(height=side, width=side)]
    if sides.keys() == {"shortest_edge"}:
        return [ResizeShort(short=sides["shortest_edge"], method=method)]
    if sides.keys() == {"shortest_edge", "longest_edge"} and crop_pct is None:
        return [ResizeShort(short=sides["shortest_edge"], long=sides["longest_edge"], patch=patch, method=method)]
    if sides.keys() == {"height", "width"} and crop_pct is None:
        return [Resize(height=sides["height"], width=sides["width"], method=method)]
    raise ModelError(f"canon cannot follow a 'size' with {' and '.join(sides) or 'no sides'}")
