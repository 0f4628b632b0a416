"""Changing a layer's weights, without inflating the file or holding the old ones in memory."""

from __future__ import annotations

import numpy as np

from canon.builder import Builder
from canon.builder.folding import FREE_BYTES
from canon.errors import Unsupported
from canon.ir import weights
from canon.ir.dtypes import FLOAT32, Array
from canon.ir.graph import Value
from canon.ir.ops import Op
from canon.ir.weights import Weight
from canon.patterns.rewriting import Declined
from canon.primitives.base import Primitive
from canon.primitives.norm import BatchNorm

# A larger matrix stays a view of its file: a language model's are most of its size, and runtimes scale for free.
_LARGEST_COPIED_BYTES = 1 << 20
TOO_LARGE = Declined("the weights are too large to copy")


def is_small(weight: Value) -> bool:
    return weight.weight is not None and weight.weight.nbytes <= _LARGEST_COPIED_BYTES


def stored(weight: Value) -> Weight:
    """Give a weight unread. Like all refusals here, a failure makes the pattern decline, with this reason."""
    if weight.weight is None:
        raise Unsupported("the weights are quantized, or not constant")
    return weight.weight


def readable(weight: Value) -> Array:
    return weights.load(stored(weight))


def rescaled(b: Builder, weight: Value, factor: Weight) -> Value:
    """Give weight * factor, where the factor broadcasts to the weight. A large product is computed when written."""
    if weights.holds_only(factor, 1):
        return weight
    old = stored(weight)
    if old.nbytes > FREE_BYTES and not weight.has_one_use:
        raise Unsupported("the weights are shared, so a changed copy would inflate the file")
    try:
        product = weights.elementwise(_checked_product, old, factor, dtype=old.dtype)
        if isinstance(product, weights.LazyArray):
            for _ in weights.blocks(product):  # A trial run, while the pattern can still decline.
                pass
    except FloatingPointError:
        raise Unsupported(f"the new weights would be out of the range of {old.dtype.name}") from None
    return b.graph.add_constant(product, weight.name, weight.producer.origin)


def _checked_product(array: Array, factor: Array) -> Array:
    with np.errstate(over="raise", invalid="raise", under="raise" if array.itemsize < 4 else "ignore"):
        product: Array = array * factor.astype(np.promote_types(array.dtype, FLOAT32))
        return product.astype(array.dtype, copy=False)


def redone(b: Builder, layer: Value, op: Op, *operands: Value) -> Value:
    """Add the op that takes a layer's place. It keeps the layer's origin, and not that of the step that it took in."""
    assert isinstance(op, Primitive)
    with b.at(layer.producer.origin, b.device):
        return b.create_base_op(op, operands)


def new_bias(b: Builder, array: Array, like: Value) -> list[Value]:
    """Give the optional bias operand: none for all zeros."""
    return [in_range(b, array, like)] if array.any() else []


def as_batch_norm(b: Builder, x: Value, scale: Array, shift: Array, epsilon: float) -> Value:
    """Give x * scale + shift, by channel, as one op. Its variance and epsilon add up to 1."""
    vectors = (scale, shift, np.zeros_like(scale), np.full_like(scale, 1 - epsilon))
    return b.create_base_op(BatchNorm, [x, *(in_range(b, vector, x) for vector in vectors)], epsilon=epsilon)


def in_range(b: Builder, array: Array, like: Value) -> Value:
    """Give a computed scale or bias as a constant of a value's dtype."""
    with np.errstate(over="ignore"):
        narrow = np.asarray(array, like.dtype)
    if not np.isfinite(narrow).all():
        raise Unsupported(f"the new scale or bias would be out of the range of {like.dtype.name}")
    return b.create_const(narrow)
