"""A tensor's elements, from wherever an ONNX file keeps them."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from canon import limits
from canon.errors import ModelError
from canon.files.onnx_proto import ELEMENT_NAMES
from canon.files.source import File, Source
from canon.importers.damage import Damage
from canon.ir import weights
from canon.ir.dtypes import Array, DType, as_dtype, part_dtype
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

    def dense(self, tensor: Any) -> Weight | None:
        """Give None for a tensor that does not hold numbers."""
        if (dtype := element_dtype(tensor.data_type)) is None:
            return None
        shape = _shape(tensor.dims, tensor.name)
        bits = _BITS.get(dtype.name, 8 * dtype.itemsize)
        length = -(-math.prod(shape) * bits // 8)
        stored = np.frombuffer(self._bytes(tensor, dtype, length), np.uint8)
        if len(stored) != length:
            wanted = f"{dtype.name}{list(shape)} needs {length:,}"
            raise Damage(f"the tensor {tensor.name!r} has {len(stored):,} bytes, and {wanted}")
        if bits < 8:
            unpack = functools.partial(_unpacked, bits=bits, dtype=dtype, shape=shape)
            return weights.derive(unpack, stored, dtype=dtype, shape=shape)
        return stored.view(dtype).reshape(shape)

    def sparse(self, tensor: Any) -> Weight | None:
        shape = _shape(tensor.dims, tensor.values.name)
        limits.check_table(math.prod(shape))
        values, indices = self.dense(tensor.values), self.dense(tensor.indices)
        if values is None or indices is None:
            return None
        dense, places = np.zeros(shape, values.dtype), weights.load(indices)
        dense.flat[np.ravel_multi_index(tuple(places.T), shape) if places.ndim == 2 else places] = values
        return dense

    def _bytes(self, tensor: Any, dtype: DType, length: int) -> bytes | memoryview:
        if tensor.data_location == _EXTERNAL:
            return self._external(tensor, length)
        if tensor.span:
            start, end = tensor.span
            return self._source.program.data[start:end]
        if raw := tensor.raw_data:
            return bytes(raw)
        part = part_dtype(dtype)
        if part.name in _LISTS:
            return np.array(getattr(tensor, _LISTS[part.name]), part).tobytes()
        return np.array(tensor.int32_data, np.int32).astype(f"u{part.itemsize}").tobytes()

    def _external(self, tensor: Any, length: int) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file, start = self._external_file(entries["location"]), int(entries.get("offset", 0))
        if start < 0 or start + length > len(file.data) or int(entries.get("length", length)) != length:
            raise ModelError(
                f"{file.name} is truncated, or belongs to another model: it does not hold the weight {tensor.name!r}",
                f"download it again, together with {self._source.program.name}",
            )
        return file.data[start : start + length]

    def _external_file(self, location: str) -> File:
        if (file := self._sibling(location) or self._source.weights) is None:
            raise ModelError(
                f"{self._source.program.name} keeps its weights in {location!r}, which is missing",
                "put that file beside the model, under that name, or give it with --params",
            )
        return file


def _shape(dims: Any, name: str) -> tuple[int, ...]:
    if len(dims) > limits.MAX_RANK or min(dims, default=0) < 0:
        raise Damage(f"the tensor {name!r} has a negative size, or more than {limits.MAX_RANK} axes")
    return tuple(dims)


def _unpacked(stored: Array, bits: int, dtype: DType, shape: tuple[int, ...]) -> Array:
    codes = (stored[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)) & np.uint8(2**bits - 1)
    return codes.reshape(-1)[: math.prod(shape)].view(dtype).reshape(shape)
