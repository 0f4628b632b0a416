"""On a phone, ncnn computes in float16 unless a layer's mask forbids it. Only the layers that bear it are let."""

from __future__ import annotations

from collections.abc import Container

from canon.formats.ncnn.net import BFLOAT16, FLOAT16, GPU, WINOGRAD, Layer
from canon.legalization.passes import Fitting, target_pass

_WITH_WEIGHTS = {
    *("Convolution", "ConvolutionDepthWise", "Convolution1D", "Deconvolution", "DeconvolutionDepthWise"),
    *("InnerProduct", "Gemm"),
}
# These stay in float16 where their operands are. Of the second group only the first operand counts: others give sizes.
_ON_ALL = {
    "BinaryOp",
    "Concat",
    "Clip",
    "ReLU",
    "PReLU",
    "HardSigmoid",
    "HardSwish",
    "Sigmoid",
    "Swish",
    "TanH",
    "GELU",
}
_ON_THE_FIRST = {"Crop", "Interp", "Padding", "Permute", "Pooling", "Reshape", "ShuffleChannel", "Slice"}


@target_pass
def keep_float32(work: Fitting) -> None:
    layers, labels = work.fit.program.layers, _labels_in_half(work)
    halves: set[Layer] = set()
    written = []
    for layer in layers:
        if _may_be_half(layer, labels, halves):
            halves.add(layer)
            if layer.may_use_winograd:  # In float16 it is off by 2%, and overflows on numbers in the thousands.
                layer.switch_off(WINOGRAD)
        else:
            written += _widening(layer, halves)
        # A blob goes to the GPU as float16, whatever the mask says.
        layer.switch_off(BFLOAT16 | GPU | (0 if layer in halves else FLOAT16))
        written.append(layer)
    layers[:] = written


def _labels_in_half(work: Fitting) -> set[str]:
    """Layers are named after their op, into which others may have been fused."""
    if not (allowed := work.fit.in_half):
        return set()
    ops = [(node.origin, node.absorbed) for node in work.graph.ordered() if node.is_computation and node.origin]
    barred = {origin.label for origin, absorbed in ops if not allowed.issuperset({origin, *absorbed})}
    return {origin.label for origin in allowed} - barred


def _may_be_half(layer: Layer, labels: Container[str], halves: set[Layer]) -> bool:
    sources = [blob.layer for blob in layer.inputs]
    if layer.kind == "Split":
        return sources[0] in halves and layer.outputs[0].name is None
    if layer.label not in labels:
        return False
    if layer.kind in _ON_THE_FIRST:
        return sources[0] in halves
    computed = [source for source in sources if source.kind != "MemoryData"]
    return layer.kind in _WITH_WEIGHTS or (layer.kind in _ON_ALL and bool(computed) and halves.issuperset(computed))


def _widening(layer: Layer, halves: set[Layer]) -> list[Layer]:
    """ncnn makes float32 of a blob only for a layer that is allowed float16 and has no kernel for it, as Dropout is."""
    added = []
    for position, blob in enumerate(layer.inputs):
        if blob.layer in halves:
            added.append(Layer("Dropout", [blob]))
            added[-1].switch_off(BFLOAT16 | GPU)
            layer.inputs[position] = added[-1].add_output(blob.shape)
    return added
