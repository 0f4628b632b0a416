"""What each chip's NPU computes. The rest falls back to its CPU.

The source is Rockchip's "RKNN Compiler Support Operator List" 2.3.2, with the layer table that the compiler prints.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from canon.ir.dtypes import is_float
from canon.ir.graph import Node
from canon.legalization.onnx_steps import Step
from canon.primitives.quantize import Dequantize, Quantize

# Most of the NPU's registers hold a size of up to this.
REGISTER = 8192

# The compiler turns products, means and sums into convolutions, and takes quantizers into their layers.
_ON_EVERY_NPU = frozenset(
    """
    Add AveragePool BatchNormalization Clip Concat Conv ConvTranspose DepthToSpace DequantizeLinear Div Elu Expand
    Flatten GRU Gather Gemm GlobalAveragePool HardSigmoid HardSwish Identity InstanceNormalization LSTM
    LayerNormalization LeakyRelu MatMul Max MaxPool Mul PRelu Pad Pow QuantizeLinear ReduceMean ReduceSum
    Relu Reshape Resize Sigmoid Slice Softmax Softplus SpaceToDepth Split Squeeze Sub Tanh Tile Transpose Unsqueeze
    Where
    """.split()  # noqa: SIM905
)
# These work on a whole axis at once.
_WITHIN_REGISTER = ("Transpose", "Softmax", "MaxPool", "AveragePool", "LSTM", "GRU")


class Chip(NamedTuple):
    name: str
    # What its NPU lacks of the ops that the others have.
    lacks: tuple[str, ...] = ()

    def fallbacks(self, node: Node, steps: list[Step]) -> Iterator[tuple[str, str]]:
        """Give the ONNX ops of one node that are left to the CPU, each with the reason."""
        values = (node.inputs[0], *node.outputs)
        longest = max((size for value in values for size in value.shape if isinstance(size, int)), default=0)
        is_quantizer = isinstance(node.op, Quantize | Dequantize)
        for step in steps:
            if step.op_type not in _ON_EVERY_NPU or step.op_type in self.lacks:
                yield step.op_type, f"the NPU of {self.name} has no {step.op_type}"
            elif not is_quantizer and not is_float(step.data[-1].dtype):
                yield step.op_type, f"the NPU has no {step.data[-1].dtype.name}"
            elif step.op_type in _WITHIN_REGISTER and longest > REGISTER:
                yield step.op_type, f"an axis has {longest} elements, and the NPU takes {REGISTER}"


CHIPS = {
    chip.name: chip
    for chip in (
        Chip("rk3562"),
        Chip("rk3566", lacks=("Softmax",)),
        Chip("rk3568", lacks=("Softmax",)),
        Chip("rk3576"),
        Chip("rk3588"),
        Chip("rv1126b"),
    )
}
