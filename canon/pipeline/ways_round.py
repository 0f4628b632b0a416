"""Finds the flags with which a refused model would fit its target. They are tried, so they work when pasted."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from canon.analysis.input_axes import shape_flags
from canon.analysis.typical_sizes import Shapes, likely_shapes
from canon.errors import CanonError, CanonWarning, CompileError
from canon.ir.graph import Graph
from canon.legalization.input_sizes import OR_OTHER_SIZES, DynamicInputs
from canon.options import Options
from canon.passes.nms import NMS_MODES
from canon.pipeline.stages import Compilation, compile_graph, load_shaped
from canon.primitives.base import Primitive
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


def way_that_fits(frontend: Graph, options: Options, shapes: Shapes | None = None) -> Way | None:
    best = best_attempt(frontend, options, shapes)
    return best.way if best is not None and best.fits else None


def best_attempt(frontend: Graph, options: Options, shapes: Shapes | None = None) -> Attempt | None:
    """Give the smallest change that fits, or else the largest, which shows what no flag cures. None means no change.

    Sizes that have to be fixed become `shapes`, or else the likeliest that the model takes.
    """
    best = None
    with without_warnings():
        # What fits in float is worth trying.
        for tried in map(attempt, _ways(frontend, replace(options, int8=None, int8_agreement=None), shapes)):
            if tried.fits:
                return tried
            if best is None or isinstance(tried.outcome, Compilation):
                best = tried
    return best


def _ways(frontend: Graph, options: Options, shapes: Shapes | None) -> Iterator[Way]:
    """Yield the changes, the smallest first."""
    try:
        canonical = compile_graph(frontend, replace(options, nms="exact"), last="canonical").graph
    except CanonError:
        return
    sized = [(frontend, ""), *(_with_picture_size(frontend) if options.with_preprocessing else ())]
    last, flags = sized[-1]
    for fixed, more in _with_fixed_sizes(last, [shapes] if shapes else likely_shapes(canonical)):
        sized.append((fixed, f"{flags} {more}".strip()))
    for changed, flag in _other_options(canonical, options):
        for graph, size_flags in sized:
            if flag or size_flags:
                yield Way(graph, changed, " ".join(filter(None, (size_flags, flag))))


def _with_picture_size(frontend: Graph) -> Iterator[tuple[Graph, str]]:
    """Yield the model for pictures of one size, if it takes any."""
    from canon.passes.preprocessing import usual_picture_shapes

    for shapes in usual_picture_shapes(frontend):
        try:
            fixed = load_shaped(frontend, Options(input_shapes=shapes, with_preprocessing=True))
        except CanonError:
            continue
        yield fixed, shape_flags(frontend, shapes)
        return


def _with_fixed_sizes(frontend: Graph, candidates: Iterable[Shapes]) -> Iterator[tuple[Graph, str]]:
    """Yield the model at the first of these sizes that it takes, if it has dynamic ones."""
    dynamic = [name for name, type_ in frontend.input_types.items() if type_.fixed_shape is None]
    for candidate in candidates if dynamic else ():
        shapes = {name: shape for name, shape in candidate.items() if name in dynamic}
        try:
            fixed = load_shaped(frontend, Options(input_shapes=shapes))
            compile_graph(fixed, Options(), last="canonical")
        except CanonError:
            continue
        yield fixed, shape_flags(frontend, shapes)
        return


def _other_options(canonical: Graph, options: Options) -> Iterator[tuple[Options, str]]:
    yield options, ""
    if any(isinstance(node.op, DetectorNms) for node in canonical.walk()):
        yield from ((replace(options, nms=mode), f"--nms {mode}") for mode in NMS_MODES if mode != options.nms)


def refuse_with_flags(frontend: Graph, done: Compilation) -> None:
    """This returns if no flags help. The target's own refusal then follows."""
    if way := way_that_fits(frontend, done.options):
        done.target.require_legal(done.graph, done.fit, _hint(way, frontend))


def advised(refusal: DynamicInputs, frontend: Graph, options: Options) -> CanonError:
    """Name all the flags that the model needs. If fixed sizes do not help, name what is in the way at those."""
    if any(isinstance(node.op, Primitive) for node in frontend.walk()):  # It cannot be tried at other sizes.
        return refusal
    best = best_attempt(frontend, options)
    if best is None:
        return DynamicInputs(refusal.message, "--input-shape NAME=SIZES for each, with sizes that the model takes")
    if best.fits:
        return DynamicInputs(refusal.message, _hint(best.way, frontend))
    done = best.outcome
    if isinstance(done, CanonError):
        return done
    summary = f"{frontend.provenance.name} does not fit the target {done.target.name!r}, even at fixed sizes"
    return CompileError(summary, done.target.problems(done.graph, done.fit))


def _hint(way: Way, frontend: Graph) -> str:
    return way.flags if way.frontend is frontend else f"{way.flags} {OR_OTHER_SIZES}"
