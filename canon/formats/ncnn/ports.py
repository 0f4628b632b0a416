"""The model's inputs and outputs, as a .param file records them.

ncnn knows only a blob's name and its own sizes. So the layer that gives each port has one more parameter, which ncnn
reads and ignores: the record's version, the file's traits, the dtype, the axis that was left out, and the sizes.
Inputs are Input layers, outputs are Splits with one result, and both stand in the model's order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from canon.ir.dtypes import DType, as_dtype
from canon.ir.types import TensorType

PARAMETER = 29
VERSION = 1
# A dtype is recorded by its position here.
DTYPES = tuple(map(as_dtype, ("float32", "float16", "bool", "int8", "uint8", "int16", "int32", "int64")))
# What may hold of the whole file, each a bit: how coarse its numbers are, and which other files lie beside it.
TRAITS = ("float16", "quantized", "character", "labels", "metadata")
_NONE = -1

Extent = TypeVar("Extent")


class PortRecord(NamedTuple):
    dtype: DType
    # With None for a dynamic size.
    shape: tuple[int | None, ...]
    # The axis of size 1 that the blob lacks.
    batch_axis: int | None
    traits: frozenset[str]

    @classmethod
    def of(cls, type_: TensorType, batch_axis: int | None, traits: frozenset[str]) -> PortRecord:
        shape = tuple(size if isinstance(size, int) else None for size in type_.shape)
        return cls(type_.dtype, shape, batch_axis, traits)

    @classmethod
    def decode(cls, numbers: Sequence[int]) -> PortRecord:
        """Raises a ValueError or an IndexError for a damaged record."""
        _, bits, dtype, *others = numbers
        batch_axis, *shape = (None if number == _NONE else number for number in others)
        return cls(DTYPES[dtype], tuple(shape), batch_axis, frozenset(t for i, t in enumerate(TRAITS) if bits >> i & 1))

    def encode(self) -> list[int]:
        bits = sum(1 << TRAITS.index(trait) for trait in self.traits)
        optional = [_NONE if number is None else number for number in (self.batch_axis, *self.shape)]
        return [VERSION, bits, DTYPES.index(self.dtype), *optional]

    def blob_shape(self, shape: Sequence[Extent]) -> tuple[Extent | int, ...]:
        return tuple(size for axis, size in enumerate(shape) if axis != self.batch_axis) or (1,)
