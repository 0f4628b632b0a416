"""The type of a value, and the small checks that type rules share."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, cast

import numpy as np

from canon import limits
from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import Array, DType
from canon.ir.sizes import Size

Shape: TypeAlias = tuple[Size, ...]
Content: TypeAlias = tuple[Size | None, ...]

# Integer tensors up to this many elements carry their content, which is how shape arithmetic is understood.
MAX_CONTENT = 32
# For a list of sizes or axes whose length is dynamic, and for whatever else leaves a result's rank open.
UNKNOWN_RANK_HINT = "if a dynamic shape decides the rank, set a fixed --input-shape"


@dataclass(frozen=True, slots=True)
class TensorType:
    """What is known of a tensor at compile time."""

    dtype: DType
    shape: Shape
    # The elements of a small integer tensor in row-major order, with None for each unknown one.
    content: Content | None = None
    # Types are the keys of most caches, and a dynamic size is slow to hash.
    _hash: int = field(default=0, init=False, repr=False, compare=False)

    def __hash__(self) -> int:
        if not self._hash:
            object.__setattr__(self, "_hash", hash((self.dtype, self.shape, self.content)))
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        """A hash holds only in its own process."""
        return TensorType, (self.dtype, self.shape, self.content)

    @classmethod
    def of(cls, array: Array) -> TensorType:
        small = array.dtype.kind == "i" and array.size <= MAX_CONTENT
        return _shared(array.dtype, array.shape, tuple(array.ravel().tolist()) if small else None)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Size:
        return sizes.product(self.shape)

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        """The shape, if no size in it is dynamic."""
        for size in self.shape:
            if type(size) is not int:
                return None
        return cast("tuple[int, ...]", self.shape)

    @property
    def may_hide_rank(self) -> bool:
        """A file has no way to say that an input's rank is unknown, but to record no sizes or a lone -1."""
        return self.rank == 0 or (self.rank == 1 and self.fixed_shape is None)

    @property
    def nbytes(self) -> int | None:
        shape = self.fixed_shape
        return None if shape is None else math.prod(shape) * self.dtype.itemsize

    @property
    def is_too_large(self) -> bool:
        """Whether the fixed sizes alone are past canon's limit on a tensor."""
        fixed = [size for size in self.shape if type(size) is int and size]
        return math.prod(fixed) * self.dtype.itemsize > limits.MAX_TENSOR_BYTES

    @property
    def is_short(self) -> bool:
        """Whether the elements are few enough to be followed one by one."""
        shape = self.fixed_shape
        return shape is not None and math.prod(shape) <= MAX_CONTENT

    @property
    def elements(self) -> Content:
        """The content of a short list of integers, such as a shape operand."""
        if self.content is not None:
            return self.content
        count = self.numel
        if not isinstance(count, int) or count > MAX_CONTENT:
            raise InvalidOp(f"a short list of integers with a fixed length is needed, not {self}", UNKNOWN_RANK_HINT)
        return (None,) * count

    def with_shape(self, shape: Iterable[Size]) -> TensorType:
        return TensorType(self.dtype, tuple(shape))

    def with_size(self, axis: int, size: Size) -> TensorType:
        return self.with_shape(size if i == axis else s for i, s in enumerate(self.shape))

    def with_dtype(self, dtype: DType) -> TensorType:
        return TensorType(dtype, self.shape)

    def __str__(self) -> str:
        return "untyped" if self == UNTYPED else f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"


# A model has few types of constants. Those that are one object are cheap to make and to compare.
_shared = functools.lru_cache(maxsize=1024)(TensorType)

# A frontend value that is no tensor, or whose type the file does not record.
UNTYPED = TensorType(np.dtype(object), ())
# The shape of a frontend graph's input whose rank the file leaves open. Lowering finds out which rank the ops admit.
ANY_RANK: Shape = (sizes.symbol("..."),)


def symbols_in(types: Iterable[TensorType]) -> set[sizes.Symbol]:
    """Give the symbols in the types' shapes and content."""
    found = [size for type_ in types for size in (*type_.shape, *(type_.content or ()))]
    return {symbol for size in found if isinstance(size, sizes.Expr) for symbol in sizes.symbols(size)}


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidOp(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def check_axes(axes: Sequence[int], rank: int) -> None:
    """A primitive's axes are distinct and never negative, so that equal ops look equal."""
    if len(set(axes)) != len(axes) or not all(0 <= axis < rank for axis in axes):
        raise InvalidOp(f"axes {list(axes)} must be distinct and lie in [0, {rank})")


def common_dtype(*types: TensorType) -> DType:
    if any(t.dtype != types[0].dtype for t in types):
        raise InvalidOp(f"the operands must have one dtype, but are {', '.join(map(str, types))}")
    return types[0].dtype


def broadcast_shapes(*shapes: Shape) -> Shape:
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            result[axis] = sizes.broadcast(result[axis], size)
    return tuple(result)
