"""Losses, which some inference models keep as scores."""

from __future__ import annotations

from typing import Literal, TypeAlias

from canon.builder import Builder
from canon.ir.dtypes import FLOAT32, INT64
from canon.ir.graph import Value
from canon.registry import fixed, handler, legacy, pir

Reduction: TypeAlias = Literal["none", "sum", "mean"]


def _picked(b: Builder, x: Value, label: Value, axis: int, ignore_index: int) -> tuple[Value, Value]:
    """Give x at each label, keeping the axis, and whether that label is to be ignored."""
    label = b.create_cast(label if label.rank == x.rank else b.unsqueeze(label, [axis]), INT64)
    ignored = b.equal(label, ignore_index)
    return b.gather_elements(x, b.where(ignored, 0, label), axis), ignored


def _class_loss(b: Builder, logs: Value, label: Value, axis: int, soft_label: bool, ignore_index: int) -> Value:
    if soft_label:
        return -b.reduce("sum", label * logs, [axis], keepdims=True)
    picked, ignored = _picked(b, logs, label, axis, ignore_index)
    return b.where(ignored, 0, -picked)


def _finite_log(b: Builder, probability: Value) -> Value:
    """Paddle's cross entropy takes log(0) as -1e20."""
    return b.maximum(b.log(probability), -1e20)


@handler(
    pir("pd_op.cross_entropy_with_softmax", ignore=("numeric_stable_mode",)),
    legacy("softmax_with_cross_entropy", outputs=("Softmax", "Loss"), ignore=("numeric_stable_mode",)),
)
def softmax_with_cross_entropy(
    b: Builder,
    logits: Value,
    label: Value,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Value, Value]:
    softmax = b.create_softmax(logits, axis) if use_softmax else logits
    logs = b.create_softmax(logits, axis, log=True) if use_softmax else _finite_log(b, logits)
    return softmax, _class_loss(b, logs, label, axis, soft_label, ignore_index)


@handler(legacy("cross_entropy", outputs=("Y",)), legacy("cross_entropy2", outputs=("Y",)))
def cross_entropy(b: Builder, x: Value, label: Value, *, soft_label: bool = False, ignore_index: int = -100) -> Value:
    loss = _class_loss(b, _finite_log(b, x), label, -1, soft_label, ignore_index)
    return loss if label.rank == x.rank else b.squeeze(loss, [-1])


@handler("pd_op.nll_loss", legacy("nll_loss", outputs=("Out", "Total_weight")))
def nll_loss(
    b: Builder, x: Value, label: Value, weight: Value | None, *, ignore_index: int = -100, reduction: Reduction = "mean"
) -> tuple[Value, Value]:
    picked, ignored = (b.squeeze(part, [1]) for part in _picked(b, x, label, 1, ignore_index))
    weights = b.scalar(1, x.dtype) if weight is None else b.gather(weight, b.where(ignored, 0, label))
    losses = b.where(ignored, 0, -picked * weights)
    if reduction == "none":
        return losses, b.scalar(0, x.dtype)
    total, total_weight = b.reduce("sum", losses), b.reduce("sum", b.where(ignored, 0, weights))
    divisor = b.where(b.equal(total_weight, 0), 1, total_weight)
    return total / divisor if reduction == "mean" else total, total_weight


@handler("pd_op.bce_loss", legacy("bce_loss"))
def bce_loss(b: Builder, x: Value, label: Value) -> Value:
    return (label - 1) * b.maximum(b.log(1 - x), -100) - label * b.maximum(b.log(x), -100)


@handler("pd_op.log_loss", legacy("log_loss", x="Predicted", label="Labels", outputs=("Loss",)))
def log_loss(b: Builder, x: Value, label: Value, *, epsilon: float) -> Value:
    return (label - 1) * b.log(1 - x + epsilon) - label * b.log(x + epsilon)


@handler(
    pir("pd_op.sigmoid_cross_entropy_with_logits", weighs_margin=fixed(True)),
    legacy("sigmoid_cross_entropy_with_logits", weighs_margin=fixed(False)),
)
def sigmoid_cross_entropy_with_logits(
    b: Builder,
    x: Value,
    label: Value,
    pos_weight: Value | None,
    *,
    weighs_margin: bool,
    normalize: bool = False,
    ignore_index: int = -100,
) -> Value:
    """-log(sigmoid(x)) is a margin and a smooth rest. The legacy op weighs only the rest."""
    margin, rest = b.relu(-x), b.log(1 + b.exp(-b.abs(x)))
    if pos_weight is not None:
        margin, rest = margin * pos_weight if weighs_margin else margin, rest * pos_weight
    ignored = b.equal(label, ignore_index)
    loss = b.where(ignored, 0, (1 - label) * x + margin + rest)
    return loss / b.reduce("sum", b.create_cast(~ignored, x.dtype)) if normalize else loss


@handler("pd_op.kldiv_loss", legacy("kldiv_loss", outputs=("Loss",)))
def kldiv_loss(
    b: Builder,
    x: Value,
    target: Value,
    *,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
) -> Value:
    loss = b.exp(target) * (target - x) if log_target else b.where(target <= 0, 0, target * (b.log(target) - x))
    if reduction == "batchmean":
        return b.reduce("sum", loss) / x.shape[0]
    return loss if reduction == "none" else b.reduce(reduction, loss)


@handler("pd_op.huber_loss", legacy("huber_loss", outputs=("Out", "Residual")))
def huber_loss(b: Builder, x: Value, y: Value, *, delta: float) -> tuple[Value, Value]:
    residual = y - x
    distance = b.abs(residual)
    return b.where(distance <= delta, 0.5 * residual * residual, delta * (distance - 0.5 * delta)), residual


@handler("pd_op.hinge_loss", legacy("hinge_loss", outputs=("Loss",)))
def hinge_loss(b: Builder, logits: Value, labels: Value) -> Value:
    return b.relu(1 - logits * (2 * labels - 1))


@handler("pd_op.label_smooth", legacy("label_smooth"))
def label_smooth(b: Builder, x: Value, prior_dist: Value | None, *, epsilon: float = 0.0) -> Value:
    # Paddle does the arithmetic on epsilon in float32.
    share = b.scalar(epsilon, FLOAT32)
    kept = x * b.create_cast(1 - share, x.dtype)
    spread = b.create_cast(share / x.shape[-1], x.dtype) if prior_dist is None else epsilon * b.flatten(prior_dist)
    return kept + spread
