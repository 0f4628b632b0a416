"""The float32 and float16 path."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from canon.targets.cpu.info import Activation

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True)
class FloatKernel:
    """[G, M, K] x [G, K, N], summed in float32 and rounded once to the operands' dtype."""

    activation: Activation | None
    bfloat16_operands: bool

    def __call__(self, lhs: NDArray[Any], rhs: NDArray[Any]) -> NDArray[Any]:
        a, b = (np.ascontiguousarray(x, np.float32) for x in (lhs, rhs))
        if self.bfloat16_operands:
            a, b = round_to_bfloat16(a), round_to_bfloat16(b)
        with np.errstate(over="ignore", invalid="ignore"):  # infinity and NaN are results, not faults
            result: NDArray[np.float32] = a @ b
            if self.activation:
                result.clip(np.float32(self.activation.lower), np.float32(self.activation.upper), out=result)
            return result.astype(lhs.dtype, copy=False)


def round_to_bfloat16(x: NDArray[np.float32]) -> NDArray[np.float32]:
    import ml_dtypes

    with np.errstate(over="ignore", invalid="ignore"):
        return x.astype(ml_dtypes.bfloat16).astype(np.float32)
