"""What a matrix product can do at no cost: transpose its operands, scale its columns, and add a bias."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from canon.analysis.reach import behind
from canon.builder import Builder
from canon.ir.dtypes import BOOL, FLOAT32
from canon.ir.graph import Node, Value
from canon.patterns.cancellation import check_term, moved_bias
from canon.patterns.formulas import scalar_step
from canon.patterns.matching import (
    AFFINE_STEPS,
    FLOATS,
    NEEDED_ELSEWHERE,
    affine,
    affine_after,
    check_merge,
    is_power_of_two,
    is_read_once,
    made_by,
    with_constant,
)
from canon.patterns.reshapes import RESHAPES, reshaped
from canon.patterns.rewriting import NO_MATCH, Declined, Replacement
from canon.patterns.weights import TOO_LARGE, is_small, new_bias, readable, redone, rescaled
from canon.primitives.base import Primitive
from canon.primitives.elementwise import Add, Cast, Div, Mul
from canon.primitives.linalg import Gemm, MatMul
from canon.primitives.reduce import Reduce, Softmax
from canon.primitives.shape import Transpose
from canon.registry import rewrite

_MOST_MOVES = 5
# Two factors within this range can be merged without an overflow that the product would not have had.
_MODERATE = 2.0**10


@rewrite(root=Add, after=(MatMul, Gemm))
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


@rewrite(root=(MatMul, Gemm), after=Transpose)
def transpose_into_gemm(b: Builder, node: Node) -> Replacement:
    """transpose(x) @ y -> gemm(x, y), with its flag set, for matrices."""
    flipped = [made_by(value, Transpose) for value in node.inputs[:2]]
    if not any(flipped) or (gemm := _as_gemm(node)) is None:
        return NO_MATCH
    x, y = (value.producer.inputs[0] if flip else value for value, flip in zip(node.inputs, flipped, strict=False))
    flags = {"transpose_x": gemm.transpose_x != flipped[0], "transpose_y": gemm.transpose_y != flipped[1]}
    return b.create_base_op(gemm.model_copy(update=flags), [x, y, *node.inputs[2:]])


@rewrite(root=AFFINE_STEPS, after=(MatMul, Gemm))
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
    if not step.scales or is_small(weight):
        weight = rescaled(b, weight, scale[:, None] if gemm.transpose_y else scale)
    elif step.scale.size == 1 and x.dtype == FLOAT32 and step.scale.item() != 0:
        alpha *= step.scale.item()
    else:
        return TOO_LARGE
    return redone(b, step.x, gemm.model_copy(update={"alpha": alpha, "beta": 1.0}), x, weight, *new_bias(b, offset, x))


@rewrite(root=(Add, Mul), after=RESHAPES)
def step_before_reshape(b: Builder, node: Node[Primitive]) -> Replacement:
    """reshape(x @ w) + bias -> reshape(x @ w + bias), for matrices, where it folds. This is TensorFlow's Dense."""
    if (pair := with_constant(node)) is None:
        return NO_MATCH
    product, constant = pair
    moves: list[Node] = []
    while made_by(product, *RESHAPES) and len(moves) < _MOST_MOVES:
        moves.append(product.producer)
        product = product.producer.inputs[0]
    if not moves or _as_gemm(product.producer) is None or not product.producer.inputs[1].is_constant:
        return NO_MATCH
    varying = tuple(itertools.dropwhile(lambda size: size == 1, constant.shape))
    if varying and (varying != node.output.shape[-len(varying) :] or constant.type.numel != product.shape[1]):
        return Declined("the constant varies along more than the columns")
    check_merge(node, product, *(move.output for move in moves), is_exact=True)
    result = b.create_base_op(node.op, [product, b.flatten(constant)])
    return _moved_again(b, result, moves)


@rewrite(root=(Mul, Div))
def scale_into_matmul(b: Builder, node: Node) -> Replacement:
    """reshape(x @ w + bias) * s -> reshape(x @ (w * s) + bias * s), as for the queries or the scores of attention."""
    if (step := affine(node)) is None:
        return NO_MATCH
    value = step.x
    moves: list[Node] = []
    while step.scale.size == 1 and _passes_a_factor(value) and len(moves) < _MOST_MOVES:
        moves.append(value.producer)
        value = value.producer.inputs[0]
    biased = with_constant(value.producer) if made_by(value, Add) else None
    product = value if biased is None else biased[0]
    if not made_by(product, MatMul) or not product.producer.inputs[1].is_constant:
        return NO_MATCH
    x, weight = product.producer.inputs
    if step.scale.size == 1:
        factor = step.scale.reshape(())
    elif weight.rank == 2 and product.shape == value.shape and (vectors := step.along(value.rank - 1)):
        factor = vectors[0]
    else:
        return NO_MATCH
    check_merge(product.producer, product, value, *(move.output for move in moves), is_exact=is_power_of_two(factor))
    if not is_small(weight):
        return TOO_LARGE
    if biased is not None:
        check_term(readable(biased[1]) * factor, node.output)
    result = redone(b, product, MatMul(), x, rescaled(b, weight, factor))
    if biased is not None:
        result = redone(b, value, Add(), result, rescaled(b, biased[1], factor))
    return _moved_again(b, result, moves)


def _moved_again(b: Builder, x: Value, moves: Sequence[Node]) -> Value:
    """Repeat some ops, which are listed from the last to the first, on another first operand."""
    for move in reversed(moves):
        x = redone(b, move.output, move.op, x, *move.inputs[1:])
    return x


@rewrite(root=MatMul, after=(Mul, Div))
def merge_product_scales(b: Builder, node: Node) -> Replacement:
    """(q * a) @ (k * c) -> (q * (a * c)) @ k. PyTorch's attention puts half of its scale on either side."""
    if not all(made_by(value, Mul, Div) for value in node.inputs) or node.output.dtype != FLOAT32:
        return NO_MATCH
    first, second = map(scalar_step, node.inputs)
    if first is None or second is None:
        return NO_MATCH
    if not all(1 / _MODERATE < abs(step[1]) < _MODERATE for step in (first, second)):
        return Declined("an overflow could matter")
    check_merge(node, *node.inputs)
    return (first[0] * (first[1] * second[1])) @ second[0]


@rewrite(root=Transpose, after=Softmax)
def softmax_by_rows(b: Builder, node: Node[Transpose]) -> Replacement:
    """transpose(softmax(k @ q, by columns)) -> softmax(transpose(q) @ transpose(k)), as from Keras's attention."""
    (shares,), rank = node.inputs, node.output.rank
    if shares.producer.op != Softmax(axis=rank - 2) or node.op.perm != (*range(rank - 2), rank - 1, rank - 2):
        return NO_MATCH
    (scores,) = shares.producer.inputs
    product = behind(scores, *RESHAPES)
    if not made_by(product, MatMul) or product.shape[-2:] != scores.shape[-2:]:
        return NO_MATCH
    if not all(made_by(behind(operand, *RESHAPES), Transpose) for operand in product.producer.inputs):
        return NO_MATCH
    if any(operand.rank < 2 for operand in product.producer.inputs):
        return NO_MATCH
    if not all(map(is_read_once, (shares, scores, product))):
        return NEEDED_ELSEWHERE
    check_merge(node)
    keys, queries = (b.swap_axes(operand, -1, -2) for operand in product.producer.inputs)
    return b.create_softmax(reshaped(b, queries @ keys, node.output.shape))


@rewrite(root=MatMul, after=Mul)
def gate_after_product(b: Builder, node: Node) -> Replacement:
    """(softmax(x) * gate) @ v -> (softmax(x) @ v) * gate, for the 0 or 1 of each row that a mask hides or not."""
    gated, values = node.inputs
    if not made_by(gated, Mul) or values.rank < 2:
        return NO_MATCH
    shares, gate = gated.producer.inputs
    if not made_by(shares, Softmax) or not _is_truth(gate):
        return NO_MATCH
    if gate.shape[-1:] != (1,) or shares.shape != gated.shape or shares.rank < 2:
        return NO_MATCH
    check_merge(node, gated, is_exact=True)
    return (shares @ values) * gate


def _is_truth(value: Value) -> bool:
    match value.producer:
        case Node(op=Reduce(how="max"), inputs=(x,)):
            return _is_truth(x)
    return made_by(value, Cast) and value.producer.inputs[0].dtype == BOOL


def _passes_a_factor(value: Value) -> bool:
    """Tell whether a factor of an op's first operand is one of its result. A layer's weights can take it instead."""
    if made_by(value, MatMul):
        return not value.producer.inputs[1].is_constant
    return made_by(value, Transpose, *RESHAPES)


def _as_gemm(node: Node) -> Gemm | None:
    if type(node.op) is MatMul and node.output.dtype in FLOATS and all(value.rank == 2 for value in node.inputs):
        return Gemm()
    return node.op if type(node.op) is Gemm else None
