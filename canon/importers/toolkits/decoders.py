"""What a side file says of its model's answer, and of how that is decoded."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from canon.builder.core import describe
from canon.errors import ModelError
from canon.importers.side_files import SideFile
from canon.importers.toolkits import segmentation
from canon.importers.toolkits.translation import section
from canon.pictures.preprocessing import Kind
from canon.postprocessing.stored import Postprocessing
from canon.postprocessing.text_boxes import TextBoxes

_ANSWERS: dict[str, Kind] = {
    "CTCLabelDecode": "text",
    "DBPostProcess": "mask",
    "ClsPostProcess": "labels",
    "Topk": "labels",
}
# PaddleClas's decoders that give every label above a threshold.
_SEVERAL_LABELS = ("MultiLabelThreshOutput", "PersonAttribute", "VehicleAttribute", "FaceAttribute", "TableAttribute")
_DB_SETTINGS = {
    "thresh": "threshold",
    "box_thresh": "box_threshold",
    "unclip_ratio": "unclip_ratio",
    "use_dilation": "dilation",
}


def read_answer(document: Mapping[str, Any]) -> tuple[Kind | None, float | None]:
    """Give the kind of answer and its threshold."""
    if "PreProcess" in document:
        kind, threshold = _ocr_answer(document)
        return kind, _number(threshold)
    if "Preprocess" in document:
        return "boxes", _number(document.get("draw_threshold"))
    return "mask", segmentation.threshold(document)


def read_postprocessing(side_file: SideFile) -> Postprocessing | None:
    try:
        decoder = _decoder(side_file.document)
    except ValidationError as error:
        raise ModelError(f"canon cannot follow PostProcess in {side_file.name}: {describe(error)}") from None
    return decoder and Postprocessing(decoder=decoder)


def _ocr_answer(document: Mapping[str, Any]) -> tuple[Kind | None, object]:
    """PaddleOCR names its decoder, and PaddleClas makes it a key."""
    settings = section(document, "PostProcess")
    if isinstance(name := settings.get("name"), str):
        return _ANSWERS.get(name, "tensors"), settings.get("thresh", 0.3) if name == "DBPostProcess" else None
    if several := next((key for key in _SEVERAL_LABELS if key in settings), None):
        return "labels", section(settings, several).get("threshold") or 0.5
    return "labels" if "Topk" in settings else None, None


def _decoder(document: Mapping[str, Any]) -> TextBoxes | None:
    settings = section(document, "PostProcess")
    if settings.get("name") != "DBPostProcess":
        return None
    return TextBoxes.model_validate({ours: settings[key] for key, ours in _DB_SETTINGS.items() if settings.get(key)})


def _number(text: object) -> float | None:
    try:
        number = float(text) if isinstance(text, str | float) else math.nan
    except ValueError:
        return None
    return number if math.isfinite(number) else None
