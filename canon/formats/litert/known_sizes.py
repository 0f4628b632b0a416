"""Dynamic sizes as operands, spelt so that LiteRT knows them as it allocates its tensors.

Only a few operators are worked out that early. A size that passes through any other makes a tensor that is allocated
during the run, and one such tensor keeps the whole graph from the XNNPACK of tflite-runtime 2.14.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from canon.formats.litert.program import Tensor, follow_inputs
from canon.ir import sizes
from canon.ir.dtypes import FLOAT16, INT32, highest
from canon.ir.sizes import Size

if TYPE_CHECKING:
    from canon.formats.litert.emitter import Emitter

# A slice's bound is cut to this, so that the kernel's sums do not overflow.
LONGEST = int(highest(INT32)) // 2


class KnownSizes:
    """The sizes of one sub-graph's tensors, and their products."""

    def __init__(self, out: Emitter) -> None:
        self._out = out
        # The first tensor that has each size, with the axis.
        self._holders: dict[Size, tuple[Tensor, int]] = {}
        # Whether any size follows from the inputs, so that an app may resize them.
        self.may_change = False
        self._shapes: dict[Tensor, Tensor] = {}
        self._vectors: dict[tuple[Size, ...], Tensor] = {}

    def learn(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            for axis, size in enumerate(tensor.shape):
                if size not in self._holders and follow_inputs([size]):
                    self.may_change = True
                    if tensor.dtype != FLOAT16:  # Only DEQUANTIZE may read it: see the form of Cast.
                        self._holders[size] = tensor, axis

    def has(self, size: Size | None) -> bool:
        return size is not None and self._factors(size) is not None

    def vector(self, values: Sequence[Size]) -> Tensor:
        """Give an int32 vector of sizes that it has."""
        key = tuple(values)
        if (numbers := sizes.all_fixed(key)) is not None:
            return self._out.const(numbers)
        if key not in self._vectors:
            self._vectors[key] = self._joined(key) if len(key) > 1 else self._single(*key)
        return self._vectors[key]

    def _factors(self, size: Size) -> list[Size] | None:
        if isinstance(size, int) or size in self._holders:
            return [size]
        for held in self._holders:
            rest = size // held
            if rest * held == size and (others := self._factors(rest)) is not None:
                return [held, *others]
        return None

    def _joined(self, values: Sequence[Size]) -> Tensor:
        parts = [self.vector([size]) for size in values]
        return self._out.op("CONCATENATION", *parts, shape=(len(parts),), dtype=INT32, axis=0)

    def _single(self, size: Size) -> Tensor:
        out = self._out
        if size not in self._holders:
            factors = (self.vector([factor]) for factor in self._factors(size) or ())
            return functools.reduce(lambda x, y: out.like(x, "MUL", x, y), factors)
        tensor, axis = self._holders[size]
        if tensor not in self._shapes:
            self._shapes[tensor] = out.shape_of(tensor)
        return out.op("GATHER", self._shapes[tensor], out.const([axis]), shape=(1,), dtype=INT32, axis=0)
