"""Rounds a layer's weights to int8, so that its result changes as little as can be."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from canon.ir.dtypes import FLOAT32, INT8, Array

# Added to the diagonal of the covariance, as a share of its mean. It keeps the correction from overfitting.
_DAMPING = 0.005
# A kernel counts the bias in steps of operand times weight, in an int32.
_MOST_BIAS_STEPS = 2.0**24
_BLOCK = 32


class Rounded(NamedTuple):
    # Of the weight's shape, and one for each output channel.
    codes: Array
    scales: Array
    bias: Array | None


def round_weight(
    weight: Array,
    bias: Array | None,
    largest: int,
    step: float | None,
    mean: Array | None = None,
    covariance: Array | None = None,
) -> Rounded:
    """The weight is [groups, outputs, inputs, taps].

    `step`, `mean` and `covariance` describe the layer's operand, which has no step if it stays in float.
    """
    groups, outputs, inputs, _ = weight.shape
    scales = np.abs(weight).max((2, 3), keepdims=True) / largest
    if bias is not None and step is not None:
        scales = np.maximum(scales, np.abs(bias).reshape(groups, outputs, 1, 1) / (step * _MOST_BIAS_STEPS))
    # A kernel cannot rescale by a vanishing factor, which a dead channel would give it.
    scales = np.maximum(scales, max(1e-6 * scales.max(), 1e-20)).astype(FLOAT32)
    steps = weight / scales
    if covariance is not None and groups == 1 and covariance.trace() > 1e-12 * (step or 1e-6) ** 2:
        codes = _round_in_turn(steps[0], covariance, largest)[None]
    else:
        codes = np.rint(steps).clip(-largest, largest)
    if bias is not None and mean is not None:  # Bias correction: the errors that are left add up to nothing on average.
        bias = bias - np.einsum("goit,gi->go", codes * scales - weight, mean.reshape(groups, inputs)).ravel()
    return Rounded(codes.astype(INT8), scales.ravel(), bias)


def _round_in_turn(steps: Array, covariance: Array, largest: int) -> Array:
    """Round one input channel after another, and let those that are left make up for its error, as GPTQ does."""
    order = np.argsort(-covariance.diagonal(), kind="stable")
    damped = covariance[np.ix_(order, order)] + _DAMPING * covariance.diagonal().mean() * np.eye(len(order))
    upper = np.linalg.cholesky(np.linalg.inv(damped)).T
    shares = (upper / upper.diagonal()[:, None]).astype(FLOAT32)
    by_input = steps.swapaxes(0, 1)
    rows = by_input[order].reshape(len(order), -1).astype(FLOAT32)
    for start in range(0, len(rows), _BLOCK):
        stop = min(start + _BLOCK, len(rows))
        errors = np.empty_like(rows[start:stop])
        for i in range(start, stop):
            codes = np.rint(rows[i]).clip(-largest, largest)
            errors[i - start], rows[i] = rows[i] - codes, codes
            rows[i + 1 : stop] -= shares[i, i + 1 : stop, None] * errors[i - start]
        rows[stop:] -= shares[start:stop, stop:].T @ errors
    return rows[np.argsort(order)].reshape(by_input.shape).swapaxes(0, 1)
