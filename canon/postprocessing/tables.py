"""A table's structure, as SLANet gives it: a token of HTML at each step, and the corners of a cell."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

from canon.builder import Builder
from canon.errors import OptionError
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT32
from canon.ir.graph import Value
from canon.metadata import stored_lines
from canon.pictures.frame import Frame, along
from canon.postprocessing.ctc import best_of
from canon.postprocessing.decoder import Context, Decoder, Parts, Types, are_floats
from canon.postprocessing.spelling import mean_where, spelt
from canon.primitives.ragged import count_rows, places

_EMPTY_CELL = "<td></td>"
_CELLS = ("<td>", "<td", _EMPTY_CELL)
_OPENING, _CLOSING = "<html><body><table>", "</table></body></html>"


class TableTokens(Decoder):
    """Give `html` and `scores` for each table. If the model has them, also the cells' `boxes`, and their `counts`."""

    decoder: Literal["table"] = "table"
    open_axes: ClassVar = {3: (1,)}
    # Whether a cell that spans nothing is one token.
    merges_cells: bool = True
    # What the corners are shares of.
    corners_in: Literal["input", "picture"] = "input"

    def operands(self, outputs: Types, metadata: Mapping[str, str]) -> Sequence[int]:
        """The scores come first, and the corners after them."""
        if not (are_floats(outputs, 3) or are_floats(outputs, 3, 3)) or not metadata.get("character"):
            return []
        count = len(self._tokens(metadata))
        for scores, *corners in [[0]] if len(outputs) == 1 else [[1, 0], [0, 1]]:
            has_corners = all(outputs[number].shape[2] in (4, 8) for number in corners)
            if has_corners and not sizes.differ(outputs[scores].shape[2], count):
                return [scores, *corners]
        return []

    def _tokens(self, metadata: Mapping[str, str]) -> list[str]:
        """The first class starts a table, and the last ends it."""
        tokens = stored_lines(metadata, "character")
        if self.merges_cells:
            tokens = [token for token in dict.fromkeys([*tokens, _EMPTY_CELL]) if token != "<td>"]
        return ["", *tokens, ""]

    def decode(self, b: Builder, context: Context, *operands: Value) -> Parts:
        tokens, (classes, scores) = self._tokens(context.metadata), best_of(b, operands[0])
        is_end = b.equal(classes, len(tokens) - 1)
        has_ended = b.cumsum(b.pad(b.create_cast(is_end, FLOAT32)[:, 1:], {1: (1, 0)}), 1) > 0
        classes = classes * b.create_cast(~(is_end | has_ended), INT32)
        framed = b.pad(b.pad(classes, {1: (1, 0)}, len(tokens)), {1: (0, 1)}, len(tokens) + 1)
        parts = {"html": spelt(b, framed, [*tokens, _OPENING, _CLOSING]), "scores": mean_where(b, classes > 0, scores)}
        if len(operands) == 1:
            return parts
        is_cell = b.gather(b.create_const([token in _CELLS for token in tokens], FLOAT32), classes) > 0
        shares = b.gather_nd(operands[1], places(b, is_cell))
        return parts | {"boxes": shares * along(b, context.input_size(), shares), "counts": count_rows(b, is_cell)}

    def place(self, b: Builder, frame: Frame, parts: Parts) -> Parts:
        if (boxes := parts.get("boxes")) is None:
            return {}
        if self.corners_in == "picture":
            return {"boxes": boxes * along(b, frame.picture(b) / frame.input_size, boxes)}
        return {"boxes": frame.in_picture(b, boxes)}

    def check_for_file(self, metadata: Mapping[str, str], *, takes_picture: bool) -> None:
        if self.corners_in == "picture" and not takes_picture:
            message = "this model gives its cells relative to the image, whose size the file would not know"
            raise OptionError(message, "add --with-preprocessing")
