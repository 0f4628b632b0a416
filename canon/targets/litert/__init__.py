"""LiteRT, formerly TensorFlow Lite: its settings, and the order of its passes."""

from __future__ import annotations

import json
from typing import Literal

from canon import registry
from canon.analysis.quantization import is_quantized
from canon.legalization.passes import (
    Fitting,
    fusions,
    graph_pass,
    legalize,
    lower,
    rewrite_once,
    speedups,
    target_pass,
    tidy,
)
from canon.legalization.run_time_checks import guard_angles
from canon.legalization.settings import Settings
from canon.legalization.target import BaseTarget
from canon.metadata import CHANNELS_LAST_KEY
from canon.options import Int8Mode
from canon.passes.channels_last import move_channels_last
from canon.passes.int8.scheme import Scheme
from canon.runtimes.litert import LiteRt
from canon.targets.litert import int8
from canon.targets.litert.bridges import BRIDGES
from canon.targets.litert.float16 import widen_float16
from canon.targets.litert.integer_io import integer_io, require_quantization
from canon.targets.litert.kernels import WithKernels, needs_unsigned_kernels
from canon.targets.litert.report import describe
from canon.targets.litert.rules import RULES, check_interface
from canon.targets.litert.usual_sizes import choose_usual_sizes

# Up to here XNNPACK's sine and cosine are within 1e-4.
_LARGEST_ANGLE = 2**26


class LiteRtSettings(Settings):
    layout: Literal["nchw", "nhwc"] = "nchw"
    io: Literal["float32", "int8", "uint8"] = "float32"


def _is_quantized(work: Fitting) -> bool:
    return is_quantized(work.graph)


def _wants_integer_io(work: Fitting) -> bool:
    return bool(work.target.settings.io != "float32")


def _has_fixed_inputs(work: Fitting) -> bool:
    return all(x.type.fixed_shape is not None for x in work.graph.inputs)


@target_pass
def channels_last(work: Fitting) -> None:
    """Move the channels of images to the last axis."""
    if moved := move_channels_last(work.graph, interface=work.target.settings.layout == "nhwc"):
        work.graph.metadata[CHANNELS_LAST_KEY] = json.dumps(moved)
    # A user's profile speaks ONNX, which has no channels-last ops. It has had its say.
    work.target = work.target.replace(narrowed_by=())


@registry.target("litert")
class LiteRtTarget(BaseTarget):
    """A .tflite file for LiteRT, of built-in operators only."""

    name, format, runtime = "litert", WithKernels(), LiteRt
    settings = LiteRtSettings()
    rules = RULES
    bridges = BRIDGES
    passes = (
        require_quantization.on("canonical").only_if(_wants_integer_io),
        graph_pass(check_interface),
        int8.take_int8,
        graph_pass(widen_float16),
        graph_pass(guard_angles, largest=_LARGEST_ANGLE).because(
            "XNNPACK's SIN and COS leave -1 to 1 on angles past 2**26", seen_on="2.4.1"
        ),
        speedups("signed_codes").only_if(lambda work: _is_quantized(work) and not needs_unsigned_kernels(work.graph)),
        speedups("fold_into_scales", "clip_by_saturation").only_if(_is_quantized),
        speedups("multiply_as_hybrid", "merge_equal_ops").only_if(_is_quantized),
        speedups("one_channel_by_depthwise", fewest_inputs=8, by_reduction=True),
        speedups("upsampling_by_one_product").only_if(_has_fixed_inputs),
        speedups("only_the_token_read"),
        legalize,
        tidy,
        choose_usual_sizes,
        channels_last,
        rewrite_once,
        fusions("transpose_codes", "fuse_bias", "fuse_activation", "quantize_early"),
        fusions("dequantize_late", "compute_on_codes").only_if(_is_quantized),
        integer_io.only_if(_wants_integer_io),
        lower,
        int8.store_codes,
        describe,
    )

    @property
    def int8_scheme(self) -> Scheme:  # type: ignore[override]
        return int8.scheme(has_floats=self.settings.io == "float32")

    @property
    def further_int8_modes(self) -> tuple[Int8Mode, ...]:  # type: ignore[override]
        """Only `static` gives the inputs and outputs a scale."""
        return ("weights", "dynamic") if self.settings.io == "float32" else ()
