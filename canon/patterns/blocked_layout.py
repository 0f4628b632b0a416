"""Keeps a chain of convolutions in onnxruntime's blocked layout, NCHWc.

On x86 it copies a tensor out of that layout to add a constant to it, and back in for the next convolution. It does a
batch norm within the layout, so a scale or a shift between two layers is spelt as one.
"""

from __future__ import annotations

from canon.analysis.reach import behind
from canon.builder import Builder
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Node, Value
from canon.patterns.matching import Affine, affine, check_merge, made_by
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.patterns.weights import as_batch_norm
from canon.primitives import elementwise as ew
from canon.primitives.activation import HardSigmoid, HardSwish
from canon.primitives.conv import Conv
from canon.primitives.pool import AveragePool, GlobalAveragePool, MaxPool
from canon.primitives.reduce import Reduce
from canon.registry import rewrite

_STEPS = (ew.Add, ew.Sub, ew.Mul)
_ACTIVATIONS = (ew.Relu, ew.Sigmoid, ew.Tanh, HardSigmoid, HardSwish)
_BLOCKED_LAYERS = (Conv, AveragePool, GlobalAveragePool, MaxPool)
# Not 0, which some readers of ONNX take for "the default". It is exact in float32, and so is 1 less it.
_EPSILON = 2.0**-16
# The channels of a block, with AVX-512.
_BLOCK = 16


@rewrite(root=_STEPS, default=False)
def stay_in_blocked_layout(b: Builder, node: Node) -> Replacement:
    """conv(act(conv(x)) * a + c) -> conv(batch_norm(act(conv(x)))). onnxruntime's target switches this on."""
    if not any(type(user.op) in _BLOCKED_LAYERS and position == 0 for user, position in node.output.uses()):
        return NO_MATCH
    step = _step_after_layer(node)
    if step is None or (vectors := step.along(1)) is None:
        return NO_MATCH
    check_merge(node)  # The kernel rounds a product and a sum only once.
    return as_batch_norm(b, step.x, *vectors, _EPSILON)


@rewrite(root=Conv, default=False)
def signal_as_image(b: Builder, node: Node[Conv]) -> Replacement:
    """conv1d(x) -> squeeze(conv2d(unsqueeze(x))), since only images get onnxruntime's blocked kernels."""
    op, (x, weight, *bias) = node.op, node.inputs
    if x.rank != 3 or x.dtype != FLOAT32 or weight.weight is None or op.groups != 1:
        return NO_MATCH
    outputs, inputs, taps = weight.weight.shape
    if taps == 1 or inputs % _BLOCK or outputs % _BLOCK or not weight.has_one_use:
        return NO_MATCH
    check_merge(node)
    before, after = op.pads
    image, kernel = b.unsqueeze(x, [2]), b.unsqueeze(weight, [2])
    geometry = {"strides": (1, *op.strides), "dilations": (1, *op.dilations), "pads": (0, before, 0, after)}
    return b.squeeze(b.create_base_op(op.model_copy(update=geometry), [image, kernel, *bias]), [2])


@rewrite(root=Reduce, default=False)
def mean_as_pooling(b: Builder, node: Node[Reduce]) -> Replacement:
    """mean(conv(x), over the image) -> global_average_pool(conv(x)), which reads the blocked layout."""
    (x,) = node.inputs
    if node.op != Reduce(how="mean", axes=(2, 3), keepdims=True) or x.rank != 4 or x.dtype != FLOAT32:
        return NO_MATCH
    # A convolution's result is never empty, so there is no mean of nothing to get right.
    if not made_by(layer := behind(x, *_ACTIVATIONS), Conv) or layer.shape != x.shape:
        return NO_MATCH
    check_merge(node)
    return b.create_base_op(GlobalAveragePool, [x])


def _step_after_layer(node: Node) -> Affine | None:
    """Read an op, and a scale just ahead of it, as one step that starts in the blocked layout."""
    if node.output.dtype != FLOAT32 or node.output.rank != 4 or (step := affine(node)) is None:
        return None
    if not step.scales and step.x.has_one_use and made_by(step.x, ew.Mul) and (ahead := affine(step.x.producer)):
        step = Affine(ahead.x, ahead.scale, step.shift)
    return step if _is_blocked(step.x) else None


def _is_blocked(value: Value) -> bool:
    """Straight after a convolution, the batch norm would be folded into it, which the patterns chose not to do."""
    if not made_by(value, *_ACTIVATIONS):
        return False
    layer = value.producer.inputs[0]
    return made_by(layer, Conv) and layer.producer.inputs[1].is_constant
