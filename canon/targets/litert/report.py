"""What the summary and `--report` say of a graph that fits."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence

from canon.formats.litert.program import LAYERS, Operator
from canon.legalization.passes import Fitting, target_pass
from canon.metadata import CHANNELS_LAST_KEY
from canon.support.text import format_counts
from canon.targets.litert.kernels import runs_on_xnnpack

VERSION = 1
_MOST_NAMED = 6


@target_pass
def describe(work: Fitting) -> None:
    """Count the operators, and those that XNNPACK does not take."""
    graph, fit = work.graph, work.fit
    channels_last = json.loads(graph.metadata.get(CHANNELS_LAST_KEY, "[]"))
    operators = [operator for subgraph in fit.program.main.walk() for operator in subgraph.operators]
    outside = [operator for operator in operators if not runs_on_xnnpack(operator)]
    layers = [operator for operator in operators if operator.code in LAYERS]
    on_integers = [layer for layer in layers if layer.inputs[1].quantization]
    in_float = [layer for layer in layers if layer.inputs[1].codes is not None]

    fit.summary.append(f"{len(operators)} LiteRT operators, {_outside_xnnpack(outside)}")
    if on_integers or in_float:
        rest = f"; {len(in_float)} have int8 weights but compute in float" if in_float else ""
        fit.summary.append(f"{len(on_integers)} of {len(layers)} layers run on int8{rest}")
    if work.target.settings.layout == "nhwc":
        fit.summary.append(f"channels last: {', '.join(channels_last) or 'no input or output is an image'}")
    fit.report |= {
        "version": VERSION,
        "operators": dict(Counter(operator.code for operator in operators).most_common()),
        "outside_xnnpack": list(map(_entry, outside)),
        "int8_layers": len(on_integers),
        "int8_weights_only": list(map(_entry, in_float)),
        "channels_last": channels_last,
    }


def _outside_xnnpack(operators: Sequence[Operator]) -> str:
    if not operators:
        return "all of them on XNNPACK"
    counts = Counter(operator.code for operator in operators)
    named = format_counts(counts, _MOST_NAMED)
    return f"{len(operators)} of them outside XNNPACK: {named}{', ...' if len(counts) > _MOST_NAMED else ''}"


def _entry(operator: Operator) -> dict[str, str | None]:
    return {"operator": operator.code, "origin": None if operator.origin is None else str(operator.origin)}
