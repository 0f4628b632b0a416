"""The rules that a profile cannot say, and what the user is told."""

from __future__ import annotations

from pathlib import Path

from canon import registry
from canon.formats.base import Progress
from canon.ir import sizes
from canon.ir.graph import Graph, Node
from canon.legalization.fit import Fit
from canon.legalization.onnx_target import OnnxTarget
from canon.legalization.sigmoid_tails import keep_sigmoid_tails
from canon.passes.int8.scheme import LAYERS, Scheme
from canon.primitives.control import While
from canon.primitives.detection_nms import NonMaxSuppression
from canon.primitives.indexing import TopK
from canon.primitives.quantize import Dequantize, Quantize
from canon.runtimes.base import Runtime
from canon.runtimes.onnxruntime import AsWritten
from canon.targets.tensorrt import trtexec
from canon.targets.tensorrt.bridges import codes_by_dequantizing, positive_scales
from canon.targets.tensorrt.writer import TensorRtWriter

# The parser's page on its operators: K "must be less than 3840".
_LARGEST_K = 3839
# INMSLayer's "TopK box limit".
_MOST_BOXES = 5000


@registry.target("tensorrt")
class TensorRt(OnnxTarget):
    """ONNX for TensorRT 10 and 11, by its documented rules. It was not run on a GPU."""

    name = "tensorrt"
    profile_file = Path(__file__).with_name("tensorrt.toml")
    onnx_writer = TensorRtWriter
    bridges = (positive_scales, codes_by_dequantizing)
    runtime: type[Runtime] = AsWritten
    stands_in_for = "TensorRT 10.1, with no GPU"
    # Its quantizers have no zero point. It wants them ahead of layers only, and fuses what lies between by itself.
    int8_scheme = Scheme(symmetric=True, float_results=LAYERS, between_layers=frozenset())

    def objection(self, node: Node) -> str | None:
        op = node.op
        if isinstance(op, TopK) and not sizes.at_most(node.outputs[0].shape[op.axis], _LARGEST_K):
            return f"TensorRT's TopK gives at most {_LARGEST_K} elements, and this one may give more"
        if isinstance(op, NonMaxSuppression) and not sizes.at_most(node.inputs[0].shape[1], _MOST_BOXES):
            return f"TensorRT's NMS ignores all but {_MOST_BOXES} boxes of a row, and this one may have more"
        if isinstance(op, While) and not _keeps_shapes(op):
            return "TensorRT's Loop needs what it carries to keep its shape"
        if isinstance(op, Quantize | Dequantize) and op.axis is not None and not node.inputs[0].is_constant:
            return "TensorRT has a scale for each channel only for weights"
        return super().objection(node)

    def legalize(self, graph: Graph, fit: Fit) -> None:
        keep_sigmoid_tails(graph)
        super().legalize(graph, fit)

    def finish(self, graph: Graph, fit: Fit) -> None:
        ranges, guessed = trtexec.size_ranges(graph)
        fit.report |= {"version": 1, "run_on_gpu": False, "trtexec_flags": trtexec.flags(graph, ranges)}
        fit.summary.append("held against TensorRT's documented rules, but not run on a GPU")
        if guessed:
            fit.summary.append(
                f"no side file or preset gives sizes for {', '.join(guessed)}: put your own in this command"
            )

    def save(self, graph: Graph, fit: Fit, output: Path, progress: Progress | None = None) -> list[Path]:
        fit.summary.append(trtexec.command(output, fit.report["trtexec_flags"]))
        return super().save(graph, fit, output, progress)


def _keeps_shapes(loop: While) -> bool:
    pairs = zip(loop.body.inputs, loop.body.outputs[1:], strict=False)
    return all(before.shape == after.shape for before, after in pairs)
