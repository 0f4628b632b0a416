"""What each chip's NPU computes. The rest falls back to its CPU.

The source is Rockchip's "RKNN Compiler Support Operator List" 2.3.2, with the layer table that the compiler prints.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from canon.ir.dtypes import is_float
from canon.ir.graph import Node
from canon.legalization.input_sizes import holds_sizes
from canon.legalization.onnx_steps import WrittenOps
from canon.legalization.passes import Fitting, target_pass
from canon.metadata import CHIP_KEY
from canon.primitives.quantize import Dequantize, Quantize
from canon.primitives.require import Require
from canon.support.text import format_counts

CHIPS = ("rk3562", "rk3566", "rk3568", "rk3576", "rk3588", "rv1126b")
# These have no float16, and their runtime has only the following kernels for the CPU, by the compiler's names.
INTEGER_CHIPS = ("rv1103", "rv1103b", "rv1106", "rv1106b")
ON_SMALL_CPU = (
    *("Concat", "Div", "Exp", "Gather", "ReduceL2", "ReduceMax", "Reshape", "ScatterND", "Softmax"),
    *("InputOperator", "OutputOperator", "exDataConvert", "exLayerNorm", "exNorm", "exSoftmax13"),
)
_WITHOUT_SOFTMAX = ("rk3566", "rk3568")
# The NPU's tensors are images.
NATIVE_RANK = 4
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


def computes_sizes(node: Node) -> bool:
    """The toolkit works those out as it builds. So a false assumption about them fails the build."""
    values = node.inputs[1:] if isinstance(node.op, Require) else node.outputs
    return all(holds_sizes(node.graph, value.type) for value in values)


@target_pass
def report_fallbacks(work: Fitting) -> None:
    """Name the chip, and say which ops are expected to fall back to its CPU."""
    fit, found = work.fit, fallbacks(work)
    chip = work.graph.metadata[CHIP_KEY] = work.target.settings.chip
    fit.on_host = {node: reason for node, _, reason in found}
    on_cpu = [{"op": op, "origin": str(node.origin or ""), "reason": reason} for node, op, reason in found]
    fit.report |= {"version": 1, "chip": chip, "cpu": on_cpu}
    counts = format_counts(Counter(entry["op"] for entry in on_cpu))
    fit.summary.append(f"{chip}; expected to fall back to the CPU: {counts or 'nothing'}")


def fallbacks(work: Fitting) -> list[tuple[Node, str, str]]:
    """Give each ONNX op that is left to the CPU, with its node and the reason."""
    target = work.target
    return [
        (node, op_type, reason)
        for node in work.graph.walk()
        if node.is_computation and node.inputs and not computes_sizes(node)
        for op_type, reason in _fallbacks(target.settings.chip, node, WrittenOps(node, target.writer, target.opset))
    ]


def _fallbacks(chip: str, node: Node, steps: WrittenOps) -> Iterator[tuple[str, str]]:
    """Give the ONNX ops of one node that are left to the CPU, each with the reason."""
    values = (node.inputs[0], *node.outputs)
    longest = max((size for value in values for size in value.shape if isinstance(size, int)), default=0)
    is_quantizer = isinstance(node.op, Quantize | Dequantize)
    for step in steps:
        if step.op_type not in _ON_EVERY_NPU or (step.op_type == "Softmax" and chip in _WITHOUT_SOFTMAX):
            yield step.op_type, f"the NPU of {chip} has no {step.op_type}"
        elif not is_quantizer and not is_float(step.data[-1].dtype):
            yield step.op_type, f"the NPU has no {step.data[-1].dtype.name}"
        elif step.op_type in _WITHIN_REGISTER and longest > REGISTER:
            yield step.op_type, f"an axis has {longest} elements, and the NPU takes {REGISTER}"
