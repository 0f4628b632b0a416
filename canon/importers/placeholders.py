"""Stand-ins for weights whose file is not at hand, so that a model can still be looked at."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from canon.errors import ModelError
from canon.ir.dtypes import Array, DType
from canon.ir.weights import Weight


class NoWeights(ModelError):
    """No weights were given or found, as opposed to some that are damaged, incomplete or another model's."""


def placeholder(dtype: DType, shape: Sequence[int], fill: float = 1) -> Array:
    return np.broadcast_to(np.asarray(fill, dtype), shape)


def is_placeholder(weight: Weight | None) -> bool:
    return isinstance(weight, np.ndarray) and isinstance(weight.base, np.ndarray) and weight.base.ndim == 0
