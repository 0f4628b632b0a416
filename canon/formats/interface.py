"""What a converted file says of itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from canon.ir.dtypes import DType


@dataclass(frozen=True)
class Port:
    """An input or an output of a file."""

    name: str
    dtype: DType
    # With None for a dynamic size; or None if the file does not give the rank.
    shape: tuple[int | None, ...] | None
    # The name of each axis's size, if the file has such names.
    size_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Interface:
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    metadata: Mapping[str, str]
    # The arithmetic inside: the names of its float dtypes, and "quantized". Left empty, it is float32.
    precisions: frozenset[str] = frozenset()
    is_canons: bool = True
    is_random: bool = False
    tensor_names: frozenset[str] = frozenset()
