"""What the page knows of the graphs, as plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from canon.errors import Problem
from canon.frontend.lowering import try_lowering
from canon.ir import sizes
from canon.ir.dtypes import is_float
from canon.ir.evaluation import evaluate
from canon.ir.graph import Graph, Node, Value
from canon.ir.ops import FrontendOp, Input, Output
from canon.ir.printing import format_attribute
from canon.ir.types import TensorType
from canon.ir.weights import load
from canon.legalization.fit import Fit
from canon.options import Options
from canon.passes.interface import named_tensors
from canon.pipeline.stages import Compilation
from canon.primitives.base import Primitive
from canon.primitives.elementwise import Cast
from canon.primitives.quantize import Dequantize, Quantize
from canon.support.text import printable
from canon.tools.viewer.blocks import Block, Heading, Member, Outline, flows, is_literal
from canon.tools.viewer.cuts import Blocker, Names, find_blockers
from canon.tools.viewer.ends import End, is_loop, name_ends
from canon.tools.viewer.pipelines import as_chain, role_of, roles_in, saved_models
from canon.tools.viewer.remarks import collect_remarks
from canon.tools.viewer.tensor_types import set_types

_LONGEST_INLINE = 8
_LONGEST_SIZE = 10
# What a dynamic size counts as, where the work of two ops is compared.
_USUAL_SIZE = 64


@dataclass
class Page:
    """What a page is about."""

    # The model as saved, and as the options cut it.
    whole: Graph
    frontend: Graph
    options: Options
    # What it became, and at which stage. Without it, the page has only the model's side.
    done: Compilation | None
    stage: str
    # Why it became nothing.
    problems: Sequence[Problem]


def describe(page: Page) -> dict[str, Any]:
    """This gives the frontend graph's tensors the types that the page shows."""
    done, models = page.done, saved_models(page.frontend)
    frontend = as_chain(page.frontend) if models else page.frontend
    result, fit, int8 = (done.graph, done.fit, done.int8) if done else (None, Fit(), None)
    results: dict[Value, Any] = {}
    blockers: dict[Value, Blocker] = {}
    for model in models.values() or [frontend]:
        lowered = try_lowering(model)
        results |= lowered.results
        if not models:
            blockers = find_blockers(model, page.options, lowered)
        set_types(model, lowered)
    graphs = [frontend] if result is None else [frontend, result]
    content = _Content(graphs, fit, Names(page.whole, results), name_ends(graphs, results), blockers)

    title = "Models" if models else "ONNX" if frontend.provenance.is_onnx else "Paddle"
    sides = [content.add_side(frontend, title, frontend.provenance.format.removeprefix("ONNX "))]
    if done is not None:
        opset = f", opset {done.target.opset}" if done.target.format.has_opset else ""
        stage = f"fitted to {done.target.name}{opset}" if page.stage == "fitted" else page.stage
        sides.append(content.add_side(done.graph, "canon", stage))
    remarks = collect_remarks(frontend, result, fit, int8.float_layers if int8 else (), page.problems)
    # The page lists every reason itself, so it needs none of `fit.reasons`.
    notes = [*fit.summary, *(f"int8: {line}" for line in (int8.lines() if int8 else ()))]
    return {
        "name": printable(frontend.provenance.name),
        "notes": list(map(printable, notes)),
        "sides": sides,
        "sheets": content.sheets,
        "boxes": content.boxes,
        "remarks": [
            {"kind": kind, "reason": "\n".join(map(printable, reason.split("\n"))), "boxes": numbers}
            for (kind, reason), nodes in remarks.items()
            if (numbers := [content.numbers[node] for node in nodes if node in content.numbers]) or not nodes
        ],
    }


class _Content:
    """A box for each node but constants and literals, and a sheet for each graph and sub-graph, all numbered."""

    def __init__(
        self,
        graphs: Sequence[Graph],
        fit: Fit,
        names: Names,
        ends: Mapping[Node, End],
        blockers: Mapping[Value, Blocker],
    ) -> None:
        self.numbers: dict[Node, int] = {}
        self.boxes: list[dict[str, Any]] = []
        self.sheets: list[dict[str, Any]] = []
        self._main_graphs, self._fit, self._names, self._ends = graphs, fit, names, ends
        self._outline = Outline(graphs[0])
        self._blockers = {name: blockers.get(value) for name, value in named_tensors(graphs[0]).items()}
        self._headings: dict[Heading, int] = {}

    def add_side(self, graph: Graph, title: str, stage: str) -> dict[str, Any]:
        total = graph.count_ops()
        own = sum(node.is_computation for node in graph.unordered())
        if not self._outline.models:
            count = f"{own:,} ops" + (f", and {total - own:,} in loops and branches" if total > own else "")
        else:
            count = f"{total - sum(role_of(node) is not None for node in graph.throughout()):,} ops"
        noun = "model op" if self._outline.models else f"{title} op"
        main = self._add_sheet(graph, "main graph")
        return {"title": title, "noun": noun, "about": f"{stage} · {count}", "main": main}

    def _add_sheet(self, graph: Graph, name: str) -> int:
        number = len(self.sheets)
        self.sheets.append({"name": printable(name)})
        inputs = [value.producer for value in graph.inputs if self._handed_in(value) is value]
        members = [*inputs, *self._outline.members(graph), *graph.output_nodes]
        self.sheets[number]["members"] = list(map(self._add_member, members))
        return number

    def _add_member(self, member: Member) -> int | dict[str, Any]:
        if isinstance(member, Block):
            return {
                "name": printable(member.heading.name),
                "layer": self._layer(member.heading),
                "members": list(map(self._add_member, member.members)),
            }
        self.numbers[member] = len(self.boxes)
        self.boxes.append(box := self._box(member))
        box["regions"] = list(map(self._add_sheet, member.op.regions, _sheet_names(member)))
        return self.numbers[member]

    def _layer(self, heading: Heading) -> int:
        return self._headings.setdefault(heading, len(self._headings))

    def _handed_in(self, value: Value) -> Value:
        """An input of a sub-graph that only hands in a weight or a literal stands for that, and needs no box."""
        end = self._ends.get(value.producer)
        source = self._handed_in(end.outer) if end and end.outer is not None else value
        return value if flows(source) else source

    def _box(self, node: Node) -> dict[str, Any]:
        op = node.op
        slots = op.input_slots if isinstance(op, FrontendOp) else [None] * len(node.inputs)
        shown = [value for value in node.outputs if value.is_used] or node.outputs or node.inputs
        box = {
            "label": printable(node.origin.label) if node.origin else "",
            "type": _models_held(node) or (printable(_brief(shown[0].type)) if shown else ""),
            "attributes": [[printable(key), printable(format_attribute(v))] for key, v in op.attributes.items()],
            "inputs": [self._operand(value, slot) for value, slot in zip(node.inputs, slots, strict=True)],
            "outputs": list(map(self._result, node.outputs)),
            "part": self._fit.parts.get(node) or (None if node.device is None else f"device {node.device}"),
        }
        if isinstance(op, Input | Output):
            return box | self._as_end(node)
        return box | (self._as_model(node, role) if (role := role_of(node)) else _as_op(node))

    def _as_end(self, node: Node) -> dict[str, Any]:
        role = node.op.kind.lower()
        own = (node.op.name if isinstance(node.op, Output) else node.output.name) or role
        name, keys, outer = self._ends.get(node) or End(own, frozenset([own]))
        box: dict[str, Any] = {"role": role, "name": printable(name), "origins": [f"{role} {k}" for k in sorted(keys)]}
        known = node.graph.provenance
        if role == "input" and (saved := known.saved_shapes.get(known.saved_name(name))) is not None:
            box["saved"] = printable(str(node.output.type.with_shape(saved)))
        return box if outer is None else box | {"outer": self._operand(outer, None)}

    def _as_model(self, node: Node, role: str) -> dict[str, Any]:
        (model,) = node.op.regions
        return {
            "role": "model",
            "name": role,
            "label": printable(model.provenance.name),
            "type": f"{model.count_ops():,} ops",
            "origins": [],
            "layer": self._layer(self._outline.models[role]),
        }

    def _result(self, value: Value) -> dict[str, Any]:
        result: dict[str, Any] = _named(value)
        if end := self._ends.get(value.producer):
            result["name"] = printable(end.name)
        if self._outline.models:
            result["obstacle"] = "in a pipeline; to cut a model, show it alone"
        elif value.producer.graph not in self._main_graphs:
            result["obstacle"] = "inside a loop or a branch"
        elif obstacle := self._names.obstacle(value):
            result["obstacle"] = obstacle
        elif blocker := self._blockers.get(value.name or ""):
            origin = blocker.op and blocker.op.origin
            result["blocker"] = {"reason": printable(blocker.reason), "origin": printable(str(origin or ""))}
        return result

    def _operand(self, value: Value, slot: str | int | None) -> dict[str, Any]:
        """Give the box and the result that it is, or describe it if no box makes it."""
        value = self._handed_in(value)
        producer = value.producer
        operand: dict[str, Any] = {"slot": printable(slot)} if isinstance(slot, str) else {}
        if producer in self.numbers:
            return operand | {"box": self.numbers[producer], "result": producer.outputs.index(value)}
        if is_literal(producer):
            operand["origin"] = printable(str(producer.origin))
        return operand | _named(value) | {"value": _text(value)}


def _as_op(node: Node) -> dict[str, Any]:
    origins = sorted(filter(None, {node.origin, *node.absorbed}), key=lambda origin: origin.index)
    return {
        "role": "op",
        "name": printable(node.op.kind.removeprefix("pd_op.").removeprefix("onnx.")),
        "kind": printable(node.op.name if isinstance(node.op, FrontendOp) else node.op.kind),
        "number": node.origin and node.origin.index,
        # Two boxes correspond if they share one of these.
        "origins": [printable(str(origin)) for origin in origins],
        "work": _work(node),
    }


def _work(node: Node) -> float:
    """Of the ops that one of the model's became, the main one has the most. Moving an element is less than a sum."""
    op = node.op
    if not isinstance(op, Primitive) or node.is_adapter or isinstance(op, Cast | Quantize | Dequantize):
        return 0
    if node.outputs[0].type.content is not None:  # It only works out sizes.
        return 0
    operands, results = ([value.type for value in values] for values in (node.inputs, node.outputs))
    flops, elements = (evaluate(n, lambda _: _USUAL_SIZE) for n in (op.flops(operands, results), results[0].numel))
    return flops or elements / 2


def _models_held(node: Node) -> str:
    roles = roles_in(node) if node.origin and not node.origin.model else ()
    return f"with {' and '.join(roles)}" if roles else ""


def _sheet_names(node: Node) -> list[str]:
    if role := role_of(node):
        return [role]
    name = node.origin.label if node.origin else node.op.kind
    if held := _models_held(node):
        name = f"{'loop' if is_loop(node) else 'branch'} {held}"
    count = len(node.op.regions)
    return [f"{name}: {role}" for role in (("then", "else") if count == 2 else ("body",) * count)]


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
