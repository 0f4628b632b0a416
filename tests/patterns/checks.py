"""The two kinds of test that every pattern has."""

import numpy as np

import canon
from canon import registry
from canon.ir import sizes
from canon.patterns.driver import apply_patterns, select_patterns
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.norm import BatchNorm
from canon.primitives.quantize import Dequantize, Quantize
from tests.support.graphs import assert_same, build, kinds, random_feeds, run_onnx


def weights(*shape, seed=0, dtype="float32"):
    return np.random.default_rng([seed, *shape]).uniform(0.5, 1.5, shape).astype(dtype)


def conv(b, x, *, pad=0, groups=1, bias=True, weight=None, outputs=6, **attributes):
    weight = b.create_const(weights(outputs, x.shape[1] // groups, 3, 3) - 1, x.dtype) if weight is None else weight
    op = Conv(strides=(1, 1), pads=(pad,) * 4, dilations=(1, 1), groups=groups, **attributes)
    return b.create_base_op(op, [x, weight, *([b.create_const(weights(weight.shape[0]), x.dtype)] if bias else [])])


def conv_transpose(b, x, groups):
    op = ConvTranspose(strides=(2, 2), pads=(0,) * 4, dilations=(1, 1), output_padding=(0, 0), groups=groups)
    return b.create_base_op(op, [x, b.create_const(weights(x.shape[1], 3, 2, 2))])


def batch_norm(b, x):
    vectors = (b.create_const(weights(x.shape[1], seed=seed), x.dtype) for seed in range(4))
    return b.create_base_op(BatchNorm, [x, *vectors], epsilon=0.01)


def requantized(b, x):
    scale, zero = b.scalar(0.25, x.dtype), b.create_const(0, "int8")
    return b.create_base_op(Dequantize, [b.create_base_op(Quantize, [x, scale, zero]), scale, zero])


def assert_equivalent(before, after, sizes_to_try=(3, 1, 0), onnx=True):
    """Both graphs give the same, also where the dynamic sizes turn out to be 1 or 0."""
    names = [str(size) for value in before.inputs for size in value.shape if isinstance(size, sizes.Expr)]
    for size in sizes_to_try if names else sizes_to_try[:1]:
        feeds = random_feeds(before, **dict.fromkeys(names, size))
        wanted = canon.run(before, feeds)
        assert_same(canon.run(after, feeds), wanted)
        if onnx and size == sizes_to_try[0]:
            assert_same(run_onnx(after, feeds), wanted)


def _optimized(before):
    after = before.clone()
    return after, apply_patterns(after, select_patterns())


def assert_fires(pattern, function, result, sizes_to_try=(3, 1, 0), **inputs):
    """The pattern fires, just these ops are left, and the graph computes what it did."""
    before = build(function, **inputs)
    after, explanation = _optimized(before)
    assert explanation.fired[pattern], f"{explanation}\n{after}"
    assert kinds(after) == result.split(), str(after)
    assert_equivalent(before, after, sizes_to_try)
    return after


def assert_declines(pattern, function, reason="", **inputs):
    """The pattern does not fire, and gives this reason."""
    after, explanation = _optimized(build(function, **inputs))
    assert pattern in registry.patterns
    assert not explanation.fired[pattern], str(after)
    assert not reason or any(name == pattern and reason in why for name, why in explanation.declined), str(explanation)


def with_known_input(function, array, **inputs):
    """A graph whose last input turned into a constant after it was built."""
    graph = build(function, **inputs)
    known = graph.inputs.pop()
    graph.replace(known, graph.add_constant(array))
    graph.remove_node(known.producer.id)
    return graph
