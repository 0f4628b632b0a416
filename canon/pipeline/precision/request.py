"""Checks what `--int8` is asked for, before any long work."""

from __future__ import annotations

from canon import registry
from canon.errors import OptionError, RunError
from canon.ir.graph import Graph
from canon.legalization.target import BaseTarget
from canon.options import Int8Mode, Options
from canon.passes.int8.dynamic import products
from canon.passes.int8.quantizer import quantizable_layers
from canon.passes.int8.stored import holders
from canon.primitives.network import models_in
from canon.primitives.quantize import Dequantize
from canon.runtimes.onnxruntime import OnnxRuntime
from canon.targets.onnxruntime import OnnxRuntimeTarget

_FIRST_OPSET = 13
# Dynamic quantization leaves convolutions in float, so it is tried only where products have this share of the weights.
_MOSTLY = 0.8


def require_goal(goal: object, precision: str) -> None:
    if goal is not None and not (isinstance(goal, int | float) and 0 <= goal <= 1):
        raise OptionError(f"the agreement for {precision} is {goal!r}", "a number from 0 to 1, such as 0.98")


def require_scheme(graph: Graph, options: Options, target: BaseTarget) -> None:
    if options.int8 is None:
        raise OptionError("--int8-agreement or --int8-mode is given, but no calibration samples", "add --int8 SAMPLES")
    require_goal(options.int8_agreement, "int8")
    if options.asks_for_fp16:
        raise OptionError("both int8 and float16 are asked for", "leave out --fp16 or --int8")
    if target.int8_scheme is None:
        able = [name for name in sorted(registry.targets) if getattr(registry.targets[name], "int8_scheme", None)]
        raise OptionError(
            f"the target {target.name!r} does not support int8 quantization", f"--fp16, or one of {', '.join(able)}"
        )
    if target.format.has_opset and target.opset < _FIRST_OPSET:
        raise OptionError(
            f"opset {target.opset} has no per-channel quantization, which int8 needs", "--opset 13 or later"
        )
    if all(model.nodes_of(Dequantize) for model in models_in(graph)):
        raise OptionError("the model is already quantized", "leave out --int8, and its own quantization is kept")


def choose_modes(graph: Graph, options: Options, target: BaseTarget) -> list[Int8Mode]:
    """Give the ways that the target has and that suit the model, in the order in which they are tried."""
    asked, scheme, usual = options.int8_mode, target.int8_scheme, target.for_networks.int8_modes
    modes = (*usual, *target.for_networks.further_int8_modes)
    assert scheme is not None
    if asked not in (None, *modes):
        raise OptionError(f"the target {target.name!r} has no int8 mode {asked!r}", f"--int8-mode {' or '.join(modes)}")
    models = [model for model in models_in(graph) if not model.nodes_of(Dequantize)]
    in_layers = sum(layer.size for model in models for layer in quantizable_layers(model, scheme).values())
    in_products = sum(layer.size for model in models for layer in products(model))
    suits: dict[Int8Mode, bool] = {
        "static": in_layers > 0,
        "dynamic": in_products > (0 if asked else _MOSTLY * in_layers),
        "weights": any(holders(model, scheme) for model in models),
    }
    if not (found := [mode for mode in modes if suits[mode] and asked in (None, mode)]):
        layers = "matrix product" if asked == "dynamic" else "convolution or matrix product"
        stores = "weights" in modes and asked in (None, "weights")
        where = ", or only too few to save space" if stores else ", outside loops and branches"
        raise OptionError(f"the model has no {layers} with float32 weights{where}", "leave out --int8")
    return [mode for mode in found if mode in (*usual, asked, "weights")] or found


def choose_trial_target(target: BaseTarget) -> BaseTarget:
    """Give the target on whose runtime files are tried: this one if it can, or else the default."""
    runtime = target.runtime
    if runtime is not None and runtime.is_installed() and not runtime.is_simulator:
        return target
    if not OnnxRuntime.is_installed():
        raise RunError(
            "--int8 needs a runtime to test the quantized model, and none is installed", OnnxRuntime.how_to_install()
        )
    return OnnxRuntimeTarget(None)
