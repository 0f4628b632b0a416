"""`PreProcess.transform_ops`, as PaddleOCR, PaddleClas and PaddleX write it in `inference.yml`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Literal

from canon.errors import ModelError
from canon.importers.toolkits import formulas
from canon.importers.toolkits.translation import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Fraction,
    Numbers,
    Pair,
    Translator,
    keyed_entries,
    section,
    skipped,
    translate,
)
from canon.pictures.preprocessing import Preprocessing
from canon.pictures.resampling import Method
from canon.pictures.steps import (
    Colours,
    Crop,
    Length,
    Normalize,
    Pad,
    Resize,
    ResizeLine,
    ResizePage,
    ResizeSide,
    Step,
)

_METHODS: dict[tuple[str, str], Method] = {
    ("cv2", "nearest"): "nearest",
    ("cv2", "linear"): "linear",
    ("cv2", "bilinear"): "linear",
    ("cv2", "bicubic"): "cubic",
    ("cv2", "area"): "area",
    ("pil", "linear"): "antialiased_linear",
    ("pil", "bilinear"): "antialiased_linear",
    ("pil", "bicubic"): "antialiased_cubic",
    ("pil", "lanczos"): "antialiased_lanczos",
}
PAGE_RULES: dict[str, Literal["long_at_most", "short_at_least", "long"]] = {
    "max": "long_at_most",
    "min": "short_at_least",
    "resize_long": "long",
}
# PaddleX sizes a page by `Global.model_name`: these detectors have a longest side, and all others a shortest.
_GENERAL_DETECTORS = re.compile(r"PP-OCRv\d+_[a-z]+_det")
_WIDEST_LINE = 3200
_CHANNELS_FIRST = ("ToCHWImage", "RecResizeImg", "ClsResizeImg", "LatexImageFormat", "UniMERNetImageFormat")


def read(document: Mapping[str, Any], key: str = "PreProcess") -> Preprocessing:
    entries = keyed_entries(section(document, key).get("transform_ops"))
    model_name = section(document, "Global").get("model_name")
    table = _STEPS | formulas.STEPS | {name: skipped for name, _ in entries if name.endswith("LabelEncode")}
    table["DetResizeForTest"] = _page_resizer(model_name if isinstance(model_name, str) else None)
    if model_name is not None and "NormalizeFeatures" in section(document, "PostProcess"):
        table["ResizeImage"] = paddlex_resize_for_features
    channels_first = any(name in _CHANNELS_FIRST for name, _ in entries)
    return Preprocessing(steps=tuple(translate(entries, table)), layout="nchw" if channels_first else "nhwc")


def decode_image(
    img_mode: Literal["RGB", "BGR", "GRAY"] = "RGB",
    to_rgb: bool = True,
    channel_first: bool = False,
    to_np: bool = False,
    backend: str = "cv2",
) -> list[Step]:
    if channel_first:
        raise ModelError("canon cannot follow 'channel_first' in its step DecodeImage")
    if img_mode == "GRAY":
        return [Colours(to="grey")]
    return [Colours(to="bgr")] if img_mode == "BGR" or not to_rgb else []


def normalize_image(
    scale: Fraction = 1 / 255,
    mean: Numbers = IMAGENET_MEAN,
    std: Numbers = IMAGENET_STD,
    order: Literal["", "hwc", "chw"] = "",
    channel_num: Literal["1", "3", "4"] = "3",
    output_fp16: bool = False,
) -> list[Step]:
    if channel_num == "4":
        raise ModelError("its step NormalizeImage makes 4 channels, and canon supports images with 1 or 3")
    return [Normalize(scale=scale, mean=mean, std=std)]


def resize_image(
    size: Pair | None = None,
    resize_short: Length | None = None,
    interpolation: str = "linear",
    backend: str = "cv2",
    return_numpy: bool = True,
) -> list[Step]:
    method = _METHODS.get((backend.lower(), interpolation.lower()))
    if method is None:
        raise ModelError(f"its step ResizeImage asks for {interpolation!r:.40} by {backend!r:.40}, which canon lacks")
    if resize_short is not None:
        return [ResizeSide(side="short", least=resize_short, most=resize_short, method=method)]
    if size is None:
        raise ModelError("its step ResizeImage has neither 'size' nor 'resize_short'")
    return [Resize(height=size[1], width=size[0], method=method)]


def paddlex_resize_for_features(
    size: Pair | None = None, resize_short: Length | None = None, **overlooked: object
) -> list[Step]:
    """For a model that gives features of a product or a face, PaddleX always resizes linearly."""
    return resize_image(size, resize_short)


def crop_image(size: Pair = (224, 224)) -> list[Step]:
    return [Crop(height=size[1], width=size[0])]


def _page_resizer(model_name: str | None) -> Translator:
    is_general = model_name is not None and _GENERAL_DETECTORS.fullmatch(model_name) is not None

    def det_resize_for_test(
        image_shape: Pair | None = None,
        keep_ratio: bool = False,
        limit_side_len: Length | None = None,
        limit_type: Literal["max", "min", "resize_long"] | None = None,
        resize_long: Length | None = None,
        max_side_limit: Length = 4000,
    ) -> list[Step]:
        resize: Step
        if image_shape is not None:
            height, width = image_shape
            resize = ResizePage(rule="height", length=height) if keep_ratio else Resize(height=height, width=width)
        elif model_name is None and limit_side_len is None and resize_long is not None:
            resize = ResizePage(rule="long_by_128", length=resize_long)
        else:
            rule = PAGE_RULES[limit_type or ("max" if is_general else "min")]
            length = limit_side_len or resize_long or (960 if is_general else 736)
            resize = ResizePage(rule=rule, length=length, longest=max_side_limit)
        return [Pad(height=32, width=32, below=64), resize]

    return det_resize_for_test


def _line(height: int, width: int, widest: int) -> list[Step]:
    return [ResizeLine(height=height, width=width, widest=widest), _TO_SIGNED, Pad(width=width)]


def rec_resize_img(
    image_shape: tuple[Length, Length, Length],
    padding: bool = True,
    eval_mode: bool = False,
    infer_mode: bool = False,
    character_dict_path: str = "",
) -> list[Step]:
    channels, height, width = image_shape
    colours: list[Step] = [Colours(to="grey")] if channels == 1 else []
    if not padding:
        return [*colours, Resize(height=height, width=width), _TO_SIGNED]
    return [*colours, *_line(height, width, max(width, _WIDEST_LINE))]


def cls_resize_img(image_shape: tuple[Literal["3"], Length, Length]) -> list[Step]:
    _, height, width = image_shape
    return _line(height, width, width)


def resize_table_image(max_len: Length = 488, resize_bboxes: bool = False, infer_mode: bool = False) -> list[Step]:
    return [ResizeSide(side="long", least=max_len, most=max_len)]


def padding_table_image(size: Pair = (488, 488)) -> list[Step]:
    return [Pad(height=size[0], width=size[1])]


_TO_SIGNED = Normalize(scale=1 / 255, mean=(0.5,), std=(0.5,))
_STEPS: dict[str, Translator] = {
    "DecodeImage": decode_image,
    "NormalizeImage": normalize_image,
    "ResizeImage": resize_image,
    "CropImage": crop_image,
    "RecResizeImg": rec_resize_img,
    "ClsResizeImg": cls_resize_img,
    "ResizeTableImage": resize_table_image,
    "PaddingTableImage": padding_table_image,
    **dict.fromkeys(["ToCHWImage", "KeepKeys", "TableBoxEncode", "MakeBorderMap", "MakeShrinkMap"], skipped),
    # Augmentations.
    **dict.fromkeys(["RecAug", "RecConAug", "BaseDataAugmentation", "IaaAugment", "CopyPaste"], skipped),
    **dict.fromkeys(["RandFlipImage", "RandAugment", "AutoAugment", "TimmAutoAugment", "RandomErasing"], skipped),
}
