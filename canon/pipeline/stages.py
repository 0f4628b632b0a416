"""The stages of a conversion, in order. Every command and function goes through them, and stops where it needs to."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from canon.analysis.input_axes import shape_flags
from canon.errors import CanonWarning, OptionError
from canon.files import PathLike
from canon.files.source import Source
from canon.frontend.lowering import canonicalize
from canon.importers.labels import collect_metadata
from canon.importers.loading import as_pipeline, open_source, read
from canon.importers.side_files import read_size_ranges
from canon.ir.graph import Graph
from canon.legalization.input_sizes import OR_OTHER_SIZES, DynamicInputs, require_fixed_inputs
from canon.legalization.passes import Fitting, run_passes
from canon.legalization.target import BaseTarget
from canon.metadata import NMS_KEY, PREPROCESSING_KEY
from canon.ocr.model import Ocr
from canon.options import Options
from canon.passes.interface import shape_interface
from canon.passes.nan import keep_nans
from canon.passes.ties import TIE_CHECK, require_ties
from canon.patterns.driver import Explanation, apply_patterns, patterns_for
from canon.pictures.embedded import picture_input
from canon.pipeline.choice import choose_target, target_for
from canon.pipeline.reuse import own_copy, reused
from canon.primitives.base import Primitive
from canon.primitives.network import models_in, networks_in
from canon.support.garbage import rare_collections
from canon.support.progress import StageProgress, silent

if TYPE_CHECKING:
    from canon.pipeline.precision.outcome import Fp16Outcome, Int8Outcome

Model = PathLike | bytes | Source | Graph | Ocr
WRITING_STARTS = 0.6


@dataclass
class Compilation(Fitting):
    """One conversion, as far as it has come. In the end the target takes its graph, unless `fit.illegal` says not."""

    target: BaseTarget
    # What the first stage was given.
    model: Graph = field(kw_only=True)
    # With samples: the agreement, and the layers that were left in float.
    int8: Int8Outcome | None = None
    fp16: Fp16Outcome | None = None
    progress: StageProgress = silent


class _Stage(NamedTuple):
    # What the graph is afterwards.
    name: str
    run: Callable[[Compilation], None]
    # For the progress bar: what is going on, and the share of a conversion that comes before it.
    activity: str
    starts_at: float


def _lower(work: Compilation) -> None:
    run_passes(work, "frontend")
    frontend, nms = work.graph, work.options.nms
    work.graph = own_copy(reused(frontend, ("canonical", nms), lambda: _in_primitives(frontend, nms)))


def _in_primitives(frontend: Graph, nms: str) -> Graph:
    graph = canonicalize(frontend)
    if nms not in ("exact", graph.metadata.get(NMS_KEY)):
        from canon.passes.nms import set_nms_mode

        set_nms_mode(graph, nms)
    for model in models_in(graph):
        keep_nans(model)
    return graph


def _prepare(work: Compilation) -> None:
    check_lists(work.graph, work.options)
    if work.target.needs_fixed_inputs:
        if work.options.with_preprocessing:
            _require_picture_size(work)
        require_fixed_inputs(work.graph, work.target.name)
    run_passes(work, "canonical")


def check_lists(graph: Graph, options: Options) -> None:
    """Refuse labels or characters that do not fit the model.

    Those that come with an ONNX file may be for a head that was not exported, so they are only dropped.
    """
    if not graph.metadata or options.outputs:  # A model that is cut short has no classes.
        return
    from canon.analysis.class_lists import require_fitting_lists

    for network in networks_in(graph).values():
        require_fitting_lists(network)
    try:
        require_fitting_lists(graph)
    except OptionError as misfit:
        lists = {"labels", "character"}
        if not graph.provenance.is_onnx or options.preprocess is not None or lists.intersection(options.metadata):
            raise
        warnings.warn(f"{misfit.message}; it is left out of the metadata", CanonWarning, stacklevel=1)
        graph.metadata = {key: text for key, text in graph.metadata.items() if key not in lists}


def _require_picture_size(work: Compilation) -> None:
    from canon.passes.preprocessing import usual_picture_shapes

    if usual := usual_picture_shapes(work.graph):
        raise DynamicInputs(
            f"the target {work.target.name!r} does not support dynamic shapes, "
            "and with --with-preprocessing the image size is dynamic",
            f"{shape_flags(work.graph, usual[0])} {OR_OTHER_SIZES}",
        )


def _optimize(work: Compilation) -> None:
    patterns = patterns_for(work.options)

    def optimized() -> tuple[Graph, Explanation]:
        return work.graph, apply_patterns(work.graph, patterns)

    if any(step.stage != "clean" for step in work.target.passes):  # The graph may be this target's own.
        _, work.explanation = optimized()
        return
    key = "optimized", work.options.nms, *(pattern.name for pattern in patterns)
    graph, work.explanation = reused(work.model, key, optimized)
    work.graph = own_copy(graph)


def _quantize(work: Compilation) -> None:
    if work.options.asks_for_int8:
        from canon.pipeline.precision.int8 import quantize

        quantize(work)


def _halve(work: Compilation) -> None:
    if work.options.asks_for_fp16:
        from canon.pipeline.halving import halve

        halve(work)


def _take_pictures(work: Compilation) -> None:
    """This comes after the changes of precision, which pixels and sizes would not survive."""
    if work.options.with_preprocessing and not picture_input(work.graph):
        from canon.passes.preprocessing import embed_preprocessing

        embed_preprocessing(work.graph, patterns_for(work.options), work.target.veto)


def _give_answers(work: Compilation) -> None:
    if work.options.with_postprocessing:
        from canon.pipeline.answering import embed_postprocessing

        embed_postprocessing(work)


def _fit(work: Compilation) -> None:
    if not work.target.checks_ties:
        require_ties(work.graph)
    run_passes(work, "clean")
    # Where the model's own ops are in the way, the check of its ties is beside the point.
    own = {node: reason for node, reason in work.fit.illegal.items() if node.origin != TIE_CHECK}
    work.fit.illegal = own or work.fit.illegal
    if work.graph.provenance.is_pipeline and not work.options.outputs:
        from canon.ocr.interface import name_sizes

        name_sizes(work.graph)


_STAGES = (
    _Stage("canonical", _lower, "converting ops", 0.1),
    _Stage("prepared", _prepare, "optimizing", 0.3),
    _Stage("optimized", _optimize, "optimizing", 0.3),
    _Stage("quantized", _quantize, "optimizing", 0.45),
    _Stage("halved", _halve, "optimizing", 0.45),
    _Stage("with preprocessing", _take_pictures, "optimizing", 0.5),
    _Stage("with postprocessing", _give_answers, "optimizing", 0.5),
    _Stage("fitted", _fit, "converting for the target", 0.5),
)


@rare_collections
def compile_graph(
    graph: Graph,
    options: Options,
    progress: StageProgress = silent,
    *,
    first: str = _STAGES[0].name,
    last: str = _STAGES[-1].name,
    target: BaseTarget | None = None,
) -> Compilation:
    """Take a graph through the stages from `first` to `last`. The argument is left unchanged."""
    names = [stage.name for stage in _STAGES]
    # The first stage builds a new graph, and the others work in place.
    own = graph if first == names[0] else graph.clone()
    work = Compilation(
        own, target_for(graph, target or choose_target(options)), options, model=graph, progress=progress
    )
    for stage in _STAGES[names.index(first) : names.index(last) + 1]:
        if (
            options.int8 is None and options.fp16_samples is None
        ):  # A search outlasts all other stages, and so has the bar to itself.
            progress(stage.activity, stage.starts_at)
        stage.run(work)
    return work


def canonical_graph(frontend: Graph, nms: str = "exact") -> Graph:
    """Give the model in primitives, before any pattern or target has changed it."""
    return compile_graph(frontend, Options(nms=nms), last="canonical").graph


def load_shaped(model: Model, options: Options) -> Graph:
    """Give the frontend graph, with the interface and the metadata that the options ask for."""
    if isinstance(model, Graph):
        return _shaped_copy(model, options)
    if pipeline := as_pipeline(model):
        from canon.pipeline.ocr.loading import load_pipeline

        return load_pipeline(pipeline, options)
    assert not isinstance(model, Ocr)
    source = model if isinstance(model, Source) else open_source(model, options.params)
    graph = read(source)
    _shape(graph, source, options)
    ranges = functools.partial(read_size_ranges, source, options.rename)
    graph.provenance = replace(graph.provenance, paths=frozenset(source.paths), size_ranges=ranges)
    return graph


def _shaped_copy(given: Graph, options: Options) -> Graph:
    if options.params is not None:
        raise OptionError("weights are given for a graph, which already holds its own", "pass them to canon.load")
    if options.input_shapes and any(isinstance(node.op, Primitive) for node in given.walk()):
        raise OptionError(
            "new input shapes are given for a canonical graph, whose ops were chosen for the old ones",
            "convert the graph that canon.load gives",
        )
    graph = given.clone()
    _shape(graph, None, options)
    return graph


def _shape(graph: Graph, source: Source | None, options: Options) -> None:
    graph.metadata = collect_metadata(source, options.metadata, options.preprocess, graph.metadata)
    outputs = list(graph.outputs)
    if PREPROCESSING_KEY in graph.metadata or options.with_preprocessing:
        from canon.passes.preprocessing import shape_for_pictures

        shape_for_pictures(graph, options)
    else:
        shape_interface(graph, options)
    if NMS_KEY in graph.metadata and options.outputs and list(graph.outputs) != outputs:
        # The record of `--nms` tells how to read the outputs that the model had.
        graph.metadata = {key: text for key, text in graph.metadata.items() if key.partition(".")[0] != NMS_KEY}
