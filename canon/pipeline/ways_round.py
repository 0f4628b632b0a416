"""Finds the flags with which a refused model would fit its target. They are tried, so they work when pasted."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from canon.analysis.input_axes import shape_flags
from canon.analysis.typical_sizes import Shapes, likely_shapes
from canon.builder.sketches import Sketch, sketching
from canon.errors import CanonError, CanonWarning, CompileError
from canon.ir import sizes
from canon.ir.graph import Graph, Node
from canon.legalization.input_sizes import OR_OTHER_SIZES, DynamicInputs
from canon.options import Options
from canon.passes.nms import NMS_MODES
from canon.passes.ties import TIE_CHECK, untied
from canon.pipeline.reuse import reused
from canon.pipeline.stages import Compilation, canonical_graph, compile_graph, load_shaped
from canon.primitives.base import Primitive
from canon.primitives.detection_nms import NmsByScore
from canon.primitives.indexing import Gather
from canon.primitives.nms import DetectorNms


class Way(NamedTuple):
    """What to convert and how, and the further flags that ask for it."""

    frontend: Graph
    options: Options
    flags: str = ""


class Attempt(NamedTuple):
    way: Way
    # An error if the conversion stopped before the target had seen the ops.
    outcome: Compilation | CanonError

    @property
    def fits(self) -> bool:
        done = self.outcome
        return isinstance(done, Compilation) and not done.fit.illegal and not done.target.problems(done.graph, done.fit)


@contextmanager
def without_warnings() -> Iterator[None]:
    """They would be about conversions that nobody asked for. The model's own were given as it was loaded."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CanonWarning)
        yield


def attempt(way: Way) -> Attempt:
    try:
        return Attempt(way, compile_graph(way.frontend, way.options))
    except CanonError as error:
        return Attempt(way, error)


def without_file_ties(frontend: Graph, done: Compilation) -> Compilation | None:
    """A target may be unable to check that the sizes which a file gives one name are equal. Then assume nothing."""
    promised = [size for shape in done.options.input_shapes.values() for size in shape]
    if any(node.origin != TIE_CHECK for node in done.fit.illegal) or (graph := untied(frontend, promised)) is None:
        return None
    tried = attempt(Way(graph, done.options))
    return tried.outcome if isinstance(tried.outcome, Compilation) and tried.fits else None


def at_prepared_sizes(frontend: Graph, options: Options) -> Graph | None:
    """Fix the model at one picture, if its steps make the same sizes of every picture, and nothing else is dynamic."""
    from canon.pictures.aiming import prepared_shapes
    from canon.pictures.preprocessing import Preprocessing

    steps = Preprocessing.stored_in(frontend.metadata)
    if steps is None or steps.refusal or steps.embedded or options.with_preprocessing or options.input_shapes:
        return None
    if any(isinstance(node.op, Primitive) for node in frontend.walk()):
        return None
    made, shapes = prepared_shapes(steps), {}
    for name, type_ in frontend.input_types.items():
        if type_.fixed_shape is None:
            pairs = zip(type_.shape, made.get(name, type_.shape), strict=False)
            if (
                shape := type_.with_shape(own if isinstance(own, int) else new for own, new in pairs).fixed_shape
            ) is None:
                return None
            shapes[name] = shape
    return load_shaped(frontend, Options(input_shapes=shapes)) if shapes else None


def way_that_fits(frontend: Graph, options: Options, shapes: Shapes | None = None) -> Way | None:
    """Sizes that have to be fixed become `shapes`, or else the likeliest that the model takes."""
    with without_warnings():
        return next((tried.way for tried, _ in _sketches(frontend, options, shapes) if tried.fits), None)


def way_or_obstacle(frontend: Graph, options: Options) -> Way | Attempt | None:
    """Give the smallest change that fits; or else the attempt with the largest, which shows what no flag cures.

    None means that there is nothing to change.
    """
    best, lacks_steps = None, False
    with without_warnings():
        for tried, sketch in _sketches(frontend, options, None):
            if tried.fits:
                return tried.way
            if best is None or isinstance(tried.outcome, Compilation):
                best, lacks_steps = tried, sketch.lacks_steps
        return attempt(best.way) if best and lacks_steps else best


def _sketches(frontend: Graph, options: Options, shapes: Shapes | None) -> Iterator[tuple[Attempt, Sketch]]:
    """Try each change. What fits in float, and with a few steps of all that is unrolled, is worth naming."""
    for way in _ways(frontend, options.without_search(), shapes):
        with sketching(sketch := Sketch()):
            tried = attempt(way)
        yield tried, sketch


def _ways(frontend: Graph, options: Options, shapes: Shapes | None) -> Iterator[Way]:
    """Yield the changes, the smallest first."""
    if frontend.provenance.is_pipeline:
        yield from _with_fixed_networks(frontend, options)
        return
    try:
        canonical = compile_graph(frontend, replace(options, nms="exact"), last="canonical").graph
    except CanonError:
        return
    sized = [Way(frontend, options)]
    if options.with_preprocessing:
        from canon.passes.preprocessing import usual_picture_shapes

        sized += _at_first_size(sized[-1], usual_picture_shapes(frontend), of_picture=True)
    if dynamic := [name for name, type_ in sized[-1].frontend.input_types.items() if type_.fixed_shape is None]:
        likely = [shapes] if shapes else likely_shapes(canonical)
        sized += _at_first_size(sized[-1], ({name: each[name] for name in each if name in dynamic} for each in likely))
    yield from sized[1:]
    if any(isinstance(node.op, DetectorNms | NmsByScore) for node in canonical.walk()):
        for mode, way in itertools.product([mode for mode in NMS_MODES if mode != options.nms], sized):
            yield Way(way.frontend, replace(options, nms=mode), f"{way.flags} --nms {mode}".strip())


def _with_fixed_networks(pipeline: Graph, options: Options) -> Iterator[Way]:
    from canon.pipeline.ocr.sizes import at_shapes, usual_shapes

    usual = usual_shapes(pipeline)
    for count in range(len(usual)):
        for shapes in map(dict, itertools.combinations(usual.items(), count + 1)):
            flags = shape_flags(pipeline, shapes)
            yield Way(reused(pipeline, flags, functools.partial(at_shapes, pipeline, shapes)), options, flags)


def _at_first_size(way: Way, candidates: Iterable[Shapes], *, of_picture: bool = False) -> list[Way]:
    """Give the way with the first of these sizes that the model takes, if there is one."""
    for shapes in candidates:
        with suppress(CanonError):
            load = functools.partial(
                load_shaped, way.frontend, Options(input_shapes=shapes, with_preprocessing=of_picture)
            )
            fixed = reused(way.frontend, ("sized", of_picture, *shapes.items()), load)
            if not of_picture and any(map(_reads_past_its_table, canonical_graph(fixed).ordered())):
                continue
            return [Way(fixed, way.options, f"{way.flags} {shape_flags(way.frontend, shapes)}".strip())]
    return []


def _reads_past_its_table(node: Node) -> bool:
    """A transformer does so on a sequence that is longer than its table of positions."""
    if not isinstance(node.op, Gather) or (index := node.inputs[1].constant) is None:
        return False
    return sizes.at_most(node.inputs[0].shape[node.op.axis], int(index.max(initial=-1)))


def advised(refusal: DynamicInputs, frontend: Graph, options: Options) -> CanonError:
    """Name all the flags that the model needs. If fixed sizes do not help, name what is in the way at those."""
    if any(isinstance(node.op, Primitive) for node in frontend.walk()):  # It cannot be tried at other sizes.
        return refusal
    best = way_or_obstacle(frontend, options)
    if best is None:
        return DynamicInputs(refusal.message, "--input-shape NAME=SIZES for each, with sizes that the model takes")
    if isinstance(best, Way):
        return DynamicInputs(refusal.message, hint_for(best, frontend))
    done = best.outcome
    if isinstance(done, CanonError):
        return done
    summary = f"{frontend.provenance.name} does not fit the target {done.target.name!r}, even with fixed shapes"
    return CompileError(summary, done.target.problems(done.graph, done.fit))


def hint_for(way: Way, frontend: Graph) -> str:
    return way.flags if way.frontend is frontend else f"{way.flags} {OR_OTHER_SIZES}"
