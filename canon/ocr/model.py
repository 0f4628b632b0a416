"""What a user names in place of a model, to read pages."""

from __future__ import annotations

from dataclasses import dataclass

from canon.files import PathLike


@dataclass(frozen=True)
class Ocr:
    """An OCR pipeline. Each model is Paddle's or ONNX, in any form that `canon.load` takes.

    `file` is a PaddleX pipeline file. It gives the thresholds, and the models that are not named here.
    """

    det: PathLike | None = None
    rec: PathLike | None = None
    cls: PathLike | None = None
    file: PathLike | None = None
