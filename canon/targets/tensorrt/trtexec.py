"""The command that builds an engine."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path

from canon.analysis.typical_sizes import Guess, prepared_ranges, shapes_for
from canon.files.atomic_write import companion_of
from canon.ir.dtypes import UINT8, is_float
from canon.ir.graph import Graph, Node, SizeRange, Value
from canon.legalization.passes import Fitting, target_pass
from canon.primitives.quantize import Dequantize

_GUESS = Guess(height=224, width=224, length=128)


@target_pass
def suggest_trtexec(work: Fitting) -> None:
    """Give the command that builds an engine, with a range for each dynamic shape."""
    fit, (ranges, guessed) = work.fit, _size_ranges(work.graph)
    flags = _flags(work.graph, ranges)
    fit.report |= {"version": 1, "run_on_gpu": False, "trtexec_flags": flags}
    fit.summary.append("held against TensorRT's documented rules, but not run on a GPU")
    if guessed:
        fit.summary.append(
            f"no config file or preset gives sizes for {', '.join(guessed)}: put your own in this command"
        )
    fit.next_step = lambda model: _command(model, flags)


def _size_ranges(graph: Graph) -> tuple[dict[str, SizeRange], list[str]]:
    """Give a range for each dynamic input, and the names of those whose range is only a guess."""
    inputs = dict(zip(graph.input_names, graph.inputs, strict=True))
    dynamic = {name: value for name, value in inputs.items() if value.type.fixed_shape is None}
    listed = prepared_ranges(graph) | dict(graph.provenance.size_ranges()) if dynamic else {}
    known = {name: listed[name] for name, value in dynamic.items() if name in listed and _suits(listed[name], value)}
    guessed = shapes_for(graph, _GUESS, {name: found.usual for name, found in known.items()})
    ranges = {name: known.get(name) or SizeRange(*[guessed[name]] * 3) for name in dynamic}
    fitted = {name: SizeRange(*(_within(shape, dynamic[name]) for shape in found)) for name, found in ranges.items()}
    return fitted, [name for name in dynamic if name not in known]


def _suits(found: SizeRange, value: Value) -> bool:
    """An input of pixels has taken the place of the one that the range is for."""
    return len(found.usual) == value.rank and value.dtype != UINT8


def _within(shape: tuple[int, ...], value: Value) -> tuple[int, ...]:
    return tuple(own if isinstance(own, int) else size for own, size in zip(value.shape, shape, strict=True))


def _flags(graph: Graph, ranges: Mapping[str, SizeRange]) -> list[str]:
    found = []
    for position, flag in enumerate(("--minShapes", "--optShapes", "--maxShapes") if ranges else ()):
        found.append(f"{flag}={','.join(_spec(name, shapes[position]) for name, shapes in ranges.items())}")
    # TensorRT 10 then gives each layer the file's own precision, as 11 always does.
    if any(map(_has_reduced_precision, graph.walk())):
        found.append("--stronglyTyped")
    return found


def _has_reduced_precision(node: Node) -> bool:
    return isinstance(node.op, Dequantize) or any(is_float(x.dtype) and x.dtype.itemsize < 4 for x in node.outputs)


def _spec(name: str, shape: tuple[int, ...]) -> str:
    quoted = f"'{name}'" if ":" in name else name
    return f"{quoted}:{'x'.join(map(str, shape))}"


def _command(model: Path, further_flags: list[str]) -> str:
    engine = companion_of(model, ".onnx", ".engine")
    return shlex.join(["trtexec", f"--onnx={model}", f"--saveEngine={engine}", *further_flags])
