"""Matrix products."""

from __future__ import annotations

import numpy as np

from canon.analysis.axes import AxisGroups, at_rank, broadcast_roles
from canon.errors import NoLowering
from canon.formats.ncnn.lowerings.movement import transposed
from canon.formats.ncnn.net import Blob, Params, Stored
from canon.formats.ncnn.writer import NcnnWriter, fixed, lowering
from canon.ir import sizes, weights
from canon.ir.dtypes import is_float
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import Shape, broadcast_shapes
from canon.ir.weights import Weight
from canon.patterns.matching import is_read_once
from canon.primitives.attention import Attention
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.shape import Transpose

# Gemm's parameter for the shape of its bias, with the values for none, for one column and for one row.
BIAS_SHAPE, NO_BIAS, ONE_COLUMN, _ONE_ROW = 10, -1, 1, 4


def dense(out: NcnnWriter, x: Value, rows: Size, weight: Weight, bias: Weight | None) -> Blob:
    """Multiply the rows of x by the transpose of a weight of [outputs, inputs]."""
    outputs, inputs = weight.shape
    stored = [Stored(weight, tagged=True)]
    if bias is not None:
        stored.append(Stored(np.broadcast_to(weights.load(bias).ravel(), outputs), tagged=rows != 1))
    if rows == 1:
        params: Params = {0: outputs, 2: weight.size, **({} if bias is None else {1: 1})}
        return out.layer("InnerProduct", [out.blob(x, (inputs,))], (outputs,), params, stored)
    params = {3: 1, 5: 1, 6: 1, 8: outputs, 9: inputs, BIAS_SHAPE: NO_BIAS if bias is None else _ONE_ROW}
    return out.layer("Gemm", [out.blob(x, (rows, inputs))], (rows, outputs), params, stored)


def is_plain(op: Gemm, bias: Value | None) -> bool:
    return not op.transpose_x and op.alpha == op.beta == 1 and (bias is None or bias.shape[:-1] in ((), (1,)))


@lowering(Gemm)
def gemm(op: Gemm, out: NcnnWriter, x: Value, y: Value, bias: Value | None = None) -> Blob:
    weight = out.weight(y, "a weight")
    if not is_plain(op, bias):
        raise NoLowering("ncnn's InnerProduct needs a constant weight and a 1-D bias")
    by_rows = weight if op.transpose_y else weights.transpose(weight, (1, 0))
    return dense(out, x, x.shape[0], by_rows, out.bias(bias))


@lowering(MatMul)
def matmul(op: MatMul, out: NcnnWriter, x: Value, y: Value, bias: Value | None = None) -> Blob:
    if not is_float(x.dtype):
        raise NoLowering("ncnn does not support integer MatMul")
    left, right = at_rank(x.shape, 2), y.shape if y.rank > 1 else (*y.shape, 1)
    if y.weight is not None and sizes.product(right[:-2]) == 1 and (y.rank > 1 or bias is None):
        matrix = weights.reshape(y.weight, fixed(right[-2:], "a weight's sizes"))
        return dense(out, x, sizes.product(left[:-1]), weights.transpose(matrix, (1, 0)), out.bias(bias))
    if bias is not None:
        raise NoLowering("ncnn's MatMul has no bias")
    left_batch, right_batch, batch = _batches(left[:-2], right[:-2])
    first, shape = out.blob(x, (*left_batch, *left[-2:])), (*batch, left[-2], right[-1])
    if (columns := _by_columns(out, y)) is not None:
        return out.layer("MatMul", [first, out.view(columns, (*right_batch, right[-1], right[-2]))], shape, {0: 1})
    return out.layer("MatMul", [first, out.blob(y, (*right_batch, *right[-2:]))], shape)


def _batches(left: Shape, right: Shape) -> list[Shape]:
    """Give the batch axes of both operands and of the result, at one rank. Those that broadcast alike are merged."""
    full = broadcast_shapes(left, right)
    frame = AxisGroups.merged(full, broadcast_roles(full, [left, right]))
    return [frame.shape(at_rank(shape, len(full))) for shape in (left, right, full)]


def _by_columns(out: NcnnWriter, y: Value) -> Blob | None:
    """If y was transposed to stand on the right, as attention's keys are, give it with its last two axes unswapped."""
    op = y.producer.op
    if not isinstance(op, Transpose) or op.perm[-2] != y.rank - 1 or not is_read_once(y):
        return None
    (source,) = y.producer.inputs
    return transposed(out, out.blob(source), source.shape, (*op.perm[:-2], op.perm[-1], op.perm[-2]))


@lowering(Attention)
def attention(op: Attention, out: NcnnWriter, *operands: Value) -> Blob:
    sources, mask = operands[0:9:3], operands[11:]
    parameters = (*operands[1:3], *operands[4:6], *operands[7:11])
    arrays = [out.weight(value, "the weights of attention") for value in parameters]
    tokens, others, widths = sources[0].shape[1], sources[1].shape[1], [matrix.shape[1] for matrix in arrays[0:6:2]]
    shapes = list(zip((tokens, others, others), widths, strict=True))
    if [x.shape for x in sources] != [(1, *shape) for shape in shapes] or out.result.shape != sources[0].shape:
        raise NoLowering("ncnn's MultiHeadAttention needs a batch of 1, and equal input and output widths")
    inputs = list(map(out.blob, sources, shapes))
    for addend in mask:
        planes = (op.heads,) if addend.shape[-3:-2] == (op.heads,) else ()
        inputs.append(out.view(out.expanded(addend, (1, *(planes or (1,)), tokens, others)), (*planes, tokens, others)))
    params = {0: arrays[0].shape[0], 1: op.heads, 2: arrays[0].size, 3: widths[1], 4: widths[2], 5: len(mask)}
    stored = [Stored(array, tagged=array.ndim == 2) for array in arrays]
    return out.layer("MultiHeadAttention", inputs, shapes[0], {**params, 6: op.scale}, stored)
