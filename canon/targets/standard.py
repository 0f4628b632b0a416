"""ONNX by its specification alone."""

from canon import registry
from canon.legalization.passes import whole_attention
from canon.legalization.target import OnnxTarget
from canon.runtimes.reference import OnnxReference


@registry.target("standard")
class Standard(OnnxTarget):
    """ONNX by its specification alone, with no runtime's workarounds."""

    name = "standard"
    passes = (whole_attention, *OnnxTarget.passes)
    runtime = OnnxReference
    holds_pipelines = True
