"""Losses and distances, which some inference models keep as scores."""

import numpy as np
from paddle.nn import functional

from tests.differential.drawing import FLOATS, draw


def reduction(d):
    return d.pick("none", "none", "mean", "sum")


@draw("softmax_with_cross_entropy", weight=2)
def softmax_with_cross_entropy(d):
    dtype, shape, soft = d.pick(*FLOATS), d.shape(2, 4, low=2), d.chance(0.3)
    axis, ignored = d.pick(-1, d.axis(len(shape))), d.pick(-100, 0, 1)
    if soft:
        weights = d.values(shape, dtype, 0.1, 1)
        label = d.feed(weights / weights.sum(axis, keepdims=True), shape)
    else:
        column = [1 if index == axis % len(shape) else size for index, size in enumerate(shape)]
        label = d.input(column, "int64", 0, shape[axis] - 1)
    options = {
        "soft_label": soft,
        "ignore_index": -100 if soft else ignored,
        "return_softmax": d.chance(),
        "axis": axis,
    }
    return d.call(functional.softmax_with_cross_entropy, d.input(shape, dtype), label, **options)


@draw("cross_entropy", "nll_loss")
def class_loss(d):
    dtype, batch, classes = d.pick(*FLOATS), d.size(2, 5), d.integer(2, 5)
    labels = d.values([batch], "int64", 0, classes - 1)
    labels[0] = 1  # a mean over no labels is undefined
    weight = d.weight(d.values([classes], dtype, 0.5, 2)) if d.chance(0.3) else None
    x, label = d.input([batch, classes], dtype), d.feed(labels, [batch])
    return d.call(getattr(functional, d.op), x, label, weight, ignore_index=d.pick(-100, 0), reduction=reduction(d))


@draw("pointwise_loss", weight=3)
def pointwise_loss(d):
    name = d.pick(
        "mse_loss",
        "l1_loss",
        "smooth_l1_loss",
        "kl_div",
        "binary_cross_entropy",
        "binary_cross_entropy_with_logits",
    )
    dtype, shape = d.pick(*FLOATS), d.shape(1, 3)
    bounds = (0.05, 0.95) if name == "binary_cross_entropy" else (-3, 3)
    x, label = d.input(shape, dtype, *bounds), d.input(shape, dtype, 0.05, 0.95)
    options = {"delta": d.real(0.3, 2)} if name == "smooth_l1_loss" else {}
    return d.call(getattr(functional, name), x, label, reduction=reduction(d), **options)


@draw("cosine_similarity")
def cosine_similarity(d):
    dtype, shape = d.pick(*FLOATS), d.shape(2, 4)
    return d.call(functional.cosine_similarity, d.input(shape, dtype), d.input(shape, dtype), d.axis(len(shape)))


@draw("label_smooth")
def label_smooth(d):
    dtype, classes = d.pick(*FLOATS), d.integer(2, 6)
    prior = d.weight(np.full([1, classes], 1 / classes, dtype)) if d.chance() else None
    return d.call(functional.label_smooth, d.input([d.size(), classes], dtype, 0, 1), prior, d.real(0, 0.5))
