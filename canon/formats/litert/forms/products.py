"""Matrix products, and operators with a bias and an activation.

A product with a weight is a FULLY_CONNECTED, for which XNNPACK packs the weight once.
"""

from __future__ import annotations

from canon.errors import NoLowering
from canon.formats.litert.emitter import Emitter, form
from canon.formats.litert.forms.elementwise import clamp_code
from canon.formats.litert.program import Operator, Tensor
from canon.formats.litert.schema import ACTIVATIONS, BUILTINS
from canon.primitives.dynamic_quantization import HybridMatMul
from canon.primitives.fused import Fused
from canon.primitives.linalg import Gemm, MatMul


@form(MatMul)
def matmul(op: MatMul, out: Emitter, x: Tensor, y: Tensor) -> Tensor:
    if x.rank == 1 or y.rank == 1:
        raise NoLowering("LiteRT's MatMul does not support 1-D inputs")
    if y.rank == 2 and y.is_static and x.shape[-1] == y.shape[0]:
        return out.op("FULLY_CONNECTED", x, out.transpose(y, (1, 0)), keep_dims=x.rank > 2)
    return out.op("BATCH_MATMUL", x, out.unswapped.get(y, y), transpose_x=False, transpose_y=y in out.unswapped)


@form(HybridMatMul)
def hybrid_matmul(op: HybridMatMul, out: Emitter, x: Tensor, w: Tensor) -> Tensor:
    if w.codes is None:
        raise NoLowering("LiteRT's hybrid layer takes int8 weights")
    return out.op("FULLY_CONNECTED", x, out.transpose(w.codes, (1, 0)), keep_dims=x.rank > 2, asymmetric_input=True)


@form(Gemm)
def gemm(op: Gemm, out: Emitter, x: Tensor, y: Tensor, *bias: Tensor) -> Tensor:
    if op.alpha != 1 or op.beta != 1:
        raise NoLowering("LiteRT's Gemm does not support alpha or beta")
    x = out.transpose(x, (1, 0)) if op.transpose_x else x
    y = out.transpose(y, (1, 0)) if op.transpose_y else y
    (product,) = out.apply(MatMul(), [x, y], out.results)
    return out.op("ADD", product, *bias) if bias and not _takes_bias(out, *bias) else product


@form(Fused)
def fused(op: Fused, out: Emitter, *operands: Tensor) -> Tensor:
    """The bias and the activation go to the last operator of the op's own form, or to the layer that it spreads."""
    activation = clamp_code(op.activation, op.bounds)
    if op.activation and not activation:
        raise NoLowering(f"no operator of LiteRT's takes in this {op.activation.kind}")
    first = len(out.operators)
    (y,) = out.apply(op.op, op.own_operands(operands), out.results)
    if len(out.operators) == first or (op.has_bias and not _takes_bias(out, operands[-1])):
        raise NoLowering(f"LiteRT has no operator for {op.kind}")
    if activation:
        host = out.operators[-2 if out.operators[-1].code == "DEPTH_TO_SPACE" else -1]
        if not _takes_activation(host):
            raise NoLowering(f"LiteRT's {host.code} takes no activation")
        host.options["activation"] = ACTIVATIONS[activation]
    return y


def _takes_bias(out: Emitter, bias: Tensor) -> bool:
    """Give the operator that was just written this bias, if it can have it."""
    layer, width = out.operators[-1], out.results[0].shape[-1]
    if layer.code != "FULLY_CONNECTED" or bias.weight is None or bias.shape not in ((width,), (1, width)):
        return False
    layer.inputs.append(out.reshape(bias, [bias.weight.size]))
    return True


def _takes_activation(operator: Operator) -> bool:
    # That would take a version which the GPU delegate lacks. Only a layer that may run on int8 gains by it.
    if operator.code == "TRANSPOSE_CONV" and not (operator.inputs[1].codes or operator.inputs[1].quantization):
        return False
    return "activation" in BUILTINS[operator.code].options and "activation" not in operator.options
