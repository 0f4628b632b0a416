"""ncnn's settings, the order of its passes, and what it reports."""

from __future__ import annotations

from collections import Counter

from canon import registry
from canon.formats.ncnn.format import NcnnFormat
from canon.formats.ncnn.releases import least_release
from canon.ir.dtypes import is_float
from canon.ir.graph import Graph
from canon.legalization.passes import Fitting, graph_pass, legalize, lower, rewrite_once, speedups, target_pass, tidy
from canon.legalization.rules import Rules
from canon.legalization.settings import Settings
from canon.legalization.target import BaseTarget
from canon.passes.rounding import mend_quotients
from canon.primitives.quantize import Quantize
from canon.runtimes.ncnn import Ncnn
from canon.targets.ncnn import functions, rules
from canon.targets.ncnn.bridges import BRIDGES
from canon.targets.ncnn.guards import guard_angles, guard_indices, guard_sizes
from canon.targets.ncnn.integers import guard_integers
from canon.targets.ncnn.interface import check_interface, one_sample


class NcnnSettings(Settings):
    # False if the inputs' first axis is no batch. Each blob is then the whole tensor.
    batch: bool = True


@target_pass
def note_quantization(work: Fitting) -> None:
    """Tell the user of a quantized model that ncnn's int8 layers are not used."""
    work.fit.was_quantized = any(isinstance(node.op, Quantize) for node in work.graph.throughout())
    work.fit.report["quantized"] = work.fit.was_quantized
    if work.fit.was_quantized:
        work.fit.summary.append("the model is quantized, but ncnn will compute it in float, rounding as int8 would")


@target_pass
def describe(work: Fitting) -> None:
    """Count the layers, and say what an app must know."""
    fit, has_batch = work.fit, work.target.settings.batch
    layers = fit.program.layers
    work.take_as_checked()
    fit.report["layers"] = dict(Counter(layer.kind for layer in layers).most_common())
    fit.report["least_release"] = release = least_release(layers)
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
    passes = (
        one_sample.on("frontend"),
        check_interface,
        note_quantization,
        speedups("one_channel_by_depthwise", multiple_of=4),
        graph_pass(mend_quotients, by_reciprocal=lambda node: True),
        legalize,
        tidy,
        graph_pass(guard_integers),
        graph_pass(guard_angles),
        graph_pass(guard_indices),
        graph_pass(guard_sizes),
        rewrite_once,
        speedups("attention"),
        lower,
        describe,
    )
