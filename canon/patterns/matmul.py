"""What a matrix product can do at no cost: transpose its operands, scale its columns, and add a bias."""

from __future__ import annotations

import numpy as np

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Node, Value
from canon.patterns.cancellation import check_term, moved_bias
from canon.patterns.formulas import scalar_step
from canon.patterns.matching import (
    AFFINE_STEPS,
    FLOATS,
    NEEDED_ELSEWHERE,
    affine_after,
    check_merge,
    is_power_of_two,
    made_by,
    with_constant,
)
from canon.patterns.reshapes import RESHAPES
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.patterns.weights import new_bias, readable, redone, rescaled
from canon.primitives.elementwise import Add, Div, Mul
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.shape import Transpose
from canon.registry import rewrite

# A larger matrix stays a view of its file: a language model's are most of its size, and runtimes scale for free.
_LARGEST_RESCALED_BYTES = 1 << 20
_TOO_LARGE = Declined("the weights are too large to copy")
_MOST_MOVES = 4


@rewrite(root=Add)
def matmul_to_gemm(b: Builder, node: Node) -> Replacement:
    """x @ y + bias -> gemm(x, y, bias), for matrices."""
    for product, bias in (node.inputs, node.inputs[::-1]):
        if (gemm := _as_gemm(product.producer)) is None or len(product.producer.inputs) > 2:
            continue
        is_wider = any(n not in (1, m) for n, m in zip(bias.shape[::-1], product.shape[::-1], strict=False))
        if is_wider or product.shape != node.output.shape:
            return Declined("the bias may be larger than the product")
        if not product.has_one_use:
            return NEEDED_ELSEWHERE
        return redone(b, product, gemm.model_copy(update={"beta": 1.0}), *product.producer.inputs, bias)
    return NO_MATCH


@rewrite(root=(MatMul, Gemm))
def transpose_into_gemm(b: Builder, node: Node) -> Replacement:
    """transpose(x) @ y -> gemm(x, y), with its flag set, for matrices."""
    flipped = [made_by(value, Transpose) for value in node.inputs[:2]]
    if not any(flipped) or (gemm := _as_gemm(node)) is None:
        return NO_MATCH
    x, y = (value.producer.inputs[0] if flip else value for value, flip in zip(node.inputs, flipped, strict=False))
    flags = {"transpose_x": gemm.transpose_x != flipped[0], "transpose_y": gemm.transpose_y != flipped[1]}
    return b.create_base_op(gemm.model_copy(update=flags), [x, y, *node.inputs[2:]])


@rewrite(root=AFFINE_STEPS)
def fold_into_gemm(b: Builder, node: Node) -> Replacement:
    """batch_norm(gemm(x, w)), gemm(x, w) + bias, gemm(x, w) * scale -> gemm(x, w), with other weights."""
    step = affine_after(node, Gemm, MatMul) if node.output.rank == 2 else None
    if step is None or (gemm := _as_gemm(step.x.producer)) is None:
        return NO_MATCH
    x, weight, *bias = step.x.producer.inputs
    if (vectors := step.along(1)) is None:
        return Declined("the constant varies along the rows")
    check_merge(step.x.producer, step.x, is_exact=step.is_exact)
    (scale, shift), alpha = vectors, gemm.alpha
    offset = moved_bias(readable(bias[0]) * gemm.beta if bias else None, scale, shift, node.output)
    if not step.scales or _is_small(weight):
        weight = rescaled(b, weight, scale[:, None] if gemm.transpose_y else scale)
    elif step.scale.size == 1 and x.dtype == FLOAT32 and step.scale.item() != 0:
        alpha *= step.scale.item()
    else:
        return _TOO_LARGE
    return redone(b, step.x, gemm.model_copy(update={"alpha": alpha, "beta": 1.0}), x, weight, *new_bias(b, offset, x))


@rewrite(root=(Mul, Div))
def scale_into_matmul(b: Builder, node: Node) -> Replacement:
    """reshape(x @ w + bias) * s -> reshape(x @ (w * s) + bias * s), as for the queries of attention."""
    if (step := scalar_step(node.output)) is None:
        return NO_MATCH
    value, factor = step[0], np.asarray(step[1])
    moves: list[Node] = []
    while made_by(value, Transpose, *RESHAPES) and len(moves) < _MOST_MOVES:
        moves.append(value.producer)
        value = value.producer.inputs[0]
    biased = with_constant(value.producer) if made_by(value, Add) else None
    product = value if biased is None else biased[0]
    if not made_by(product, MatMul) or not product.producer.inputs[1].is_constant:
        return NO_MATCH
    x, weight = product.producer.inputs
    check_merge(product.producer, product, value, *(move.output for move in moves), is_exact=is_power_of_two(factor))
    if not _is_small(weight):
        return _TOO_LARGE
    if biased is not None:
        check_term(readable(biased[1]) * factor, node.output)
    result = redone(b, product, MatMul(), x, rescaled(b, weight, factor))
    if biased is not None:
        result = redone(b, value, Add(), result, rescaled(b, biased[1], factor))
    for move in reversed(moves):
        result = redone(b, move.output, move.op, result, *move.inputs[1:])
    return result


def _as_gemm(node: Node) -> Gemm | None:
    if type(node.op) is MatMul and node.output.dtype in FLOATS and all(value.rank == 2 for value in node.inputs):
        return Gemm()
    return node.op if type(node.op) is Gemm else None


def _is_small(weight: Value) -> bool:
    return weight.weight is not None and weight.weight.nbytes <= _LARGEST_RESCALED_BYTES
