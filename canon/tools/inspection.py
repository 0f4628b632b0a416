"""What can be said of a model before it is converted, and even without its weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from textwrap import fill, indent
from typing import Any, Literal

from canon import registry
from canon.errors import CompileError, ModelError, Problem, grouped
from canon.files import PathLike
from canon.formats.onnx.signatures import OPSETS
from canon.frontend.lowering import problem_at
from canon.importers.loading import as_pipeline, open_source
from canon.importers.placeholders import NoWeights, is_placeholder, placeholder
from canon.ir.dtypes import is_float
from canon.ir.graph import Graph, Node
from canon.ir.ops import Constant
from canon.legalization.target import BaseTarget
from canon.ocr.model import Ocr
from canon.options import Options
from canon.passes.networks import inline_networks
from canon.patterns.driver import optimize
from canon.pipeline.choice import choose_target
from canon.pipeline.reuse import reusing_work
from canon.pipeline.stages import canonical_graph, load_shaped
from canon.support.text import format_bytes, format_rows
from canon.targets.onnxruntime import OnnxRuntimeTarget
from canon.tools.flops import Flops, count_flops
from canon.tools.verdicts import TargetVerdict, verdict_of


@dataclass
class Inspection:
    """Its fields are the keys of `canon inspect --json`. None means that there is no telling."""

    name: str
    format: str
    producer: str
    inputs: dict[str, str]
    outputs: dict[str, str]
    ops: dict[str, int]
    parameters: int
    parameter_bytes: int
    # Why the weights were not read, if they were not.
    weights_error: str | None
    flops: Flops | None = None
    convertible: bool | None = None
    lowest_opset: int | None = None
    problems: Sequence[Problem] = ()
    # The ops whose fate depends on the values of weights that are missing.
    undecided: Sequence[str] = ()
    target: TargetVerdict | None = None
    # For the target "all".
    targets: Sequence[TargetVerdict] = ()

    def __str__(self) -> str:
        rows = [("model", self.name), ("format", ", from ".join(filter(None, (self.format, self.producer))))]
        rows += [("input", f"{name}: {type_}") for name, type_ in self.inputs.items()]
        rows += [("output", f"{name}: {type_}") for name, type_ in self.outputs.items()]
        kinds = fill(", ".join(f"{kind}={count}" for kind, count in self.ops.items()), 100).replace("=", " ")
        rows += [("ops", f"{sum(self.ops.values())} of {len(self.ops)} kinds"), *(("", k) for k in kinds.splitlines())]
        rows += [("parameters", f"{self.parameters:,} ({format_bytes(self.parameter_bytes)})")]
        rows += [("weights", f"not read: {self.weights_error}")] if self.weights_error else []
        rows += [("FLOPs", str(self.flops))] if self.flops else []
        if self.problems:
            rows += [("converts", f"no: {sum(p.count for p in self.problems)} ops cannot be converted")]
        elif self.convertible is False:
            rows += [("converts", f"no: not with these weights; with valid ones, from opset {self.lowest_opset}")]
        elif self.lowest_opset:
            proviso = ", if the weights' values allow" if self.undecided else ""
            rows += [("converts", f"yes, from opset {self.lowest_opset}{proviso}")]
        if self.undecided:
            rows += [("undecided", f"the weights are needed to decide on {', '.join(self.undecided)}")]
        problems = list(self.problems)
        if self.target:
            rows += [("target", f"{self.target.name}: {self.target.verdict}")]
            rows += [("", line) for text in self.target.summary for line in text.splitlines()]
            problems += self.target.problems
        rows += [(each.name, each.in_one_line) for each in self.targets]
        table = format_rows(rows, 12)
        return "\n\n".join([table, *(indent(str(problem), "  ") for problem in problems)])


def inspect(
    model: PathLike | bytes | Graph | Ocr,
    *,
    params: PathLike | bytes | None = None,
    input_shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    outputs: Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    inputs: Sequence[str] | None = None,
    nms: Literal["exact", "fixed", "none"] = "exact",
    opset: int | None = None,
    target: PathLike | BaseTarget | None = None,
    target_options: Mapping[str, Any] | None = None,
    preprocess: PathLike | None = None,
    metadata: Mapping[str, str] | None = None,
) -> Inspection:
    """Describe a model, and say whether it converts. The arguments are those of `convert`, and nothing is written.

    The target "all" asks about each target.
    """
    return inspect_model(model, Options.from_arguments(locals()))


@reusing_work()
def inspect_model(model: PathLike | bytes | Graph | Ocr, options: Options) -> Inspection:
    asks_all = options.target == "all" and "all" not in registry.targets
    # A wrong name or option is an error, whatever the model.
    choose_target(replace(options, target=None) if asks_all else options)
    frontend, weights_fault = _load_even_without_weights(model, options)
    found = _describe(frontend, weights_fault)
    graph, found.problems = _lower(frontend, options.nms)
    measured = graph if weights_fault is None else _discount_weights(found, frontend, graph, options.nms)
    if measured is not None and not frontend.provenance.is_pipeline:  # A pipeline's work depends on the page.
        found.outputs, found.flops = _output_types(measured), count_flops(measured, frontend.input_names)
    if graph is not None:
        found.lowest_opset, found.problems = _lowest_opset(optimize(graph))
        if asks_all:
            found.targets = [verdict_of(frontend, replace(options, target=name)) for name in sorted(registry.targets)]
        elif options.target is not None or options.opset is not None:
            found.target = verdict_of(frontend, options)
    has_bad_weights = weights_fault is not None and not isinstance(weights_fault, NoWeights)
    if found.problems or has_bad_weights:
        found.convertible = False
    elif not found.undecided:
        found.convertible = True
    return found


def _load_even_without_weights(
    model: PathLike | bytes | Graph | Ocr, options: Options
) -> tuple[Graph, ModelError | None]:
    if isinstance(model, Graph | Ocr) or as_pipeline(model):
        return load_shaped(model, options), None
    source = open_source(model, options.params)
    try:
        return load_shaped(source, options), None
    except ModelError as error:
        frontend = load_shaped(replace(source, placeholders=True), options)
        _vary_placeholders(frontend)
        return frontend, error


def _describe(frontend: Graph, weights_fault: ModelError | None) -> Inspection:
    weights = [node.op.weight for node in frontend.throughout() if isinstance(node.op, Constant)]
    return Inspection(
        name=frontend.provenance.name,
        format=frontend.provenance.format,
        producer=frontend.provenance.producer,
        inputs={name: str(type_) for name, type_ in frontend.input_types.items()},
        outputs=_output_types(frontend),
        ops=dict(Counter(node.op.kind for node in frontend.walk() if node.is_computation).most_common()),
        parameters=sum(weight.size for weight in weights),
        parameter_bytes=sum(weight.nbytes for weight in weights),
        weights_error=None if weights_fault is None else weights_fault.message,
    )


def _discount_weights(found: Inspection, frontend: Graph, with_stand_ins: Graph | None, nms: str) -> Graph | None:
    """Keep the problems that hold both for stand-in weights and for unknown ones, and give the graph to measure."""
    with_unknowns, others = _lower(_with_weights_as_inputs(frontend), nms)
    reasons = {(p.op, p.reason) for p in found.problems} & {(p.op, p.reason) for p in others}
    found.undecided = sorted({p.op for p in (*found.problems, *others) if (p.op, p.reason) not in reasons})
    found.problems = [p for p in found.problems if (p.op, p.reason) in reasons]
    may_hold_sizes = any(node.output.type.content is not None for node in _placeholders(frontend))
    return with_unknowns if may_hold_sizes else with_stand_ins


def _placeholders(graph: Graph) -> Iterator[Node]:
    return (node for node in graph.ordered() if isinstance(node.op, Constant) and is_placeholder(node.op.weight))


def _vary_placeholders(graph: Graph) -> None:
    """A pattern would drop a product with ones, and merge layers whose weights are equal."""
    for number, node in enumerate(_placeholders(graph)):
        array = node.output.constant
        if array is not None and is_float(array.dtype):
            node.op = Constant(placeholder(array.dtype, array.shape, 2 + number / 64))


def _with_weights_as_inputs(frontend: Graph) -> Graph:
    graph = frontend.clone()
    for node in list(_placeholders(graph)):
        graph.replace(node.output, graph.add_input(None, node.output.type.with_shape(node.output.shape)))
    return graph


def _lower(frontend: Graph, nms: str) -> tuple[Graph | None, Sequence[Problem]]:
    try:
        return canonical_graph(frontend, nms), ()
    except CompileError as error:
        return None, error.problems


def _output_types(graph: Graph) -> dict[str, str]:
    return {name: str(value.type) for name, value in zip(graph.output_names, graph.outputs, strict=True)}


def _lowest_opset(graph: Graph) -> tuple[int | None, Sequence[Problem]]:
    """This rewrites the graph."""
    inline_networks(graph)
    fit = OnnxRuntimeTarget(None).at(OPSETS[0]).fit(graph)
    if not fit.illegal:
        return fit.opset, ()
    illegal = OnnxRuntimeTarget(OPSETS[-1]).fit(graph).illegal
    hint = "no opset has it; cut the model before it with --outputs"
    return None, grouped([problem_at(node, reason, hint) for node, reason in illegal.items()])
