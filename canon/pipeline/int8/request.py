"""Checks what `--int8` is asked for, before any long work."""

from __future__ import annotations

from canon import registry
from canon.errors import OptionError, RunError
from canon.ir.graph import Graph
from canon.legalization.target import BaseTarget
from canon.options import Options
from canon.passes.int8.quantizer import quantizable_layers
from canon.passes.int8.scheme import Scheme
from canon.primitives.quantize import Dequantize
from canon.runtimes.onnxruntime import OnnxRuntime
from canon.targets.onnxruntime.target import OnnxRuntimeTarget

_FIRST_OPSET = 13


def require_scheme(graph: Graph, options: Options, target: BaseTarget) -> Scheme:
    goal = options.int8_agreement
    if options.int8 is None:
        raise OptionError("an agreement for int8 is given, but no samples", "add --int8 SAMPLES")
    if goal is not None and not (isinstance(goal, int | float) and 0 <= goal <= 1):
        raise OptionError(f"the agreement for int8 is {goal!r}", "a share from 0 to 1, such as 0.98")
    if options.fp16:
        raise OptionError("both int8 and float16 are asked for", "leave out --fp16 or --int8")
    if (scheme := target.int8_scheme) is None:
        able = [name for name in sorted(registry.targets) if getattr(registry.targets[name], "int8_scheme", None)]
        raise OptionError(f"the target {target.name!r} has no int8 scheme yet", f"--fp16, or one of {', '.join(able)}")
    if target.format.has_opset and target.opset < _FIRST_OPSET:
        raise OptionError(f"opset {target.opset} has no scales by channel, which int8 needs", "--opset 13 or later")
    if any(isinstance(node.op, Dequantize) for node in graph.throughout()):
        raise OptionError("the model is already quantized", "leave out --int8, and its own quantization is kept")
    if not quantizable_layers(graph, scheme):
        message = "the model has no convolution or matrix product with float32 weights, outside loops and branches"
        raise OptionError(message, "leave out --int8")
    return scheme


def choose_trial_target(target: BaseTarget) -> BaseTarget:
    """Give the target on whose runtime files are tried: this one if it can, or else the default."""
    runtime = target.runtime
    if runtime is not None and runtime.is_installed() and not runtime.is_simulator:
        return target
    if not OnnxRuntime.is_installed():
        raise RunError("--int8 tries its files on a runtime, and none is installed", OnnxRuntime.how_to_install())
    return OnnxRuntimeTarget(None)
