"""Random numbers."""

from __future__ import annotations

from typing import Literal

import numpy as np

from canon.errors import InvalidOp
from canon.ir.dtypes import FLOAT32, FLOAT64, Array, DType
from canon.ir.types import TensorType
from canon.primitives.base import Primitive
from canon.primitives.onnx import Name, NodeWriter
from canon.primitives.shape import counts


class Random(Primitive):
    """A tensor of the given shape, uniform on [0, 1) or standard normal. Each runtime has its own generator."""

    distribution: Literal["uniform", "normal"]
    dtype: DType
    seed: int | None = None
    deterministic = False

    def infer(self, shape: TensorType) -> TensorType:
        if self.dtype not in (FLOAT32, FLOAT64):
            raise InvalidOp(f"random numbers are float32 or float64, not {self.dtype.name}")
        return TensorType(self.dtype, counts(shape))

    def evaluate(self, shape: Array) -> Array:
        generator = np.random.default_rng(None if self.seed is None else abs(self.seed))
        draw = generator.random if self.distribution == "uniform" else generator.standard_normal
        return np.asarray(draw(tuple(shape.tolist()), self.dtype))

    def to_onnx(self, out: NodeWriter, shape: Name) -> Name:
        like = out.node("Expand", out.const(0, self.dtype), shape)
        seed = None if self.seed is None else float(self.seed)
        return out.node(f"Random{self.distribution.title()}Like", like, dtype=self.dtype, seed=seed)
