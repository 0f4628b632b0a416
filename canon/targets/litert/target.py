"""LiteRT's settings, and the order of its passes."""

from __future__ import annotations

import json
from typing import Literal

from canon import registry
from canon.legalization.passes import Fitting, graph_pass, legalize, legalize_again, lower, speedups, target_pass, tidy
from canon.legalization.settings import Settings
from canon.legalization.target import BaseTarget
from canon.metadata import CHANNELS_LAST_KEY
from canon.passes.channels_last import move_channels_last
from canon.passes.int8.scheme import Scheme
from canon.runtimes.litert import LiteRt
from canon.targets.litert.bridges import BRIDGES
from canon.targets.litert.guards import guard_angles
from canon.targets.litert.quantized import prepare_for_integers
from canon.targets.litert.report import describe
from canon.targets.litert.rules import RULES, WithKernels, check_interface


class LiteRtSettings(Settings):
    layout: Literal["nchw", "nhwc"] = "nchw"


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
    needs_fixed_inputs = True
    int8_scheme = Scheme(sigmoid_result=(1 / 256, -128))
    settings = LiteRtSettings()
    rules = RULES
    bridges = BRIDGES
    passes = (
        graph_pass(check_interface),
        graph_pass(guard_angles).because("SIN and COS leave -1 to 1 on angles past 2**26", seen_on="2.4.1"),
        graph_pass(prepare_for_integers),
        speedups("one_channel_by_depthwise", "upsampling_by_one_product"),
        legalize,
        tidy,
        channels_last,
        legalize_again,
        lower,
        describe,
    )
