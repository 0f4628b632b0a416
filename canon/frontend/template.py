"""Writes a starting handler, with the signature that an op has in one model."""

from __future__ import annotations

import keyword
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from canon import registry
from canon.errors import OptionError
from canon.frontend.bookkeeping import is_bookkeeping
from canon.ir.graph import Graph, Node
from canon.ir.ops import CAPTURED, LEGACY, ONNX, FrontendOp
from canon.ir.printing import format_attribute
from canon.ir.types import UNTYPED
from canon.support.text import printable

Use = tuple[Node, FrontendOp]
_TAKEN = ("b", "canon", "domain", "ignore", "outputs", "until")


@dataclass(frozen=True)
class _Parameter:
    name: str
    # Its slot, position or attribute name in the file.
    place: str | int
    annotation: str
    example: str


def starting_handler(graph: Graph, name: str) -> str:
    everything = [(node, node.op) for node in graph.walk() if isinstance(node.op, FrontendOp)]
    uses = [(node, op) for node, op in everything if name in _names(op)]
    if not uses:
        unhandled = sorted({op.kind for _, op in everything if registry.find_handler(op.name, op.version) is None})
        hint = f"one of {', '.join(unhandled)}, which have no handler" if unhandled else "canon inspect MODEL"
        raise OptionError(f"{graph.provenance.name} has no op {name!r}", hint)
    op, names = uses[0][1], list(_TAKEN)
    operands, attributes = _operands(uses, names), _attributes(uses, names)
    if op.name.startswith(ONNX):  # An attribute that is a tensor has its name as its slot.
        attributes = [*(p for p in operands if isinstance(p.place, str)), *attributes]
        operands = [p for p in operands if isinstance(p.place, int)]
    attributes += [_Parameter(_identifier("body", names), 0, "canon.Region", "a sub-graph") for _ in op.bodies]
    slots = list(dict.fromkeys(op.output_slots))
    replace = ", replace=True" if op.name in registry.handlers else ""
    results = [value.type for value in uses[0][0].outputs]
    lines = [
        "import canon",
        "",
        "",
        f"@canon.handler({_spelling(op, [*operands, *attributes], slots)}{replace})",
        f"def {_identifier(op.name.partition('.')[2], list(_TAKEN))}(",
        "    b: canon.Builder,",
        *_parameter_lines(operands, attributes),
        f") -> {_result_annotation(op, slots)}:",
        *([f"    # In this model it gives {', '.join(map(str, results))}."] if UNTYPED not in results else []),
        '    raise canon.Unsupported("this handler is not written yet")',
    ]
    return "\n".join(lines)


def _names(op: FrontendOp) -> tuple[str, ...]:
    return op.name, op.kind, op.name.partition(".")[2], op.name.rpartition(".")[2]


def _parameter_lines(operands: Sequence[_Parameter], attributes: Sequence[_Parameter]) -> list[str]:
    lines = [f"    {p.name}: {p.annotation},  # {printable(p.example)}" for p in [*operands, *attributes]]
    if attributes:
        lines.insert(len(operands), "    *,")
    return lines


def _result_annotation(op: FrontendOp, slots: Sequence[str | int]) -> str:
    results = ["list[canon.Value]" if op.output_slots.count(slot) > 1 else "canon.Value" for slot in slots]
    if len(results) == 1:
        return results[0]
    return f"tuple[{', '.join(results) or '()'}]"


def _spelling(op: FrontendOp, parameters: Sequence[_Parameter], slots: Sequence[str | int]) -> str:
    places = [f"{p.name}={p.place!a}" for p in parameters if isinstance(p.place, str) and p.place != p.name]
    if op.name.startswith(ONNX):
        domain, _, op_type = op.name.removeprefix(ONNX).rpartition(".")
        domains = [f"domain={domain!a}"] if domain else []
        return f"canon.onnx({', '.join([ascii(op_type), *domains, *places])})"
    if op.name.startswith(LEGACY):
        outputs = [] if list(slots) == ["Out"] else [f"outputs={list(slots)!a}"]
        return f"canon.legacy({', '.join([ascii(op.kind), *places, *outputs])})"
    return f"canon.pir({', '.join([ascii(op.name), *places])})" if places else ascii(op.name)


def _operands(uses: Sequence[Use], names: list[str]) -> list[_Parameter]:
    counts = [Counter(op.input_slots) for _, op in uses]
    examples = {slot: value for node, op in uses[::-1] for slot, value in zip(op.input_slots, node.inputs, strict=True)}
    examples.pop(CAPTURED, None)
    positions = range(max((slot for slot in examples if isinstance(slot, int)), default=-1) + 1)
    slots: list[str | int] = [*positions, *(slot for slot in examples if isinstance(slot, str))]
    parameters = []
    for slot in slots:
        value = examples.get(slot)
        many = any(count[slot] > 1 for count in counts) or (
            value is not None and value.producer.op.kind == "builtin.combine"
        )
        annotation = "list[canon.Value]" if many else "canon.Value"
        if not all(count[slot] for count in counts):
            annotation += " | None"
        example = "left out"
        if value is not None:
            example = "a list" if many else str(value.type)
        parameters.append(
            _Parameter(_identifier(slot if isinstance(slot, str) else f"x{slot}", names), slot, annotation, example)
        )
    return parameters


def _attributes(uses: Sequence[Use], names: list[str]) -> list[_Parameter]:
    seen: dict[str, list[Any]] = {}
    for _, op in uses:
        for key, value in op.settings.items():
            seen.setdefault(key, []).append(value)
    parameters = []
    is_paddle = not uses[0][1].name.startswith(ONNX)
    for key, values in seen.items():
        if not (is_paddle and all(is_bookkeeping(key, value) for value in values)):
            annotation = "canon.PaddleDType" if is_paddle and key == "dtype" else _annotation(values)
            examples = " or ".join(list(dict.fromkeys(map(format_attribute, values)))[:3])
            if len(values) < len(uses):
                annotation += " | None"
            parameters.append(_Parameter(_identifier(key, names), key, annotation, examples))
    return parameters


def _annotation(values: Sequence[Any]) -> str:
    if all(isinstance(value, list) for value in values):
        return f"list[{_annotation([item for value in values for item in value] or [0])}]"
    kinds = {type(value) for value in values}
    return " | ".join(sorted(kind.__name__ for kind in kinds)) if kinds <= {bool, int, float, str} else "object"


def _identifier(text: str, taken: list[str]) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", text).lower()).strip("_")
    name = name if name.isidentifier() else f"x{name}"
    while keyword.iskeyword(name) or name in taken:
        name += "_"
    taken.append(name)
    return name
