"""`Preprocess`, as PaddleDetection writes it in `infer_cfg.yml`, and PaddleX in `inference.yml`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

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
    typed_entries,
)
from canon.pictures.preprocessing import Preprocessing
from canon.pictures.resampling import Method
from canon.pictures.steps import (
    LONGEST,
    Colours,
    CutTop,
    Length,
    Letterbox,
    Normalize,
    Pad,
    Resize,
    ResizeWithin,
    Span,
    Step,
    Surround,
    Unrounded,
    Zoom,
    ZoomShort,
)

# OpenCV's codes.
METHODS: dict[str, Method] = {"0": "nearest", "1": "linear", "2": "cubic", "3": "area"}
_Code = Literal["0", "1", "2", "3"]


def read(document: Mapping[str, Any], is_paddlex: bool) -> Preprocessing:
    entries = typed_entries(document["Preprocess"])
    steps = translate(entries, _STEPS | (_PADDLEX_STEPS if is_paddlex else _PADDLEDETECTION_STEPS))
    channels_first = any(name in ("Permute", "CULaneResize") for name, _ in entries)
    return Preprocessing(steps=tuple(steps), layout="nchw" if channels_first else "nhwc")


def read_shitu(document: Mapping[str, Any]) -> Preprocessing:
    """PP-ShiTu has the same steps for its detector, under other names."""
    entries = keyed_entries(section(document, "DetPreProcess").get("transform_ops"))
    return Preprocessing(steps=tuple(translate(entries, _SHITU_STEPS)), answer="boxes")


def resize(target_size: Pair, keep_ratio: bool = True, interp: _Code = "1") -> list[Step]:
    if keep_ratio:
        return [ResizeWithin(short=min(target_size), long=max(target_size), by_factor=True, method=METHODS[interp])]
    return [Resize(height=target_size[0], width=target_size[1], method=METHODS[interp])]


def paddlex_resize(target_size: Pair, keep_ratio: bool = False, interp: _Code = "2") -> list[Step]:
    if keep_ratio:
        return [ResizeWithin(short=min(target_size), long=max(target_size), method=METHODS[interp])]
    return resize(target_size, keep_ratio, interp)


def normalize_image(
    mean: Numbers = IMAGENET_MEAN,
    std: Numbers = IMAGENET_STD,
    is_scale: bool = True,
    norm_type: Literal["mean_std", "none"] = "mean_std",
) -> list[Step]:
    scale = 1 / 255 if is_scale else 1
    return [Normalize(scale=scale) if norm_type == "none" else Normalize(scale=scale, mean=mean, std=std)]


def permute() -> list[Step]:
    return []


def pad_stride(stride: Annotated[int, Field(le=LONGEST)] = 0) -> list[Step]:
    return [Pad(multiple=stride)] if stride > 0 else []


def paddlex_pad_stride(stride: Annotated[int, Field(le=LONGEST)] = 32) -> list[Step]:
    return pad_stride(stride)


def pad(size: Pair, fill_value: Numbers = (114,)) -> list[Step]:
    return [Unrounded(), Pad(height=size[0], width=size[1], fill=fill_value)]


def paddlex_pad(size: Pair, fill_value: Numbers = (127.5,)) -> list[Step]:
    return pad(size, fill_value)


def letter_box_resize(target_size: Pair) -> list[Step]:
    return [Letterbox(height=target_size[0], width=target_size[1], method="area")]


def top_down_eval_affine(trainsize: Pair, use_udp: bool = False) -> list[Step]:
    width, height = trainsize
    return [Span(height=height, width=width) if use_udp else Zoom(height=height, width=width, side="width")]


def eval_affine(size: Length, stride: int = 64) -> list[Step]:
    """PaddleDetection rounds to 64 whatever `stride` says."""
    return [ZoomShort(short=size, multiple=64)]


def culane_resize(
    img_h: Length, img_w: Length, cut_height: Annotated[int, Field(ge=0, le=LONGEST)] = 0, prob: float = 1
) -> list[Step]:
    cut: list[Step] = [CutTop(rows=cut_height)] if cut_height else []
    return [*cut, Resize(height=img_h, width=img_w, method="cubic"), Normalize(scale=1 / 255)]


def _warper(usually_keeps_size: bool) -> Translator:
    def warp_affine(
        keep_res: bool = usually_keeps_size,
        input_h: Length = 512,
        input_w: Length = 512,
        pad: Literal["15", "31", "63", "127"] = "31",
        scale: float = 0.4,
        shift: float = 0.1,
        down_ratio: int = 4,
    ) -> list[Step]:
        frame = Surround(multiple=int(pad) + 1) if keep_res else Zoom(height=input_h, width=input_w, side="long")
        return [Colours(to="bgr"), frame]

    return warp_affine


_STEPS: dict[str, Translator] = {
    "Resize": resize,
    "NormalizeImage": normalize_image,
    "Permute": permute,
    "PadStride": pad_stride,
    "Pad": pad,
    "WarpAffine": _warper(usually_keeps_size=False),
    "TopDownEvalAffine": top_down_eval_affine,
    # Decoding, and what only training uses.
    **dict.fromkeys(["Decode", "PadGT", "NormalizeBox", "PadBox", "BboxXYXY2XYWH"], skipped),
    **dict.fromkeys(["RandomFlip", "RandomDistort", "RandomExpand", "RandomCrop", "Mixup"], skipped),
}
# PaddleX has other defaults, and reads pixels by the rounded sizes.
_PADDLEX_STEPS: dict[str, Translator] = {
    "Resize": paddlex_resize,
    "PadStride": paddlex_pad_stride,
    "Pad": paddlex_pad,
    "WarpAffine": _warper(usually_keeps_size=True),
}
_PADDLEDETECTION_STEPS: dict[str, Translator] = {
    "LetterBoxResize": letter_box_resize,
    "EvalAffine": eval_affine,
    "CULaneResize": culane_resize,
}
_SHITU_STEPS = {f"Det{name}": _STEPS[name] for name in ("Resize", "NormalizeImage", "Permute", "PadStride")}
