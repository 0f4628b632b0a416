"""Reads weights as views of their file.

The file has no names and no checksum. So each record's dtype and shape are checked against the program, and no
byte may be missing or left over.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Mapping

import numpy as np

from canon import limits
from canon.errors import ModelError
from canon.files.memory_map import release, release_in_time
from canon.files.source import File, Source
from canon.frontend import quirks
from canon.frontend.codes import DTYPE_NAMES
from canon.importers.paddle.framework import framework
from canon.importers.placeholders import NoWeights, placeholder
from canon.ir.dtypes import Array, DType, as_dtype
from canon.ir.sizes import differ
from canon.ir.types import TensorType

_SAME_EXPORT = "use the weights file that was exported together with this program, or name it with --params"
_LONGEST_DESCRIPTION = 1024


def read_weights(source: Source, wanted: Mapping[str, TensorType]) -> dict[str, Array]:
    if source.placeholders:
        return {name: _placeholder(type_) for name, type_ in wanted.items()}
    if source.weights is not None:
        return _read_file(source.weights, {name: wanted[name] for name in sorted(wanted)}, source)
    arrays: dict[str, Array] = {}
    for name, type_ in wanted.items():
        if (file := source.sibling(name)) is None:
            raise _missing(name, wanted, source)
        arrays |= _read_file(file, {name: type_}, source)
    return arrays


def _missing(name: str, wanted: Mapping[str, TensorType], source: Source) -> ModelError:
    start = f"{source.program.name} has {len(wanted)} weights"
    hint = "put the weights file next to the model file, with the same name, or give them with --params FILE"
    if name != next(iter(wanted)) or wanted.keys() & source.neighbours():
        return ModelError(f"{start}, but the file of the weight {name!r} is missing", hint)
    return NoWeights(f"{start}, but there is no weights file next to it", hint)


def _placeholder(type_: TensorType) -> Array:
    shape = [size if isinstance(size, int) else 1 for size in type_.shape]
    return placeholder(type_.dtype, shape)


def _read_file(file: File, wanted: Mapping[str, TensorType], source: Source) -> dict[str, Array]:
    reader = _Reader(file)
    arrays: dict[str, Array] = {}
    mismatch = f"{file.name} does not belong to {source.program.name}"
    for name, type_ in wanted.items():
        if reader.at_end:
            problem = f"{mismatch}, or is cut short: it holds {len(arrays)} of {len(wanted)} weights"
            raise ModelError(problem if arrays else f"{file.name} is empty", _SAME_EXPORT)
        arrays[name] = array = reader.record(name)
        if not _matches(array, type_):
            found = TensorType(array.dtype, array.shape)
            raise ModelError(f"{mismatch}: the weight {name!r} should be {type_}, but is {found}", _SAME_EXPORT)
    release(file.data)
    if not reader.at_end:
        extra = len(file.data) - reader.position
        raise ModelError(f"{mismatch}: {extra} bytes are left after its {len(wanted)} weights", _SAME_EXPORT)
    return {name: array.reshape(wanted[name].fixed_shape or array.shape) for name, array in arrays.items()}


def _matches(array: Array, type_: TensorType) -> bool:
    if array.dtype != type_.dtype and not quirks.is_quantized_in_place(array, type_):
        return False
    if array.shape == type_.shape or quirks.is_vector_of_other_rank(array, type_):
        return True
    return array.ndim == type_.rank and not any(map(differ, array.shape, type_.shape))


class _Reader:
    def __init__(self, file: File) -> None:
        self.file, self.position, self.weight = file, 0, ""

    @property
    def at_end(self) -> bool:
        return self.position == len(self.file.data)

    def record(self, weight: str) -> Array:
        self.weight = weight
        version, lod_levels = struct.unpack("<IQ", self._take(12))
        self._expect(version == 0 and lod_levels <= limits.MAX_RANK)
        for _ in range(lod_levels):
            self._take(*struct.unpack("<Q", self._take(8)))
        version, length = struct.unpack("<Ii", self._take(8))
        self._expect(version == 0 and 0 <= length <= _LONGEST_DESCRIPTION)
        layout = _layout(bytes(self._take(length)))
        if layout is None:
            raise self._damaged()
        dtype, shape = layout
        data = self._take(math.prod(shape) * dtype.itemsize)
        release_in_time(data, len(data))  # Reading a header maps the pages round it.
        return np.frombuffer(data, dtype).reshape(shape)

    def _take(self, count: int) -> memoryview:
        start, self.position = self.position, self.position + count
        if (lacking := self.position - len(self.file.data)) > 0:
            raise ModelError(
                f"{self.file.name} is truncated: the weight {self.weight!r} lacks {lacking} bytes",
                "download or copy the file again",
            )
        return self.file.data[start : self.position]

    def _expect(self, sound: bool) -> None:
        if not sound:
            raise self._damaged()

    def _damaged(self) -> ModelError:
        return ModelError(
            f"{self.file.name} is damaged, or holds no Paddle weights: the header of {self.weight!r} is invalid",
            _SAME_EXPORT,
        )


@functools.lru_cache(maxsize=256)
def _layout(description: bytes) -> tuple[DType, tuple[int, ...]] | None:
    """Give the dtype and shape that a record's header states, if they are sound."""
    from google.protobuf.message import DecodeError

    try:
        message = framework().TensorDesc.FromString(description)
    except DecodeError:
        return None
    shape = tuple(message.dims)
    if message.data_type not in DTYPE_NAMES or len(shape) > limits.MAX_RANK or min(shape, default=0) < 0:
        return None
    if math.prod(filter(None, shape)) > limits.MAX_TENSOR_BYTES:
        return None
    return as_dtype(DTYPE_NAMES[message.data_type]), shape
