"""paddle2onnx's `deploy_backend`, as a choice of target."""

from __future__ import annotations

import warnings
from dataclasses import replace

from canon.errors import CanonWarning, CompileError, OptionError, Unsupported
from canon.files import PathLike
from canon.ir.graph import Graph
from canon.options import Options
from canon.pipeline.choice import choose_target
from canon.pipeline.conversion import Report, convert_with
from canon.runtimes.onnxruntime import OnnxRuntime

# The first with a scale for each channel.
_QUANTIZED_OPSET = 13


def convert_for_backend(backend: str, options: Options, frontend: Graph, output: PathLike) -> Report:
    """paddle2onnx heeds the backend only for a quantized model, so any other model converts whatever it is."""
    if backend == "onnxruntime":
        return convert_with(options, frontend, output)
    is_quantized = any("quantize" in node.op.kind for node in frontend.walk())
    if backend in ("tensorrt", "rknn"):
        try:
            return convert_with(_with_target(backend, options, is_quantized), frontend, output)
        except (CompileError, OptionError) as refusal:
            if is_quantized:
                raise
            note = f"the file is for onnxruntime; `canon convert --target {backend}` has more flags. {refusal}"
    elif is_quantized:
        raise Unsupported(
            f"canon writes a quantized model only as Q/DQ pairs, not in paddle2onnx's form for {backend}",
            "deploy_backend onnxruntime, tensorrt or rknn",
        )
    else:
        note = "deploy_backend has no effect on a model that is not quantized"
    report = convert_with(options, frontend, output)
    warnings.warn(note, CanonWarning, stacklevel=4)
    return report


def _with_target(backend: str, options: Options, is_quantized: bool) -> Options:
    if is_quantized and options.opset_is_minimum:
        options = replace(options, opset=max(options.opset or 0, _QUANTIZED_OPSET))
    if backend != "rknn":
        return replace(options, target=backend)
    # paddle2onnx's users fix the sizes later, and often have the toolkit on another machine.
    target = choose_target(replace(options, target=backend, target_options={"dynamic": True}))
    return replace(options, target=target.replace(runtime=OnnxRuntime), opset=None)
