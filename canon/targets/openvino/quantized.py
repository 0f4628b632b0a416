"""OpenVINO runs a quantized layer on integers even where the processor's sums overflow, and the answer is then lost."""

from __future__ import annotations

from canon.analysis.quantization import dequantizer_of, is_depthwise, saturates
from canon.analysis.sensitivity import LAYERS
from canon.ir.graph import Node
from canon.legalization.fences import fence
from canon.legalization.passes import Fitting, target_pass
from canon.primitives.quantize import Quantize


@target_pass
def keep_off_integers(work: Fitting) -> None:
    """Keep the quantized layers whose sums may overflow in float."""
    nodes = work.graph.throughout()
    if work.target.settings.vnni or not any(isinstance(node.op, Quantize) for node in nodes):
        return
    if layers := [node for node in nodes if isinstance(node.op, LAYERS) and _may_saturate(node)]:
        for layer in layers:
            fence(layer, 1)
        work.fit.summary.append(
            f"{len(layers)} quantized layers compute in float, since their sums overflow on x86 without VNNI; "
            "--target-option vnni=true keeps them on integers"
        )


def _may_saturate(layer: Node) -> bool:
    """OpenVINO carries a quantizer through most ops, so one that is seen at either operand is taken for both."""
    first, second = map(dequantizer_of, layer.inputs[:2])
    if second is None:
        return first is not None and not layer.inputs[1].is_constant
    codes = second.inputs[0].weight
    return codes is None or (saturates(codes) and not is_depthwise(layer))
