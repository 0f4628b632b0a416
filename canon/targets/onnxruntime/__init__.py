"""The default target, and the base of those that narrow it. onnxruntime's workarounds lie in this package alone."""

from __future__ import annotations

from collections.abc import Sequence

from canon import registry
from canon.legalization.passes import Fitting, Pass, graph_pass, legalize, speedups, whole_attention
from canon.legalization.sigmoid_tails import keep_sigmoid_tails
from canon.legalization.target import DEFAULT_OPSET, OnnxTarget
from canon.options import Options
from canon.passes.int8.scheme import Scheme
from canon.primitives.conv import Conv
from canon.primitives.quantize import Quantize
from canon.runtimes.base import Runtime
from canon.runtimes.onnxruntime import OnnxRuntime
from canon.targets.onnxruntime.int64 import compare_int64_rightly
from canon.targets.onnxruntime.kernels import OnnxRuntimeWriter
from canon.targets.onnxruntime.nan import drop_nan_guards
from canon.targets.onnxruntime.packed_products import multiply_packed_weights
from canon.targets.onnxruntime.precision import keep_precision
from canon.targets.onnxruntime.quantized import CPU_SCHEME, ON_CODES, SCHEME, guard_quantized_ops
from canon.targets.onnxruntime.rules import RULES

ROUGH_SIGMOID = keep_sigmoid_tails.because("onnxruntime's Sigmoid loses its digits below -12", seen_on="1.32")
# These come last, for every target whose files onnxruntime runs.
GUARDS = (
    keep_precision.because("onnxruntime fuses Mul into Conv and MatMul, which changes the last digit", seen_on="1.32"),
    compare_int64_rightly.because("Max, Min, Clip and Sign read the low half of an int64 as signed", seen_on="1.23"),
    guard_quantized_ops.because("onnxruntime fuses QuantizeLinear into ops that give other results", seen_on="1.32"),
)


class OnnxRuntimeBase(OnnxTarget):
    """Whatever one ONNX opset can say and onnxruntime computes rightly."""

    onnx_writer = OnnxRuntimeWriter
    rules = RULES
    # It does not tidy: onnxruntime looks for decompositions as they are spelt.
    passes: Sequence[Pass] = (ROUGH_SIGMOID, legalize, *GUARDS)
    runtime: type[Runtime] = OnnxRuntime
    int8_scheme: Scheme | None = SCHEME
    name = "onnxruntime"
    holds_pipelines = True


def _is_for_the_cpu(work: Fitting) -> bool:
    """A profile narrows the target for a device, which has layouts and kernels of its own."""
    return not work.target.profiles


def _has_blocked_layers(work: Fitting) -> bool:
    return _is_for_the_cpu(work) and bool(work.graph.nodes_of(Conv))


def _has_codes(work: Fitting) -> bool:
    return _is_for_the_cpu(work) and bool(work.graph.nodes_of(Quantize))


def _has_signal_layers(work: Fitting) -> bool:
    return _is_for_the_cpu(work) and any(layer.output.rank == 3 for layer in work.graph.nodes_of(Conv))


@registry.target("onnxruntime")
class OnnxRuntimeTarget(OnnxRuntimeBase):
    """ONNX for onnxruntime, with workarounds for its known bugs. This is the default."""

    int8_modes = ("dynamic", "static", "weights")
    passes = (
        speedups("stay_in_blocked_layout", "mean_as_pooling").only_if(_has_blocked_layers),
        speedups("signal_as_image", "activate_before_reshape", "merge_reshapes").only_if(_has_signal_layers),
        speedups("multiply_on_integers").only_if(_is_for_the_cpu),
        speedups(*ON_CODES).only_if(_has_codes),
        whole_attention.only_if(_is_for_the_cpu),
        graph_pass(drop_nan_guards).only_if(_is_for_the_cpu),
        multiply_packed_weights.only_if(_is_for_the_cpu),
        *OnnxRuntimeBase.passes,
    )

    @property
    def int8_scheme(self) -> Scheme:  # type: ignore[override]
        return SCHEME if self.profiles else CPU_SCHEME


class Target(OnnxRuntimeBase):
    """Whatever one ONNX opset can say and onnxruntime computes rightly. A subclass narrows it."""

    def __init__(self, opset: int | None = DEFAULT_OPSET) -> None:
        """For None, the opset is the first from the default on at which the model fits."""
        super().__init__(opset)

    @classmethod
    def from_options(cls, options: Options) -> Target:
        """A subclass with an `__init__` of its own chooses its opset there."""
        takes_opset = options.opset is not None and cls.__init__ is Target.__init__
        return (cls(options.opset) if takes_opset else cls()).with_settings(options)
