"""A pipeline is one op whose regions are whole models. The page shows the models, and the steps between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from canon.ir.graph import Graph, Node
from canon.ir.ops import FrontendOp
from canon.ir.types import UNTYPED
from canon.ocr.settings import OCR_OP
from canon.pipeline.stages import Compilation
from canon.primitives.network import Network, with_networks

_RUNNING_ORDER = ("det", "cls", "rec")
_MODEL = "canon.model"


def saved_models(frontend: Graph) -> dict[str, Graph]:
    """Give a pipeline's models by their roles, in the order in which they run. Any other graph has none."""
    bodies = [body for node in frontend.unordered() if node.op.kind == OCR_OP for body in node.op.regions]
    models = {body.input_names[0]: body for body in bodies}
    return {role: models[role] for role in _RUNNING_ORDER if role in models}


def as_chain(pipeline: Graph) -> Graph:
    """Give a graph that is only for drawing, with an op for each model."""
    graph = pipeline.blank()
    values = [graph.add_input(name, type_) for name, type_ in pipeline.input_types.items()]
    models = saved_models(pipeline)
    for place, (role, model) in enumerate(models.items(), 1):
        types = [value.type for value in pipeline.outputs] if place == len(models) else [UNTYPED]
        op = FrontendOp(_MODEL, {"role": role}, (0,), tuple(range(len(types))), (model,))
        values = list(graph.add_op(op, values, types).outputs)
    graph.set_outputs(zip(pipeline.output_names, values, strict=True))
    return graph


def with_fitted_networks(done: Compilation) -> Compilation:
    """A target that writes a pipeline as a folder fits each network apart. Put those in their places."""
    from canon.pipeline.ocr.folder import FolderTarget

    if not isinstance(done.target, FolderTarget) or done.fit.program is None:
        return done
    networks, fit = done.fit.program, replace(done.fit, parts={}, on_host={}, bridged={})
    for network in networks.values():
        fit.parts |= network.fit.parts
        fit.on_host |= network.fit.on_host
        fit.bridged |= network.fit.bridged
    return replace(
        done, graph=with_networks(done.graph, {role: each.graph for role, each in networks.items()}), fit=fit
    )


def role_of(node: Node) -> str | None:
    """Give the role of an op that stands for a whole model, on either side."""
    return node.op.attributes["role"] if isinstance(node.op, Network) or node.op.kind == _MODEL else None


def roles_in(node: Node) -> tuple[str, ...]:
    """Give the models that an op belongs to, stands for or holds."""
    if role := role_of(node) or (node.origin and node.origin.model):
        return (role,)
    held = {role for region in node.op.regions for inner in region.unordered() for role in roles_in(inner)}
    return tuple(role for role in _RUNNING_ORDER if role in held)


class Step(NamedTuple):
    # A model's role, or where the step lies, such as "before det".
    name: str
    ops: list[Node]


def steps(ops: Sequence[Node]) -> list[Step]:
    """Split ops, which are in order, into those of each model, and those before, between and after the models."""
    roles = {node: roles_in(node) for node in ops}
    models = list(dict.fromkeys(filter(None, roles.values())))
    names = []
    for earlier, model in zip([None, *models], models, strict=False):
        names += [f"between {earlier[-1]} and {model[0]}" if earlier else f"before {model[0]}", " and ".join(model)]
    names.append(f"after {models[-1][-1]}" if models else "")
    # The models have the odd places.
    places: dict[Node, int] = {}
    for node in ops:
        latest = max((places.get(value.producer, 0) for value in node.inputs), default=0)
        places[node] = max(latest, 2 * models.index(roles[node]) + 1) if roles[node] else latest + latest % 2
    found = [Step(name, [node for node in ops if places[node] == place]) for place, name in enumerate(names)]
    return [step for step in found if step.ops]
