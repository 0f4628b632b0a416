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
from canon.postprocessing.heads import DetrQueries, PicoDetHeads
from canon.postprocessing.keypoints import HeatMaps
from canon.postprocessing.labels import SeveralLabels
from canon.postprocessing.pixels import NewPicture, PixelClasses
from canon.postprocessing.stored import AnyDecoder, Postprocessing
from canon.postprocessing.tables import TableTokens
from canon.postprocessing.text import TextLines

Document = Mapping[str, Any]

_ANSWERS: dict[str, Kind] = {
    "CTCLabelDecode": "text",
    "DBPostProcess": "mask",
    "ClsPostProcess": "labels",
    "Topk": "labels",
}
# PaddleClas's decoders that give every label above a threshold. Some have settings for the thresholds of some classes.
_SEVERAL_LABELS: dict[str, dict[str, tuple[range, float]]] = {
    "MultiLabelThreshOutput": {},
    "PersonAttribute": {"glasses_threshold": (range(1, 2), 0.3), "hold_threshold": (range(18, 19), 0.6)},
    "VehicleAttribute": {"color_threshold": (range(10), 0.5), "type_threshold": (range(10, 19), 0.5)},
    "FaceAttribute": {},
    "TableAttribute": {},
}
_DB_SETTINGS = {
    "thresh": "threshold",
    "box_thresh": "box_threshold",
    "unclip_ratio": "unclip_ratio",
    "use_dilation": "dilation",
}
_NMS_SETTINGS = ("score_threshold", "nms_threshold", "nms_top_k", "keep_top_k")
# How the name of each of Hugging Face's detectors begins, and how it scores its classes.
_DETR_FAMILY = {
    **dict.fromkeys(["Detr", "Yolos", "TableTransformer"], DetrQueries(activation="softmax")),
    **dict.fromkeys(["ConditionalDetr", "DeformableDetr", "RTDetr", "RTDetrV2"], DetrQueries(activation="sigmoid")),
}


def read_answer(document: Document) -> tuple[Kind | None, float | None]:
    """Give the kind of answer and its threshold."""
    if "PreProcess" in document:
        kind, threshold = _ocr_answer(document)
        return kind, _number(threshold)
    if "Preprocess" in document:
        return "tensors" if _finds_poses(document) else "boxes", _number(document.get("draw_threshold"))
    return "mask", segmentation.threshold(document)


def read_postprocessing(side_file: SideFile) -> Postprocessing | None:
    try:
        decoder = _decoder(side_file)
    except ValidationError as error:
        raise ModelError(f"canon cannot follow the postprocessing in {side_file.name}: {describe(error)}") from None
    return None if decoder is None else Postprocessing(decoder=decoder)


def hugging_face_entries(config: Document) -> dict[str, str]:
    """Give the metadata for the decoder that `config.json` calls for."""
    names = (name for name in _DETR_FAMILY if config.get("architectures") == [f"{name}ForObjectDetection"])
    return next((Postprocessing(decoder=_DETR_FAMILY[name]).as_metadata() for name in names), {})


def _ocr_answer(document: Document) -> tuple[Kind | None, object]:
    """PaddleOCR names its decoder, and PaddleClas makes it a key."""
    settings = section(document, "PostProcess")
    if isinstance(name := settings.get("name"), str):
        return _ANSWERS.get(name, "tensors"), settings.get("thresh", 0.3) if name == "DBPostProcess" else None
    if several := _several_labels(settings):
        return "labels", section(settings, several).get("threshold") or 0.5
    return "labels" if settings.keys() & {"Topk", "ThreshOutput"} else None, None


def _several_labels(settings: Document) -> str | None:
    return next((key for key in _SEVERAL_LABELS if key in settings), None)


def _finds_poses(document: Document) -> bool:
    return document.get("arch") == "HRNet" or "TopDownEvalAffine" in str(document.get("Preprocess"))


def _decoder(side_file: SideFile) -> AnyDecoder | None:
    document = side_file.document
    if "PreProcess" in document:
        return _ocr_decoder(side_file, section(document, "PostProcess"))
    if _finds_poses(document):
        return HeatMaps()
    if strides := document.get("fpn_stride"):
        nms = {key: value for key, value in section(document, "NMS").items() if key in _NMS_SETTINGS and value}
        return PicoDetHeads.model_validate({"strides": strides, **nms})
    if "Deploy" in document:  # This takes the place of a stored decoder of the same kind.
        return PixelClasses(threshold=segmentation.threshold(document) or 0.5)
    return NewPicture() if section(document, "Global").get("model_name") == "UVDoc" else None


def _ocr_decoder(side_file: SideFile, settings: Document) -> AnyDecoder | None:
    if settings.get("name") == "DBPostProcess":
        return TextLines.model_validate(
            {ours: settings[key] for key, ours in _DB_SETTINGS.items() if settings.get(key)}
        )
    if settings.get("name") == "TableLabelDecode":
        is_first = section(side_file.document, "Global").get("model_name") == "SLANet"
        merges = dict(side_file.entries).get("merge_no_span_structure") or True
        return TableTokens.model_validate({"merges_cells": merges, "corners_in": "picture" if is_first else "input"})
    if (name := _several_labels(settings)) is None:
        return None
    own = section(settings, name)
    exceptions = [
        (number, own.get(key) or usual) for key, (classes, usual) in _SEVERAL_LABELS[name].items() for number in classes
    ]
    threshold = _number(own.get("threshold"))
    return SeveralLabels.model_validate(
        {"threshold": 0.5 if threshold is None else threshold, "exceptions": exceptions}
    )


def _number(text: object) -> float | None:
    try:
        number = float(text) if isinstance(text, str | float) else math.nan
    except ValueError:
        return None
    return number if math.isfinite(number) else None
