"""The settings of an NMS that `--nms none` cut off, as entries of a file's metadata."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from canon.errors import ModelError
from canon.metadata import NMS_KEY
from canon.primitives.nms import DetectorNms, MatrixNms, MultiClassNms


def nms_metadata(op: DetectorNms) -> dict[str, str]:
    """Give what an application needs to do the NMS itself."""
    settings = {name: value for name, value in op if name not in ("form", "mark_empty")}
    settings["kind"] = "matrix" if isinstance(op, MatrixNms) else "multiclass"
    return {f"{NMS_KEY}.{name}": _text(value) for name, value in settings.items()}


def stored_nms(metadata: Mapping[str, str], least_score: float) -> DetectorNms:
    """Give the NMS that `--nms none` cut off, for the boxes above a score."""
    prefix = f"{NMS_KEY}."
    settings = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    kind = MatrixNms if settings.pop("kind", None) == "matrix" else MultiClassNms
    try:
        op = kind.model_validate_strings(settings)
    except ValueError:
        raise ModelError("the settings of NMS in the metadata are damaged", "convert the model again") from None
    return op.model_copy(update={"score_threshold": max(op.score_threshold, least_score)})


def _text(value: object) -> str:
    return str(np.float32(value) if isinstance(value, float) else value).lower()
