"""A batch norm that follows no convolution still takes in the scales and shifts after it."""

from __future__ import annotations

from canon.analysis.sensitivity import is_sensitive
from canon.builder import Builder
from canon.ir.dtypes import FLOAT16
from canon.ir.graph import Node
from canon.patterns.cancellation import moved_bias
from canon.patterns.matching import AFFINE_STEPS, LAST_DIGIT_MATTERS, NEEDED_ELSEWHERE, affine, made_by
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.patterns.weights import in_range, readable, redone
from canon.primitives.base import Primitive
from canon.primitives.norm import BatchNorm, InstanceNorm
from canon.registry import rewrite


@rewrite(root=AFFINE_STEPS)
def fold_into_channel_norm(b: Builder, node: Node) -> Replacement:
    """batch_norm(x) * a + c -> batch_norm(x), with another scale and bias. The same for instance norm."""
    if not any(made_by(value, BatchNorm, InstanceNorm) for value in node.inputs) or node.output.dtype == FLOAT16:
        return NO_MATCH
    if (step := affine(node)) is None:
        return NO_MATCH
    op, (x, scale, bias, *statistics) = step.x.producer.op, step.x.producer.inputs
    assert isinstance(op, Primitive)
    if (vectors := step.along(1)) is None:
        return Declined("the constant varies along more than the channels")
    if not step.x.has_one_use:
        return NEEDED_ELSEWHERE
    if is_sensitive(node):
        return LAST_DIGIT_MATTERS
    arrays = readable(scale) * vectors[0], moved_bias(readable(bias), *vectors, node.output)
    return redone(b, step.x, op, x, *(in_range(b, array, x) for array in arrays), *statistics)
