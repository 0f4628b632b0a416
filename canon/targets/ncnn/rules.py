"""What ncnn takes: an op is legal if it has a lowering, and its tensors are ones that a blob can hold."""

from __future__ import annotations

from canon import limits
from canon.builder import Builder
from canon.formats.ncnn.lowerings.windows import pads_as_it_runs
from canon.formats.ncnn.ports import DTYPES
from canon.formats.ncnn.writer import fixed, follows_from_inputs, is_sizes
from canon.ir import sizes
from canon.ir.graph import Node, Value
from canon.ir.sizes import Size
from canon.legalization.rules import Rules
from canon.patterns.rewriting import Replacement
from canon.primitives.base import Primitive, as_tuple
from canon.primitives.conv import Conv, Convolution
from canon.primitives.pool import Pool
from canon.primitives.recurrent import Recurrent
from canon.primitives.resize import GridSample, Resize

RULES = Rules()


def _blobs(node: Node) -> list[Value]:
    """An op that only works out sizes has none."""
    return [] if all(map(is_sizes, node.outputs)) else [*node.inputs, *node.outputs]


@RULES.rule(Primitive, "ncnn has no sizes that depend on data", is_final=True)
def no_such_blob(node: Node) -> str | bool:
    for value in () if node.op.regions else _blobs(node):  # Unrolling may settle a loop's sizes.
        if value.dtype not in DTYPES:
            return f"ncnn computes in float32, which cannot stand for {value.dtype.name}"
        if not all(map(follows_from_inputs, value.shape)):
            return True
    return False


def inherits_data_size(node: Node) -> bool:
    """Tell whether an op only gets a size that depends on data from an earlier one."""
    return not all(follows_from_inputs(size) for x in node.inputs for size in x.shape)


@RULES.rule(Primitive, "ncnn has no empty blobs")
def empty_blob(node: Node) -> bool:
    return any(0 in value.shape and not is_sizes(value) for value in _blobs(node))


@RULES.rule(Convolution, "ncnn's Conv needs a batch of 1")
def several_images(node: Node[Convolution]) -> bool:
    return node.inputs[0].shape[0] != 1


@several_images.cure
def samples_as_groups(b: Builder, node: Node[Convolution]) -> Replacement:
    """Several images -> one that has all their channels, with a group of weights for each."""
    op, (x, *parameters) = node.op, node.inputs
    batch = _fixed_count(x.shape[0])
    image = b.reshape(x, [1, batch * x.shape[1], *x.shape[2:]])
    repeated = [b.concat([value] * batch, 0) for value in parameters]
    return b.reshape(b.create_base_op(op, [image, *repeated], groups=op.groups * batch), node.output.shape)


@RULES.rule(GridSample, "ncnn's GridSample needs a batch of 1")
def several_grids(node: Node[GridSample]) -> bool:
    return node.output.shape[0] != 1


@several_grids.cure
def one_image_at_a_time(b: Builder, node: Node[GridSample]) -> Replacement:
    batch = _fixed_count(node.output.shape[0])
    samples = zip(*(b.split(value, [1] * batch, 0) for value in node.inputs), strict=True)
    return b.concat([b.create_base_op(node.op, sample) for sample in samples], 0)


@RULES.rule(Recurrent, "ncnn's LSTM, GRU and RNN need a batch of 1")
def several_sequences(node: Node[Recurrent]) -> bool:
    return not node.op.padded and node.inputs[0].shape[1] != 1


@several_sequences.cure
def one_sequence_at_a_time(b: Builder, node: Node[Recurrent]) -> Replacement:
    op, (x, w, r, bias, *states) = node.op, node.inputs
    samples = zip(*(b.split(value, [1] * _fixed_count(x.shape[1]), 1) for value in (x, *states)), strict=True)
    results = [as_tuple(b.create_base_op(op, [sequence, w, r, bias, *initial])) for sequence, *initial in samples]
    return [b.concat(parts, -2) for parts in zip(*results, strict=True)]


def _fixed_count(samples: Size) -> int:
    (count,) = fixed([samples], "the number of samples")
    limits.check_parts(count, "samples")
    return count


@RULES.rule((Conv, Pool), "ncnn's SAME padding is negative where the stride exceeds the kernel", seen_on="20261020")
def negative_padding(node: Node[Conv | Pool]) -> bool:
    op = node.op
    kernel = node.inputs[1].shape[2:] if isinstance(op, Conv) else op.kernel
    is_left_to_ncnn = op.same if isinstance(op, Conv) else pads_as_it_runs(op, node.inputs[0])
    return is_left_to_ncnn and set(kernel) != {1} and not all(map(sizes.at_most, op.strides, kernel))


@RULES.rule(Resize, "ncnn's cubic Interp reads past an image of fewer than 4 pixels a side", seen_on="20260526")
def small_cubic(node: Node[Resize]) -> bool:
    axes = zip(node.inputs[0].shape[2:], node.output.shape[2:], strict=True)
    return node.op.mode == "cubic" and not all(sizes.at_most(4, old) and sizes.at_most(2, new) for old, new in axes)


@RULES.rule(GridSample, "ncnn's GridSample is wrong with reflection padding", seen_on="20261020")
def reflecting_grid(node: Node[GridSample]) -> bool:
    return node.op.padding == "reflection"
