"""A recogniser's text, and a detector's lines of text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

from canon.builder import Builder
from canon.errors import OptionError
from canon.ir import sizes
from canon.ir.graph import Value
from canon.metadata import stored_lines
from canon.pictures.canvas import Canvas
from canon.pictures.frame import Frame, along
from canon.pictures.preprocessing import Kind
from canon.postprocessing.ctc import best_of, collapsed, spell
from canon.postprocessing.decoder import Context, Decoder, Parts, Types, are_floats
from canon.postprocessing.spelling import zeros_last
from canon.postprocessing.text_boxes import TextBoxes


class Ctc(Decoder):
    """From scores [lines, steps, classes]. Without a list of characters, it gives `classes` in place of `text`."""

    decoder: Literal["text"] = "text"
    kind: ClassVar[Kind] = "text"
    open_axes: ClassVar = {3: (1,)}

    def operands(self, outputs: Types, metadata: Mapping[str, str]) -> Sequence[int]:
        return [0] if are_floats(outputs, 3) and not sizes.at_most(outputs[0].shape[2], 1) else []

    def decode(self, b: Builder, context: Context, *operands: Value) -> Parts:
        (scores,) = operands
        characters, best = stored_lines(context.metadata, "character"), best_of(b, scores)
        if characters and not sizes.at_most(len(characters) + 3, scores.shape[2]):
            return dict(zip(("text", "scores"), spell(b, best, characters), strict=True))
        classes, score = collapsed(b, best)
        return {"classes": zeros_last(b, classes), "scores": score}

    def check_for_file(self, metadata: Mapping[str, str], *, takes_picture: bool) -> None:
        if not metadata.get("character"):
            raise OptionError("the model comes without its list of characters", "--metadata character=@FILE")


class TextLines(TextBoxes, Decoder):
    """From a map of where text is, [1, 1, height, width]."""

    kind: ClassVar[Kind] = "mask"
    open_axes: ClassVar = {4: (2, 3)}

    def operands(self, outputs: Types, metadata: Mapping[str, str]) -> Sequence[int]:
        return [0] if are_floats(outputs, 4) and not sizes.differ(outputs[0].shape[1], 1) else []

    def decode(self, b: Builder, context: Context, *operands: Value) -> Parts:
        (maps,) = operands
        chances = b.require_equal(maps, maps.shape[0], 1, "the batch holds one image")[0, 0]
        canvas = Canvas(b, chances[None, None])
        canvas.picture_size = context.input_size()
        return dict(zip(("boxes", "scores"), self.find(b, chances, canvas), strict=True))

    def place(self, b: Builder, frame: Frame, parts: Parts) -> Parts:
        corners = b.round(frame.in_picture(b, parts["boxes"]))
        return {"boxes": b.minimum(b.maximum(corners, 0), along(b, frame.picture(b), corners))}

    def decode_in_picture(self, b: Builder, context: Context, frame: Frame, *operands: Value) -> Parts:
        """The corners are rounded only once. A fixed batch holds copies of the picture."""
        chances = operands[0][0, 0]
        return dict(zip(("boxes", "scores"), self.find(b, chances, frame.canvas(b, chances)), strict=True))
