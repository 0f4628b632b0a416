"""A tensor's elements, from wherever an ONNX file keeps them."""

from __future__ import annotations

import contextlib
import functools
import math
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from canon import limits
from canon.errors import ModelError
from canon.files.onnx_proto import ELEMENT_NAMES, onnx_messages
from canon.files.protobuf import field_header
from canon.files.source import File, Source
from canon.importers.damage import Damage
from canon.importers.onnx.outline import RAW_FIELDS, damaged, text
from canon.importers.placeholders import NoWeights, placeholder
from canon.ir import weights
from canon.ir.dtypes import INT64, UINT8, Array, DType, as_dtype, part_dtype
from canon.ir.weights import Weight

_EXTERNAL = 1
# Several of these share a byte, the first in its lowest bits.
_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}
# The list that holds the elements where there are no raw bytes. Any other type's bits are in `int32_data`.
_LISTS = {
    "float32": "float_data",
    "float64": "double_data",
    "int64": "int64_data",
    "uint32": "uint64_data",
    "uint64": "uint64_data",
}


def element_dtype(code: int) -> DType | None:
    """Give None for strings, and for a type that canon does not know."""
    name = ELEMENT_NAMES.get(code, "string")
    return None if name == "string" else as_dtype(name)


class Tensors:
    """Reads the tensors of one model. Large ones are views of its files."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._sibling = functools.cache(source.sibling)
        self._locations: set[str] = set()

    def dense(self, tensor: Any) -> Weight | None:
        """Give None for a tensor that does not hold numbers."""
        if (dtype := element_dtype(tensor.data_type)) is None:
            return None
        shape = _shape(tensor.dims, tensor.name)
        bits = _BITS.get(dtype.name, 8 * dtype.itemsize)
        length = -(-math.prod(shape) * bits // 8)
        if tensor.data_location == _EXTERNAL and self._source.placeholders:
            return placeholder(dtype, shape)
        stored = self._bytes(tensor, dtype, length)
        if stored.size != length:
            wanted = f"{dtype.name}{list(shape)} needs {length:,}"
            raise Damage(f"the tensor {tensor.name!r} has {stored.size:,} bytes, and {wanted}")
        if bits < 8:
            unpack = functools.partial(_unpacked, bits=bits, dtype=dtype, shape=shape)
            return weights.derive(unpack, stored, dtype=dtype, shape=shape)
        if isinstance(stored, np.ndarray):
            return stored.view(dtype).reshape(shape)
        return weights.derive(lambda data: data.view(dtype).reshape(shape), stored, dtype=dtype, shape=shape)

    def sparse(self, tensor: Any) -> Weight | None:
        shape = _shape(tensor.dims, tensor.values.name)
        limits.check_table(math.prod(shape))
        values, indices = self.dense(tensor.values), self.dense(tensor.indices)
        if values is None or indices is None:
            return None
        dense, places = np.zeros(shape, values.dtype), weights.load(indices)
        if places.dtype != INT64 or places.shape[:1] != values.shape or places.min(initial=0) < 0:
            raise Damage(f"the sparse tensor {tensor.values.name!r} does not have one index for each value")
        dense.flat[np.ravel_multi_index(tuple(places.T), shape) if places.ndim == 2 else places] = weights.load(values)
        return dense

    def _bytes(self, tensor: Any, dtype: DType, length: int) -> Weight:
        if tensor.data_location == _EXTERNAL:
            return np.frombuffer(self._external(tensor, length), UINT8)
        if not tensor.span:
            return _own_bytes(tensor, dtype)
        field, start, end = tensor.span
        data = np.frombuffer(self._source.program.data[start:end], UINT8)
        if field in RAW_FIELDS:
            return data
        # Each number ends at a byte below 128.
        count = sum(int(np.count_nonzero(block < 128)) for block in weights.blocks(data))
        decode = functools.partial(self._decoded, field=field, dtype=dtype, length=length)
        return weights.derive(decode, data, dtype=UINT8, shape=(count * part_dtype(dtype).itemsize,))

    def _decoded(self, data: Array, field: int, dtype: DType, length: int) -> Array:
        with contextlib.suppress(DecodeError):
            decoded = _own_bytes(onnx_messages().Tensor.FromString(field_header(field, data.size) + data.data), dtype)
            if decoded.size == length:
                return decoded
        raise damaged(self._source.program.name, "a tensor's list of numbers is not of its type")

    def _external(self, tensor: Any, length: int) -> memoryview:
        entries = {entry.key: text(entry.value) for entry in tensor.external_data}
        file, start = self._external_file(entries["location"]), int(entries.get("offset", 0))
        if start < 0 or start + length > len(file.data) or int(entries.get("length", length)) != length:
            raise ModelError(
                f"{file.name} is truncated, or belongs to another model: it does not hold the weight {tensor.name!r}",
                f"download it again, together with {self._source.program.name}",
            )
        return file.data[start : start + length]

    def _external_file(self, location: str) -> File:
        """A file that the user names stands for the model's one data file."""
        name, given = self._source.program.name, self._source.weights
        self._locations.add(location)
        if given is not None and len(self._locations) > 1:
            raise ModelError(f"{name} keeps its weights in several files", "give their folder with --params")
        if (file := given or self._sibling(location)) is None:
            raise NoWeights(
                f"{name} keeps its weights in {location!r}, which is missing",
                "put that file next to the model, under that name, or give it with --params",
            )
        return file


def _own_bytes(tensor: Any, dtype: DType) -> Array:
    if raw := tensor.raw_data:
        return np.frombuffer(raw, UINT8)
    part = part_dtype(dtype)
    if part.name in _LISTS:
        return np.array(getattr(tensor, _LISTS[part.name]), part).view(UINT8)
    return np.array(tensor.int32_data, np.int32).astype(f"u{part.itemsize}").view(UINT8)


def _shape(dims: Any, name: str) -> tuple[int, ...]:
    if len(dims) > limits.MAX_RANK or min(dims, default=0) < 0:
        raise Damage(f"the tensor {name!r} has a negative size, or more than {limits.MAX_RANK} axes")
    return tuple(dims)


def _unpacked(stored: Array, bits: int, dtype: DType, shape: tuple[int, ...]) -> Array:
    codes = (stored[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)) & np.uint8(2**bits - 1)
    return codes.reshape(-1)[: math.prod(shape)].view(dtype).reshape(shape)
