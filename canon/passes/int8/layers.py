"""One view of every op that holds weights, whichever way it lays them out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from canon.ir.dtypes import FLOAT32, Array
from canon.ir.graph import Node, Value
from canon.patterns.weights import readable, stored
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.linalg import Gemm, MatMul


@dataclass(frozen=True)
class FloatLayer:
    node: Node
    # The axis of the stored weight that has the result's channels.
    output_axis: int
    groups: int = 1

    @property
    def x(self) -> Value:
        return self.node.inputs[0]

    @property
    def weight(self) -> Value:
        return self.node.inputs[1]

    @property
    def input_axis(self) -> int:
        """The axis of the operand that is summed over."""
        return self.x.rank - 1 if isinstance(self.node.op, MatMul) else 1

    @property
    def size(self) -> int:
        return stored(self.weight).size

    @property
    def channels(self) -> int:
        """Those of a convolution's operand or of its result, whichever are more."""
        outputs, inputs, *_ = stored(self.weight).shape
        return max(outputs, inputs * self.groups)

    def read_weight(self) -> Array:
        """Give it as [groups, outputs of a group, inputs of a group, taps]."""
        array = np.moveaxis(readable(self.weight), self.output_axis, 0)
        return array.reshape(self.groups, len(array) // self.groups, array.shape[1], -1)

    def as_stored(self, array: Array) -> Array:
        """Undo `read_weight`."""
        kernel = stored(self.weight).shape[2:]
        by_output = array.reshape(-1, array.shape[2], *kernel)
        return np.ascontiguousarray(np.moveaxis(by_output, 0, self.output_axis))

    def read_bias(self) -> Array | None:
        """Give one number for each output channel, or None if the op cannot take a bias."""
        if isinstance(self.node.op, MatMul):
            return None
        bias = readable(self.node.inputs[2]).ravel() if len(self.node.inputs) > 2 else np.zeros(1, FLOAT32)
        return np.broadcast_to(bias, stored(self.weight).shape[self.output_axis])


def as_layer(node: Node) -> FloatLayer | None:
    if not isinstance(node.op, Conv | ConvTranspose | Gemm | MatMul) or node.output.dtype != FLOAT32:
        return None
    x, weight, *bias = node.inputs
    if x.is_constant or x.rank < 2 or not all(value.is_constant for value in (weight, *bias)) or 0 in weight.shape:
        return None
    match node.op:
        case Conv(groups=groups):
            return FloatLayer(node, 0, groups)
        case ConvTranspose(groups=1):
            return FloatLayer(node, 1)
        case MatMul() if weight.rank == 2:
            return FloatLayer(node, 1)
        case Gemm(transpose_x=False, alpha=1, beta=1) if all(value.shape[:-1] in ((), (1,)) for value in bias):
            return FloatLayer(node, 0 if node.op.transpose_y else 1)
    return None


def channel_axis(value: Value) -> int | None:
    """Give the axis along which a value is measured and scaled, if it has one of a fixed size."""
    is_multiplied = any(isinstance(user.op, MatMul) and as_layer(user) for user in value.users)
    axis = value.rank - 1 if is_multiplied else 1
    return axis if value.rank > 1 and isinstance(value.shape[axis], int) else None


def along_channels(vector: Array, value: Value) -> Array:
    """Shape one number for each channel so that they broadcast to the value."""
    axis = channel_axis(value)
    assert axis is not None
    return vector.reshape(-1, *[1] * (value.rank - axis - 1))
