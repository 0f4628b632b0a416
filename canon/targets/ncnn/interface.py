"""What a model's inputs and outputs must be like to become blobs."""

from __future__ import annotations

from canon.analysis.input_axes import dynamic_axes, shape_flags
from canon.analysis.mixing import Lost, samples_in_outputs
from canon.errors import CompileError, OptionError
from canon.formats.ncnn.net import MAX_RANK
from canon.formats.ncnn.ports import DTYPES
from canon.frontend.lowering import canonicalize
from canon.ir.graph import Graph, Node, Value
from canon.legalization.passes import Fitting, target_pass
from canon.pictures.embedded import picture_input
from canon.primitives.control import While
from canon.primitives.conv import Convolution
from canon.primitives.linalg import MatMul
from canon.primitives.norm import InstanceNorm
from canon.primitives.recurrent import Recurrent
from canon.primitives.resize import GridSample

# ncnn reads a name with `%255s`.
_LONGEST_NAME = 255
_FOR_ONE_SAMPLE = (Convolution, GridSample, InstanceNorm, Recurrent, While)


@target_pass
def one_sample(work: Fitting) -> None:
    """Set each dynamic batch to 1. A vector is taken to have a batch only if another input does."""
    is_dynamic = any(value.rank > 1 and not isinstance(value.shape[0], int) for value in work.graph.inputs)
    if work.target.settings.batch and is_dynamic and not picture_input(work.graph) and not _has_rows(work.graph):
        work.graph = work.graph.clone()
        for axes in dynamic_axes(work.graph).values():
            if any(axis.index == 0 for axis in axes):
                for axis in axes:
                    axis.resize(1)


def _has_rows(graph: Graph) -> bool:
    """A first axis along which the model works is no batch. But images, sequences and attention have one sample."""
    if any(value.rank >= MAX_RANK for value in graph.inputs):
        return False
    try:
        canonical = canonicalize(graph)
    except CompileError:  # It may still convert with one sample.
        return False
    if any(map(_takes_one_sample, canonical.throughout())):
        return False
    return Lost.MIXED in samples_in_outputs(canonical)


def _takes_one_sample(node: Node) -> bool:
    """Exporters build the mask of attention from the number of samples, which only looks like mixing them."""
    is_in_heads = isinstance(node.op, MatMul) and all(x.rank == 4 and not x.is_constant for x in node.inputs)
    return is_in_heads or isinstance(node.op, _FOR_ONE_SAMPLE)


@target_pass
def check_interface(work: Fitting) -> None:
    """Refuse inputs and outputs that no blob can hold, or that ncnn cannot name."""
    graph, has_batch = work.graph, work.target.settings.batch
    if has_batch:
        _check_batch(graph)
    names = [*graph.input_names, *graph.output_names]
    for name, value in zip(names, [*graph.inputs, *graph.outputs], strict=True):
        if len(name.split()) != 1 or name.strip() != name or len(name.encode()) > _LONGEST_NAME:
            raise OptionError(f"ncnn cannot name a blob {name!r}", "give it a short name without spaces, with --rename")
        if names.count(name) > 1:
            raise OptionError(f"ncnn cannot have two blobs named {name!r}", "choose other outputs with --outputs")
        rank = value.rank - 1 if has_batch and _has_batch_axis(graph, value) else value.rank
        if value.dtype not in DTYPES or rank > MAX_RANK or 0 in value.shape:
            raise OptionError(
                f"{name!r} is {value.type}, but a blob of ncnn holds float32, on at most four axes, and is not empty",
                "cut the model elsewhere with --inputs or --outputs, or choose another target",
            )


def _has_batch_axis(graph: Graph, value: Value) -> bool:
    return value.shape[:1] == (1,) if value in graph.inputs else 1 in value.shape


def _check_batch(graph: Graph) -> None:
    """The first input with several axes tells the batch. Others, such as a table of anchors, need not have one."""
    for name, value in zip(graph.input_names, graph.inputs, strict=True):
        if value.rank > 1 and name != picture_input(graph):
            if value.shape[0] == 1 or not isinstance(value.shape[0], int):
                return
            batched = {
                other: (1, *(size if isinstance(size, int) else -1 for size in each.shape[1:]))
                for other, each in zip(graph.input_names, graph.inputs, strict=True)
                if each.shape[:1] == value.shape[:1]
            }
            raise OptionError(
                f"a blob of ncnn has no batch axis, so the batch must be 1, but the input {name!r} is {value.type}",
                f"{shape_flags(graph, batched)}; if that axis is no batch, --target-option batch=false",
            )
