"""Gives a detector's NMS the mode that `--nms` asks for. It runs on the canonical graph, before the patterns."""

from __future__ import annotations

from canon.builder import Builder
from canon.errors import OptionError
from canon.ir.graph import Graph, Node, Value
from canon.metadata import DECODED_KEY, NMS_KEY
from canon.passes.nms_indices import ends_before, most_rows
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
    if DECODED_KEY in graph.metadata:
        hint = f"convert the original model, with --with-postprocessing and --nms {mode}"
        raise OptionError(f"--nms {mode} is given, but the model already contains its postprocessing", hint)
    nodes = [node for node in graph.walk() if isinstance(node.op, DetectorNms)]
    nodes = nodes or [node for node in graph.walk() if isinstance(node.op, NmsByScore)]
    if not nodes:
        raise OptionError(f"--nms {mode} is given, but the model has no multi-class or matrix NMS", "leave it out")
    if inner := [node for node in nodes if node.graph is not graph]:
        raise OptionError(f"--nms {mode} cannot reach an NMS inside a branch or a loop ({inner[0].origin})", _CUT)
    if mode == "none":
        _end_before(graph, _only_one(nodes, mode))
    elif isinstance(nodes[0].op, NmsByScore):
        _end_in_rows(graph, _only_one(nodes, mode))
    else:
        _fix_sizes(graph, nodes)
    graph.metadata[NMS_KEY] = mode


def _fix_sizes(graph: Graph, nodes: list[Node]) -> None:
    for number, node in enumerate(nodes):
        assert isinstance(node.op, DetectorNms)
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


def _end_in_rows(graph: Graph, node: Node) -> None:
    """The ops after ONNX's NMS take any number of boxes, so the fixed rows take their place."""
    ((_, boxes), (_, scores), *others), nms = ends_before(node, "fixed")
    nms = nms.model_copy(update={"keep_top_k": most_rows(node), "form": "fixed"})
    _check_fixable(node, nms)
    with Builder.replacing(node) as b:
        rows, _, counts = as_tuple(b.create_base_op(nms, [boxes, scores]))
    _give_outputs(graph, [("detections", rows), ("counts", counts), *others])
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


def _only_one(nodes: list[Node], mode: str) -> Node:
    if len(nodes) > 1:
        raise OptionError(f"--nms {mode} gives the boxes and scores of one NMS, but the model has {len(nodes)}", _CUT)
    return nodes[0]


def _end_before(graph: Graph, node: Node) -> None:
    if not isinstance(node.op, DetectorNms):
        outputs, nms = ends_before(node, "none")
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
