"""Fixes the sizes of a pipeline's networks, for a target that has no dynamic shapes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from canon.ir.graph import Graph, Node
from canon.ir.ops import FrontendOp
from canon.ocr.settings import OCR_OP, ROLES, Between, Role
from canon.options import Options
from canon.pictures.aiming import picture_axes
from canon.pictures.lines import line_step
from canon.pictures.preprocessing import Preprocessing
from canon.pictures.steps import ResizePage
from canon.pipeline.ocr.parts import steps_of
from canon.pipeline.stages import load_shaped

# For a detector whose steps set no longest side.
_USUAL_SIDE = 960

Shapes = Mapping[Role, tuple[int, ...]]


def pipeline_op(frontend: Graph) -> Node[FrontendOp]:
    (node,) = (node for node in frontend.nodes_of(FrontendOp) if node.op.name == OCR_OP)
    return node


def between_in(frontend: Graph) -> Between:
    return Between.model_validate(pipeline_op(frontend).op.settings["between"])


def parts_of(frontend: Graph) -> dict[Role, Graph]:
    return dict(zip(ROLES, pipeline_op(frontend).op.bodies, strict=False))


def usual_shapes(frontend: Graph) -> Shapes:
    """Give a shape for each network that has a dynamic size."""
    return {
        role: _usual_shape(part) for role, part in parts_of(frontend).items() if not part.inputs[0].type.fixed_shape
    }


def _usual_shape(part: Graph) -> tuple[int, ...]:
    steps, side = Preprocessing.required_in(part.metadata), _USUAL_SIDE
    for step in steps.steps:
        if isinstance(step, ResizePage) and step.rule != "short_at_least":
            side = step.length + -step.length % 32
    line = line_step(steps)
    usual = dict(zip(picture_axes(steps), (line.height, line.width) if line else (side, side), strict=True))
    return tuple(size if isinstance(size, int) else usual[axis] for axis, size in enumerate(part.inputs[0].shape))


def at_shapes(frontend: Graph, shapes: Shapes) -> Graph:
    graph, parts, between = frontend.clone(), parts_of(frontend), between_in(frontend)
    parts |= {role: load_shaped(parts[role], Options(input_shapes={role: shape})) for role, shape in shapes.items()}
    steps = between.steps | {role: steps_of(role, parts[role]) for role in shapes}
    node, settings = pipeline_op(graph), {"between": between.model_copy(update={"steps": steps}).model_dump()}
    node.op = replace(node.op, settings=settings, bodies=tuple(parts.values()))
    return graph
