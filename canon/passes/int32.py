"""Computes in int32 where the model has int64, for a target without that dtype. The interface changes too."""

from __future__ import annotations

import json
from dataclasses import replace

import numpy as np

from canon.ir.dtypes import INT32, INT64, DType
from canon.ir.graph import Graph, Node, Value
from canon.metadata import NARROWED_KEY
from canon.primitives.base import Primitive
from canon.primitives.detection_roi import RegionPool
from canon.primitives.elementwise import Cast, Clip, Max, Min
from canon.primitives.indexing import GatherND, NonZero, ScatterND, TopK
from canon.primitives.random import Random
from canon.primitives.reduce import ArgReduce
from canon.primitives.resize import Resize
from canon.primitives.shape import Expand, Reshape, ShapeOf, Tile
from canon.primitives.slicing import Pad, Slice

# The operands that are int64 by the op's definition, and the ops whose integer results are.
_WIDE_OPERANDS: dict[type, tuple[int, ...]] = {
    **dict.fromkeys((Expand, GatherND, Pad, Reshape, Resize, ScatterND, Tile, TopK), (1,)),
    Random: (0,),
    RegionPool: (2,),
    Slice: (1, 2, 3),
}
_WIDE_RESULTS = (ArgReduce, NonZero, ShapeOf, TopK)
_RANGE = np.iinfo(INT32)


def to_int32(graph: Graph) -> dict[Node, str]:
    """Rewrite in place, and give the ops that need more than 32 bits, with the reasons.

    An op that gives int64 by definition is followed by a cast, and one that takes it is preceded by one.
    """
    ports = zip((*graph.input_names, *graph.output_names), (*graph.inputs, *graph.outputs), strict=True)
    if names := [name for name, value in ports if value.dtype == INT64]:
        graph.metadata[NARROWED_KEY] = json.dumps(list(dict.fromkeys(names)))
    return _narrow(graph)


def _narrow(graph: Graph) -> dict[Node, str]:
    too_wide: dict[Node, str] = {}
    for node in graph.ordered():
        if not node.inputs and node.output.is_constant:  # Its readers each take what they need.
            continue
        for region in node.op.regions:
            too_wide |= _narrow(region)
        if reason := _narrow_operands(node):
            too_wide[node] = reason
        _narrow_results(node)
    graph.remove_dead()
    return too_wide


def _narrow_operands(node: Node) -> str | None:
    wide = next((_WIDE_OPERANDS[kind] for kind in type(node.op).__mro__ if kind in _WIDE_OPERANDS), ())
    for position, value in enumerate(node.inputs):
        if position in wide:
            if value.dtype == INT32 and not isinstance(node.op, Slice):
                node.graph.set_input(node, position, _cast(value, INT64, node))
        elif value.dtype == INT64 and (array := value.constant) is not None:
            clipped = np.asarray(array.clip(_RANGE.min, _RANGE.max))
            # A bound past int32 binds no more than int32's own.
            if (clipped != array).any() and not isinstance(node.op, Clip | Max | Min):
                return "it has a constant past int32"
            node.graph.set_input(node, position, node.graph.add_constant(clipped.astype(INT32), value.name))
    return None


def _narrow_results(node: Node) -> None:
    if isinstance(node.op, Primitive) and getattr(node.op, "dtype", INT32) == INT64:
        node.op = node.op.model_copy(update={"dtype": INT32})
    for position, value in enumerate(node.outputs):
        if value.dtype != INT64:
            continue
        is_topk_value = isinstance(node.op, TopK) and position == 0
        if is_topk_value or not isinstance(node.op, _WIDE_RESULTS):
            value.type = replace(value.type, dtype=INT32)
        elif uses := [(user, index) for user, index in value.uses() if not isinstance(user.op, Cast)]:
            narrow = _cast(value, INT32, node)
            for user, index in uses:
                node.graph.set_input(user, index, narrow)
    if isinstance(node.op, Cast) and node.inputs[0].dtype == node.output.dtype:
        node.graph.replace(node.output, node.inputs[0])


def _cast(value: Value, dtype: DType, near: Node) -> Value:
    types = [value.type.with_dtype(dtype)]
    return near.graph.add_op(Cast(dtype=dtype), [value], types, near.origin, near.device).output
