"""Gives a detector's NMS the mode that `--nms` asks for. It runs on the canonical graph, before the patterns."""

from __future__ import annotations

from canon.builder import Builder
from canon.errors import OptionError
from canon.ir.graph import Graph, Node, Value
from canon.metadata import NMS_KEY
from canon.passes.nms_indices import ends_before
from canon.passes.nms_tail import Tail
from canon.primitives.base import as_tuple
from canon.primitives.detection_nms import NmsByScore, NonMaxSuppression, count_coordinates
from canon.primitives.indexing import NonZero
from canon.primitives.nms import DetectorNms
from canon.primitives.nms.stored import nms_metadata
from canon.primitives.unique import Unique

NMS_MODES = ("exact", "fixed", "none")

# The fixed form of multi-class NMS takes some ops for each row.
_MOST_FIXED_ROWS = 1000
_CUT = "--nms exact, or cut the model with --outputs"


def set_nms_mode(graph: Graph, mode: str) -> None:
    """Change the graph in place, or raise `OptionError` if it cannot take this mode."""
    if mode not in NMS_MODES:
        raise OptionError(f"there is no form of NMS named {mode!r}", "exact, fixed or none")
    if mode == "exact":
        return
    nodes = [node for node in graph.walk() if isinstance(node.op, DetectorNms)]
    nodes = nodes or [node for node in graph.walk() if isinstance(node.op, NmsByScore)]
    if not nodes:
        raise OptionError(f"--nms {mode} is given, but the model has no multi-class or matrix NMS", "leave it out")
    if inner := [node for node in nodes if node.graph is not graph]:
        raise OptionError(f"--nms {mode} cannot reach an NMS inside a branch or a loop ({inner[0].origin})", _CUT)
    if mode == "fixed":
        _fix_sizes(graph, nodes)
    else:
        _end_before(graph, nodes)
    graph.metadata[NMS_KEY] = mode


def _fix_sizes(graph: Graph, nodes: list[Node]) -> None:
    for number, node in enumerate(nodes):
        if not isinstance(node.op, DetectorNms):
            message = f"--nms fixed cannot change {node.origin}, since the ops after it take any number of boxes"
            raise OptionError(message, "--nms none, or cut the model with --outputs")
        _check_fixable(node, node.op)
        tail = Tail(node, "fixed")
        with Builder.replacing(node) as b:
            results = as_tuple(b.create_base_op(node.op, node.inputs, form="fixed"))
        rebuilt = tail.rebuild(dict(zip(node.outputs, results, strict=True)))
        outputs = list(zip(graph.output_names, graph.outputs, strict=True))
        if not tail.counts.intersection(graph.outputs):
            outputs.append(("counts" if len(nodes) == 1 else f"counts_{number}", results[2]))
        _give_outputs(graph, [(name, rebuilt.get(value, value)) for name, value in outputs])
    _check_sizes(graph)


def _check_sizes(graph: Graph) -> None:
    has_fixed_inputs = all(value.type.fixed_shape is not None for value in graph.inputs)
    for node in graph.walk():
        is_open = has_fixed_inputs and any(value.type.fixed_shape is None for value in node.outputs)
        if is_open or isinstance(node.op, NonZero | Unique | NonMaxSuppression):
            raise OptionError(f"--nms fixed cannot help, since the sizes of {node.origin} depend on the data too", _CUT)


def _check_fixable(node: Node, op: DetectorNms) -> None:
    if count_coordinates(node.inputs[0].type) != 4:
        raise OptionError(f"--nms fixed takes upright boxes, but {node.origin} has polygons", "--nms exact or none")
    if not 0 < op.keep_top_k <= _MOST_FIXED_ROWS:
        raise OptionError(
            f"--nms fixed needs a keep_top_k from 1 to {_MOST_FIXED_ROWS}, but {node.origin} has {op.keep_top_k}",
            "--nms exact or none, or export the model with such a keep_top_k",
        )


def _end_before(graph: Graph, nodes: list[Node]) -> None:
    if len(nodes) > 1:
        raise OptionError(f"--nms none gives the boxes and scores of one NMS, but the model has {len(nodes)}", _CUT)
    (node,) = nodes
    if not isinstance(node.op, DetectorNms):
        outputs, nms = ends_before(node)
        _give_outputs(graph, outputs)
        graph.metadata |= nms_metadata(nms)
        return
    tail = Tail(node, "none")
    others = [(name, value) for name, value in zip(graph.output_names, graph.outputs, strict=True) if value not in tail]
    shares = [("counts", value) for value in node.inputs[2:]]
    _give_outputs(graph, [("boxes", tail.final_boxes()), ("scores", node.inputs[1]), *shares, *others])
    graph.metadata |= nms_metadata(node.op)


def _give_outputs(graph: Graph, outputs: list[tuple[str, Value]]) -> None:
    owners = dict(zip(graph.input_names, graph.inputs, strict=True))
    for name, value in outputs:
        if owners.setdefault(name, value) is not value:
            message = f"--nms adds an output named {name!r}, but the model already uses that name"
            raise OptionError(message, f"--rename {name}=NEW")
    graph.set_outputs(outputs)
    graph.remove_dead()
