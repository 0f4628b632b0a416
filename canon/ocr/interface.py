"""What an OCR pipeline takes and gives, as one file or as a folder."""

from __future__ import annotations

from canon.ir.dtypes import FLOAT32, UINT8
from canon.ir.graph import Graph
from canon.ir.sizes import symbol
from canon.ir.types import TensorType

PICTURE = TensorType(UINT8, (symbol("height"), symbol("width"), 3))
_LINES = symbol("lines")
RESULTS = (
    TensorType(UINT8, (_LINES, symbol("bytes"))),
    TensorType(FLOAT32, (_LINES, 4, 2)),
    TensorType(FLOAT32, (_LINES,)),
)


def name_sizes(pipeline: Graph) -> None:
    """No op could compute with these names, so they come after all rewrites."""
    for value, type_ in zip(pipeline.outputs, RESULTS, strict=True):
        value.type = type_
