"""What the page knows of the graphs, as plain data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from canon.errors import Problem
from canon.ir import sizes
from canon.ir.dtypes import is_float
from canon.ir.graph import Graph, Node, Value
from canon.ir.ops import CAPTURED, FrontendOp, Input, Output
from canon.ir.printing import format_attribute
from canon.ir.types import TensorType
from canon.ir.weights import load
from canon.legalization.fit import Fit
from canon.passes.interface import named_tensors
from canon.pipeline.stages import Compilation
from canon.support.text import printable
from canon.tools.viewer.blocks import Block, Heading, Member, Outline, flows, is_literal
from canon.tools.viewer.remarks import collect_remarks

_LONGEST_INLINE = 8
_LONGEST_SIZE = 10


@dataclass
class Page:
    """What a page is about."""

    # The model as saved, and as the options cut it.
    whole: Graph
    frontend: Graph
    # What it became, and at which stage. Without it, the page has only the model's side.
    done: Compilation | None
    stage: str
    # Why it became nothing.
    problems: Sequence[Problem]


def describe(page: Page) -> dict[str, Any]:
    frontend, done = page.frontend, page.done
    fit, int8 = (done.fit, done.int8) if done else (Fit(), None)
    content = _Content(page, fit)
    sides = [content.add_side(frontend, _framework(frontend), frontend.provenance.format.removeprefix("ONNX "))]
    if done is not None:
        opset = f", opset {done.target.opset}" if done.target.format.has_opset else ""
        stage = f"fitted to {done.target.name}{opset}" if page.stage == "fitted" else page.stage
        sides.append(content.add_side(done.graph, "canon", stage))
    remarks = collect_remarks(frontend, fit, int8.float_layers if int8 else (), page.problems)
    # The page lists every reason itself, so it needs none of `fit.reasons`.
    notes = [*fit.summary, *(f"int8: {line}" for line in (int8.lines() if int8 else ()))]
    return {
        "name": printable(frontend.provenance.name),
        "notes": list(map(printable, notes)),
        "sides": sides,
        "sheets": content.sheets,
        "boxes": content.boxes,
        "remarks": [
            {"kind": kind, "reason": printable(reason), "boxes": numbers}
            for (kind, reason), nodes in remarks.items()
            if (numbers := [content.numbers[node] for node in nodes if node in content.numbers])
        ],
    }


def _framework(frontend: Graph) -> str:
    return "ONNX" if frontend.provenance.is_onnx else "Paddle"


class _Content:
    """A box for each node but constants and literals, and a sheet for each graph and sub-graph, all numbered."""

    def __init__(self, page: Page, fit: Fit) -> None:
        self.numbers: dict[Node, int] = {}
        self.boxes: list[dict[str, Any]] = []
        self.sheets: list[dict[str, Any]] = []
        self._fit, self._framework = fit, _framework(page.frontend)
        self._outline = Outline(page.frontend)
        # `--outputs` and `--inputs` are read against the whole model, whatever part of it is shown.
        self._known = named_tensors(page.whole)
        self._writes = Counter(value.name for node in page.whole.throughout() for value in node.outputs)
        self._headings: dict[Heading, int] = {}
        # The inputs of sub-graphs that only hand in a weight or a literal, which needs no box there either.
        self._handed_in: dict[Value, Value] = {}
        self._main_graphs = (page.frontend, page.done.graph if page.done else None)

    def add_side(self, graph: Graph, title: str, stage: str) -> dict[str, Any]:
        total = graph.count_ops()
        nested = total - sum(node.is_computation for node in graph.unordered())
        count = f"{total - nested:,} ops" + (f", and {nested:,} in loops and branches" if nested else "")
        return {"title": title, "about": f"{stage} · {count}", "main": self._add_sheet(graph, "main graph")}

    def _add_sheet(self, graph: Graph, name: str) -> int:
        number = len(self.sheets)
        self.sheets.append({"name": printable(name)})
        inputs = [value.producer for value in graph.inputs if value not in self._handed_in]
        members = [*inputs, *self._outline.members(graph), *graph.output_nodes]
        self.sheets[number]["members"] = list(map(self._add_member, members))
        return number

    def _add_member(self, member: Member) -> int | dict[str, Any]:
        if isinstance(member, Block):
            return {
                "name": printable(member.heading.name),
                "layer": self._headings.setdefault(member.heading, len(self._headings)),
                "members": list(map(self._add_member, member.members)),
            }
        self.numbers[member] = len(self.boxes)
        self.boxes.append(box := self._box(member))
        self._note_handed_in(member)
        regions = member.op.regions
        roles = ("then", "else") if len(regions) == 2 else ("body",) * len(regions)
        box["regions"] = [
            self._add_sheet(region, f"{box['label'] or box['name']}: {role}")
            for region, role in zip(regions, roles, strict=True)
        ]
        return self.numbers[member]

    def _note_handed_in(self, node: Node) -> None:
        if not isinstance(node.op, FrontendOp):
            return
        captured = [value for slot, value in zip(node.op.input_slots, node.inputs, strict=True) if slot == CAPTURED]
        for region in node.op.regions:
            for inner, outer in zip(reversed(region.inputs), reversed(captured), strict=False):
                if not flows(source := self._handed_in.get(outer, outer)):
                    self._handed_in[inner] = source

    def _box(self, node: Node) -> dict[str, Any]:
        op = node.op
        slots = op.input_slots if isinstance(op, FrontendOp) else [None] * len(node.inputs)
        shown = [value for value in node.outputs if value.is_used] or node.outputs or node.inputs
        if isinstance(op, Input | Output):
            role, name = op.kind.lower(), op.name if isinstance(op, Output) else node.output.name
            origins = [f"{role} {name}"] if name else []
        else:
            role, name = "op", op.kind.removeprefix("pd_op.").removeprefix("onnx.")
            origins = [str(each) for each in sorted(filter(None, {node.origin, *node.absorbed}), key=lambda o: o.index)]
        return {
            "role": role,
            "name": printable(name or role),
            "label": printable(node.origin.label) if node.origin else "",
            "type": printable(_brief(shown[0].type)) if shown else "",
            # Two boxes correspond if they share one of these.
            "origins": origins,
            "attributes": [[printable(key), printable(format_attribute(v))] for key, v in op.attributes.items()],
            "inputs": [self._operand(value, slot) for value, slot in zip(node.inputs, slots, strict=True)],
            "outputs": list(map(self._result, node.outputs)),
            "part": self._fit.parts.get(node) or (None if node.device is None else f"device {node.device}"),
        }

    def _result(self, value: Value) -> dict[str, Any]:
        result = _named(value)
        if obstacle := self._cut_obstacle(value):
            result["obstacle"] = obstacle
        return result

    def _cut_obstacle(self, value: Value) -> str | None:
        """Say why the model cannot be cut at this tensor, or give None if its name does that."""
        node = value.producer
        if node.graph not in self._main_graphs:
            return "inside a loop or a branch"
        if value.name is None:
            return f"made by canon: cut at the {self._framework} op that it came from"
        if node.op.kind == "builtin.combine":
            return "a list of tensors"
        if value.name not in self._known:
            return "not a tensor of the model's main graph"
        last_writer = self._known[value.name].producer.origin
        if self._writes[value.name] > 1 and last_writer not in {node.origin, *node.absorbed}:
            return "a later op writes this name again"
        return None

    def _operand(self, value: Value, slot: str | int | None) -> dict[str, Any]:
        """Give the box and the result that it is, or describe it if no box makes it."""
        value = self._handed_in.get(value, value)
        producer = value.producer
        operand: dict[str, Any] = {"slot": printable(slot)} if isinstance(slot, str) else {}
        if producer in self.numbers:
            return operand | {"box": self.numbers[producer], "result": producer.outputs.index(value)}
        return operand | _named(value) | {"value": _text(value)}


def _named(value: Value) -> dict[str, str]:
    return {"name": printable(value.name or ""), "type": printable(str(value.type))}


def _text(value: Value) -> str:
    """Write out a literal or a short constant."""
    if is_literal(value.producer):
        return printable(format_attribute(value.producer.op.attributes.get("value")))
    weight = value.weight
    if weight is not None and weight.size <= (1 if is_float(weight.dtype) else _LONGEST_INLINE):
        return format_attribute(load(weight).ravel().tolist())
    return "constant"


def _brief(type_: TensorType) -> str:
    """A box has no room for the formula of a size. The details give it."""
    shape = (s if isinstance(s, int) or len(str(s)) <= _LONGEST_SIZE else sizes.unknown() for s in type_.shape)
    return str(type_.with_shape(shape))
