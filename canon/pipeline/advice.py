"""Refusals whose flags were tried, so that they work when they are pasted."""

from __future__ import annotations

from canon.errors import CanonError, CompileError
from canon.ir.graph import Graph
from canon.legalization.input_sizes import OR_OTHER_SIZES, DynamicInputs
from canon.options import Options
from canon.pipeline.stages import Compilation
from canon.pipeline.ways_round import Way, best_attempt, way_that_fits
from canon.primitives.base import Primitive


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
