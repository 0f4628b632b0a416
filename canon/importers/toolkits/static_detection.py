"""`Preprocess`, as PaddleDetection's static-graph releases write it in `infer_cfg.yml`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from canon.errors import ModelError
from canon.importers.toolkits.detection import METHODS, normalize_image, pad_stride
from canon.importers.toolkits.translation import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Numbers,
    Pair,
    Translator,
    mappings,
    skipped,
    translate,
    typed_entries,
)
from canon.pictures.preprocessing import Preprocessing
from canon.pictures.resampling import Method
from canon.pictures.steps import (
    LONGEST,
    BoxesInFractions,
    Colours,
    Length,
    Pad,
    Resize,
    ResizeWithin,
    Step,
    Tell,
    Unrounded,
)

# Pillow's codes.
_PILLOW_METHODS: dict[str, Method] = {"1": "antialiased_lanczos", "2": "antialiased_linear", "3": "antialiased_cubic"}
_BOXES_IN_FRACTIONS = ("SSD", "Face")


def is_static(document: Mapping[str, Any]) -> bool:
    """Later releases have neither this step nor this setting."""
    steps = mappings(document["Preprocess"])
    return any(step.get("type") == "Normalize" or "max_size" in step for step in steps)


def read(document: Mapping[str, Any]) -> Preprocessing:
    entries, arch = typed_entries(document["Preprocess"]), document.get("arch")
    steps = translate(entries, _STEPS)
    is_padded = any(name == "PadStride" for name, _ in entries) and arch != "SOLOv2"
    steps.append(Tell(size="padded" if is_padded else "unrounded"))
    if arch in _BOXES_IN_FRACTIONS:
        steps.append(BoxesInFractions())
    return Preprocessing(steps=tuple(steps))


def resize(
    target_size: Length,
    max_size: Annotated[int, Field(ge=0, le=LONGEST)] = 0,
    interp: str = "1",
    use_cv2: bool = True,
    image_shape: Pair | None = None,
    resize_box: bool = False,
) -> list[Step]:
    method = (METHODS if use_cv2 else _PILLOW_METHODS).get(interp)
    if method is None:
        library = "OpenCV" if use_cv2 else "Pillow"
        raise ModelError(f"its step Resize asks for {library}'s interpolation {interp!r:.40}, which canon lacks")
    if not max_size:
        return [Resize(height=target_size, width=target_size, method=method)]
    within = ResizeWithin(short=target_size, long=max_size, by_factor=True, method=method)
    return [within] if image_shape is None else [within, Unrounded(), Pad(height=max_size, width=max_size)]


def normalize(
    mean: Numbers = IMAGENET_MEAN, std: Numbers = IMAGENET_STD, is_scale: bool = True, is_channel_first: bool = False
) -> list[Step]:
    return normalize_image(mean, std, is_scale)


def permute(to_bgr: bool = False, channel_first: bool = True) -> list[Step]:
    return [Colours(to="bgr")] if to_bgr else []


_STEPS: dict[str, Translator] = {
    "Resize": resize,
    "Normalize": normalize,
    "Permute": permute,
    "PadStride": pad_stride,
    # What only training uses.
    **dict.fromkeys(["NormalizeBox", "PadBox", "BboxXYXY2XYWH"], skipped),
}
