"""`--fp16`, as each kind of target has it."""

from __future__ import annotations

from canon.errors import OptionError
from canon.ir.graph import Graph
from canon.metadata import DECODED_KEY
from canon.passes.float16_layers import halve_what_is_safe
from canon.pictures.embedded import picture_input
from canon.pipeline.stages import Compilation
from canon.primitives.network import models_in


def halve(work: Compilation) -> None:
    options, target = work.options, work.target.for_networks
    if options.fp16_agreement is not None and options.fp16_samples is None:
        raise OptionError("--fp16-agreement is given, but no samples", "add --fp16-samples SAMPLES")
    if target.format.computes_in_half:
        work.graph = _halved(work)
        return
    work.fit.half_weights = True
    if options.fp16_samples is None:
        return
    if not target.marks_half_layers:
        message = f"files for the target {target.name!r} cannot say which layers compute in float16"
        raise OptionError(message, "--fp16 without samples, which stores the weights in float16")
    _halved(work)


def _halved(work: Compilation) -> Graph:
    graph = work.graph
    for model in models_in(graph):
        _require_plain(model)
    if work.options.fp16_samples is not None:
        from canon.pipeline.precision.float16 import halve_by_samples

        return halve_by_samples(work)
    for model in models_in(graph):
        halve_what_is_safe(model)
    work.fit.summary.append(
        "float16: layers that could overflow compute in float32; --fp16-samples lets more use float16"
    )
    return graph


def _require_plain(model: Graph) -> None:
    if picture_input(model):
        raise OptionError(
            "the model already contains its preprocessing, and float16 cannot hold image sizes exactly",
            "convert the original model, with --with-preprocessing and --fp16",
        )
    if DECODED_KEY in model.metadata:
        raise OptionError(
            "the model already contains its postprocessing, and float16 cannot hold its results exactly",
            "convert the original model, with --with-postprocessing and --fp16",
        )
