"""An OCR pipeline, whose regions are whole models."""

from __future__ import annotations

from typing import Any

from canon.builder import Builder
from canon.frontend.parameters import Region
from canon.ir.graph import Value
from canon.ocr.networks import networks_of
from canon.ocr.page import read_page
from canon.ocr.settings import OCR_OP, Between
from canon.registry import handler


@handler(OCR_OP)
def ocr(
    b: Builder, picture: Value, *, det: Region, rec: Region, cls: Region | None, between: dict[str, Any]
) -> tuple[Value, Value, Value]:
    networks = networks_of(b, det.as_model(), rec.as_model(), None if cls is None else cls.as_model())
    return read_page(b, picture, Between.model_validate(between), networks)
