"""What the summary and `--report` say of a graph that fits."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence

from canon.formats.litert.program import LAYERS, Operator
from canon.formats.litert.reading import quantized_ports
from canon.ir.dtypes import is_float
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
    if fit.usual_sizes:
        fit.summary.append("dynamic shapes: resize the inputs, and then allocate the tensors")
        if late := Counter(operator.code for operator in fit.program.main.sized_late()):
            named = format_counts(late, _MOST_NAMED)
            fit.summary.append(f"tflite-runtime 2.14 will not use XNNPACK, since the run decides the sizes of {named}")
    if on_integers or in_float:
        rest = f"; {len(in_float)} have int8 weights but compute in float" if in_float else ""
        fit.summary.append(f"{len(on_integers)} of {len(layers)} layers run on int8{rest}")
    if work.target.settings.io != "float32":
        _describe_integer_io(work, operators)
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


def _describe_integer_io(work: Fitting, operators: Sequence[Operator]) -> None:
    fit, main = work.fit, work.fit.program.main
    scalings = quantized_ports(work.graph.metadata)
    for name, (scale, zero_point) in scalings.items():
        fit.summary.append(f"{name} is {work.target.settings.io}, with scale {scale:.9g} and zero point {zero_point}")
    if floats := [str(port.name) for port in (*main.inputs, *main.outputs) if is_float(port.dtype)]:
        fit.summary.append(f"STILL FLOAT: {', '.join(floats)}, where no int8 layer is near enough to give a scale")
    on_floats = [each for each in operators if any(is_float(x.dtype) for x in (*each.inputs, *each.outputs))]
    computing = [operator for operator in on_floats if operator.code not in ("QUANTIZE", "DEQUANTIZE")]
    if causes := Counter(each.origin.op if each.origin else each.code for each in computing or on_floats):
        named = format_counts(causes, _MOST_NAMED) + (", ..." if len(causes) > _MOST_NAMED else "")
        fit.summary.append(f"STILL FLOAT: {causes.total()} operators, from the model's {named}; --report lists them")
    else:
        fit.summary.append("no operator computes in float")
    fit.report |= {
        "quantized_io": {name: {"scale": scale, "zero_point": zero} for name, (scale, zero) in scalings.items()},
        "float_io": floats,
        "float_operators": list(map(_entry, on_floats)),
    }


def _outside_xnnpack(operators: Sequence[Operator]) -> str:
    if not operators:
        return "all of them on XNNPACK"
    counts = Counter(operator.code for operator in operators)
    named = format_counts(counts, _MOST_NAMED)
    return f"{len(operators)} of them outside XNNPACK: {named}{', ...' if len(counts) > _MOST_NAMED else ''}"


def _entry(operator: Operator) -> dict[str, str | None]:
    return {"operator": operator.code, "origin": None if operator.origin is None else str(operator.origin)}
