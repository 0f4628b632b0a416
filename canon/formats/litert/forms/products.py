"""Matrix products. One with a weight is a FULLY_CONNECTED, for which XNNPACK packs the weight once."""

from __future__ import annotations

from canon.errors import NoLowering
from canon.formats.litert.emitter import Emitter, fixed, form
from canon.formats.litert.program import Tensor
from canon.primitives.linalg import Gemm, MatMul


@form(MatMul)
def matmul(op: MatMul, out: Emitter, x: Tensor, y: Tensor) -> Tensor:
    shape = out.shape
    if x.rank == 1 or y.rank == 1:
        x = out.reshape(x, (1, *fixed(x))) if x.rank == 1 else x
        y = out.reshape(y, (*fixed(y), 1)) if y.rank == 1 else y
        types = (out.results[0].with_shape(operand.shape) for operand in (x, y))
        return out.reshape(out.apply(op, [x, y], [op.infer(*types)])[0], shape)
    if y.rank == 2 and y.is_static:
        return out.op("FULLY_CONNECTED", x, out.transpose(y, (1, 0)), keep_dims=x.rank > 2)
    return out.op("BATCH_MATMUL", x, y, transpose_x=False, transpose_y=False)


@form(Gemm)
def gemm(op: Gemm, out: Emitter, x: Tensor, y: Tensor, *bias: Tensor) -> Tensor:
    """The fusions take the transposes and the bias back in."""
    if op.alpha != 1 or op.beta != 1:
        raise NoLowering("LiteRT's products have no factors")
    x = out.transpose(x, (1, 0)) if op.transpose_x else x
    y = out.transpose(y, (1, 0)) if op.transpose_y else y
    (product,) = out.apply(MatMul(), [x, y], out.results)
    return out.op("ADD", product, *bias) if bias else product
