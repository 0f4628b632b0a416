"""ncnn: its settings, the order of its passes, and what it reports."""

from __future__ import annotations

from collections import Counter

from canon import registry
from canon.formats.ncnn.format import NcnnFormat
from canon.formats.ncnn.net import WINOGRAD
from canon.ir import sizes
from canon.ir.dtypes import is_float
from canon.ir.graph import Graph
from canon.legalization.fit import Fit
from canon.legalization.float32_integers import guard_integers
from canon.legalization.passes import (
    Fitting,
    Pass,
    fusions,
    graph_pass,
    legalize,
    lower,
    rewrite_once,
    speedups,
    target_pass,
    tidy,
)
from canon.legalization.rules import Rules
from canon.legalization.run_time_checks import guard_angles
from canon.legalization.settings import Settings
from canon.legalization.target import BaseTarget
from canon.passes.int8.scheme import Scheme
from canon.primitives.quantize import Quantize
from canon.runtimes.ncnn import Ncnn
from canon.targets.ncnn import functions, int8, rules
from canon.targets.ncnn.bridges import BRIDGES
from canon.targets.ncnn.float16 import keep_float32
from canon.targets.ncnn.guards import guard_indices, guard_sizes, stays_a_size, unfuse
from canon.targets.ncnn.interface import check_interface, one_sample
from canon.targets.ncnn.roundings import exact_quotients

_LATEST = "20261020"
# Up to here, ncnn's sines are off by 2e-5 at most. At a billion they are no longer between -1 and 1.
_LARGEST_ANGLE = 2**24
# Winograd's weights are several times as large. With this many channels and this few pixels, reading them costs more
# than its fewer products save.
_MANY_CHANNELS, _FEW_PIXELS = 256, 100


class NcnnSettings(Settings):
    # False if the inputs' first axis is no batch. Each blob is then the whole tensor.
    batch: bool = True
    # With `--int8`, have depthwise convolutions compute on integers too.
    int8_depthwise: bool = False


@target_pass
def note_quantization(work: Fitting) -> None:
    """Tell the user of a quantized model that ncnn's int8 layers are not used."""
    work.fit.was_quantized = bool(work.graph.nodes_of(Quantize))
    work.fit.report["quantized"] = work.fit.was_quantized
    if work.fit.was_quantized and work.options.int8 is None:
        work.fit.summary.append("the model is quantized, but ncnn will compute it in float, rounding as int8 would")


def _without_depth(name: str, *kinds: str, bug: str, seen_on: str) -> Pass:
    """Keep these layers from blobs of four axes. No primitive can say that, since only the format shapes blobs."""

    def run(work: Fitting) -> None:
        work.target = work.target.replace(format=NcnnFormat(*work.target.format.without_depth, *kinds))

    return Pass(name, f"On a blob of four axes, {bug}", run, seen_on=seen_on)


_DEPTH_BUGS = (
    _without_depth("softmax_depth", "Softmax", bug="Softmax does nothing", seen_on="20241226"),
    _without_depth("tile_depth", "Tile", bug="Tile does not repeat the depth", seen_on="20250916"),
    _without_depth(
        "skipped_planes",
        *("BNLL", "Dequantize", "Erf", "Exp", "HardSigmoid", "HardSwish", "Threshold"),
        bug="Exp, Erf, HardSwish, Threshold and others skip all but the first plane of each channel",
        seen_on="20260114",
    ),
)


@target_pass
def spare_winograd(work: Fitting) -> None:
    """Have a 3 x 3 convolution of many channels and few pixels run as a plain product."""
    for layer in work.fit.program.layers if work.options.optimize else ():
        if layer.may_use_winograd:
            (inputs, *_), (outputs, *image) = layer.inputs[0].shape, layer.outputs[0].shape
            is_wide = all(sizes.at_most(_MANY_CHANNELS, channels) for channels in (inputs, outputs))
            if is_wide and sizes.at_most(sizes.product(image), _FEW_PIXELS):
                layer.switch_off(WINOGRAD)


@target_pass
def describe(work: Fitting) -> None:
    """Count the layers, and say what an app must know."""
    fit, has_batch = work.fit, work.target.settings.batch
    layers = fit.program.layers
    work.take_as_checked()  # Lowering is the proof. A probe of one check lacks the blobs that hold its sizes.
    fit.report["layers"] = dict(Counter(layer.kind for layer in layers).most_common())
    fit.report["least_release"] = release = max(layer.least_release for layer in layers)
    fit.summary += [f"{len(layers)} layers, for ncnn {release} or later", *_notes(work.graph, has_batch)]


def _notes(graph: Graph, has_batch: bool) -> list[str]:
    if not has_batch:
        notes = ["a blob is its whole tensor"]
    elif any(value.shape[:1] == (1,) for value in graph.inputs):
        notes = ["the batch is 1, and a blob is its tensor without that axis"]
    else:
        notes = ["no input has a batch, so its blob is the whole tensor"]
    for name, value in zip(graph.input_names, graph.inputs, strict=True):
        if value.dtype.kind in "iu":
            notes.append(f"give {name} as int32")
        elif not is_float(value.dtype):
            notes.append(f"give {name} as float32, with 1 for true")
    for name, value in zip(graph.output_names, graph.outputs, strict=True):
        if not is_float(value.dtype):
            notes.append(f"{name} comes as whole numbers in float32")
    return notes


@registry.target("ncnn")
class NcnnTarget(BaseTarget):
    """A .param and a .bin file for ncnn, which take one sample of any height and width."""

    name, format, runtime = "ncnn", NcnnFormat(), Ncnn
    settings = NcnnSettings()
    rules = Rules(*rules.RULES, *functions.RULES)
    bridges = BRIDGES
    marks_half_layers = True
    further_int8_modes = ("weights",)
    passes = (
        one_sample.on("frontend"),
        check_interface,
        note_quantization,
        int8.use_int8_layers,
        graph_pass(unfuse),
        speedups("one_channel_by_depthwise", multiple_of=4),
        graph_pass(exact_quotients).because("BinaryOp divides inexactly, so that 41 / 41 is below 1", seen_on=_LATEST),
        *_DEPTH_BUGS,
        legalize,
        tidy,
        graph_pass(guard_integers, runtime="ncnn", is_exact=stays_a_size),
        graph_pass(guard_angles, largest=_LARGEST_ANGLE).because("Sin and Cos of huge angles pass 1", seen_on=_LATEST),
        graph_pass(guard_indices).because("GridSample and Embed clamp an index that is out of range", seen_on=_LATEST),
        rewrite_once,
        graph_pass(guard_sizes).because("Layers read past a blob that is too small for them", seen_on=_LATEST),
        fusions("attention"),
        fusions("only_the_token_read"),
        fusions("fuse_shift", "fuse_bias", "activate_before_reshape", "fuse_activation"),
        lower,
        int8.requantize,
        keep_float32.because("On a phone, layers compute in float16, which overflows", seen_on="20261020, on Arm"),
        int8.keep_sums_in_range.because("An int8 Winograd convolution overflows", seen_on="20261020, on x86"),
        spare_winograd,
        describe,
    )

    @property
    def int8_scheme(self) -> Scheme:  # type: ignore[override]
        return int8.scheme(depthwise=self.settings.int8_depthwise)

    def fit(self, graph: Graph) -> Fit:
        """Name the op that first gives a size that depends on data, and not the hundreds that only pass it on."""
        fit = super().fit(graph)
        causes = {node: reason for node, reason in fit.illegal.items() if not rules.inherits_data_size(node)}
        fit.illegal = causes or fit.illegal
        return fit
