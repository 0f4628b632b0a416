"""What every decoder has."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple, TypeAlias

from canon.builder import Builder
from canon.errors import InvalidOp, OptionError
from canon.ir.dtypes import FLOAT32, is_float
from canon.ir.graph import Value
from canon.ir.types import TensorType
from canon.pictures.frame import Frame
from canon.pictures.preprocessing import Kind
from canon.pictures.records import Record

# The parts of an answer, under the names that they have as the outputs of a file.
Parts: TypeAlias = dict[str, Value]
Types: TypeAlias = Sequence[TensorType]


class Nms(NamedTuple):
    """What is asked of an NMS that a decoder adds."""

    # Whether each image gets a fixed number of rows.
    is_fixed: bool = False
    # Boxes below this score do not matter.
    least_score: float = 0


class Context(NamedTuple):
    """What a decoder knows beside the model's outputs."""

    metadata: Mapping[str, str]
    # Gives the rows and columns of the image input, as float32[2]. Not every model has one.
    input_size: Callable[[], Value]
    nms: Nms


class Decoder(Record):
    """One way from a model's outputs to its answer. Its fields are its settings."""

    # What `Preprocessing.answer` says of a model that is decoded so.
    kind: ClassVar[Kind] = "tensors"
    # For an operand of each rank, the axes whose sizes change from run to run. One graph serves them all.
    open_axes: ClassVar[Mapping[int, tuple[int, ...]]] = {}

    def operands(self, outputs: Types, metadata: Mapping[str, str]) -> Sequence[int]:
        """Give the numbers of the outputs that are decoded; or none, if outputs of these types cannot be."""
        raise NotImplementedError

    def decode(self, b: Builder, context: Context, *operands: Value) -> Parts:
        """Give the answer in the pixels of the model's input. Operands of floats come as float32."""
        raise NotImplementedError

    def place(self, b: Builder, frame: Frame, parts: Parts) -> Parts:
        """Give those parts of a decoded answer that are others in the picture's own pixels."""
        return {}

    def decode_in_picture(self, b: Builder, context: Context, frame: Frame, *operands: Value) -> Parts:
        parts = self.decode(b, context, *operands)
        return parts | self.place(b, frame, parts)

    def answer(self, b: Builder, context: Context, frame: Frame | None, operands: Sequence[Value]) -> Parts:
        """With a frame, the answer is in the picture's own pixels."""
        operands = [b.create_cast(value, FLOAT32) if is_float(value.dtype) else value for value in operands]
        try:
            if frame is None:
                return self.decode(b, context, *operands)
            return self.decode_in_picture(b, context, frame, *operands)
        except InvalidOp as error:
            hint = "check that the config file (inference.yml) and --input-shape suit this model"
            raise OptionError(f"the model's outputs cannot be decoded: {error.message}", hint) from None

    @property
    def has_places(self) -> bool:
        """Whether it matters where the picture lay."""
        return type(self).place is not Decoder.place

    def check_for_file(self, metadata: Mapping[str, str], *, takes_picture: bool) -> None:
        """Raise `OptionError` if such a file could not give the answer."""


def are_floats(outputs: Types, *ranks: int) -> bool:
    """Tell whether the outputs are floats of just these ranks."""
    return tuple(type_.rank for type_ in outputs) == ranks and all(is_float(type_.dtype) for type_ in outputs)
