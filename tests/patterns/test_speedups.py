"""The patterns that a target or `--int8` names give way to the user's flags, and `--explain` counts them."""

import numpy as np
import pytest

import canon
from canon.pipeline.stages import compile_graph
from canon.primitives.conv import Conv, ConvTranspose
from tests.int8.models import samples_for
from tests.patterns.checks import assert_equivalent, batch_norm, weights
from tests.support.graphs import build, conv, kinds
from tests.targets.quantized import quantized_conv, requantized

WIDE, NARROW = "float32[1, 16, 6, 6]", "float32[1, 4, 6, 6]"


def lone_filter(b, x):
    return conv(b, x, 1, 3)


def upsampled(b, x):
    op = ConvTranspose(strides=(2, 2), pads=(0,) * 4, dilations=(1, 1), output_padding=(0, 0))
    return b.create_base_op(op, [x, b.create_const(weights(16, 2, 2, 2))])


def fitted(graph, target, **options):
    return compile_graph(graph, canon.Options(target=target, **options), first="prepared")


@pytest.mark.parametrize(
    ("target", "pattern", "function", "x"),
    [
        ("ncnn", "one_channel_by_depthwise", lone_filter, WIDE),
        ("litert", "one_channel_by_depthwise", lone_filter, WIDE),
        ("litert", "upsampling_by_one_product", upsampled, WIDE),
        ("litert", "fuse_activation", lambda b, x: b.relu(conv(b, x, 4, 3)), WIDE),
        ("litert", "fuse_bias", lambda b, x: x @ b.create_const(weights(6, 3)) + b.create_const(weights(3)), WIDE),
        ("litert", "fold_into_scales", lambda b, x: batch_norm(b, quantized_conv(b, x)), NARROW),
        ("rknn", "fold_into_scales", lambda b, x: batch_norm(b, quantized_conv(b, x)), NARROW),
        ("litert", "quantize_early", lambda b, x: requantized(b, b.flatten(b.tanh(x)), 0.1), NARROW),
        ("litert", "dequantize_late", lambda b, x: b.flatten(requantized(b, x, 0.1)), NARROW),
        ("litert", "compute_on_codes", lambda b, x: requantized(b, quantized_conv(b, x), 0.1), NARROW),
    ],
)
def test_the_flags_reach_a_targets_patterns(target, pattern, function, x):
    graph = build(function, x=x)
    usual = fitted(graph, target)
    assert pattern in str(usual.explanation)
    for flag in ({"optimize": False}, {"disable_patterns": [pattern]}):
        without = fitted(graph, target, **flag)
        assert not without.fit.illegal and pattern not in str(without.explanation)
        assert kinds(without.graph) != kinds(usual.graph)


def test_the_flags_reach_the_patterns_of_int8():
    graph = build(lone_filter, x=WIDE)
    flags = {}, {"optimize": False}, {"disable_patterns": ["one_channel_by_depthwise"]}
    runs = [fitted(graph, "onnxruntime", int8=samples_for(graph, 60), int8_agreement=0.5, **flag) for flag in flags]
    assert [kinds(done.graph).count("Conv") for done in runs] == [2, 1, 1]
    assert [done.explanation.fired["one_channel_by_depthwise"] for done in runs] == [1, 0, 0]


@pytest.mark.parametrize("target", ["ncnn", "litert"])
def test_a_filter_that_was_set_by_hand_keeps_its_order_ahead_of_a_floor(target):
    def function(b, x):
        op = Conv(strides=(1, 1), pads=(0,) * 4, dilations=(1, 1))
        return b.floor(b.create_base_op(op, [x, b.create_const(np.full((1, 16, 3, 3), 0.1, np.float32))]))

    assert not fitted(build(function, x=WIDE), target).explanation.fired["one_channel_by_depthwise"]


@pytest.mark.parametrize("pattern", ["fuse_bias", "fuse_activation", "dequantize_late", "compute_on_codes"])
def test_a_target_that_lacks_a_fusion_takes_it_apart_again(pattern):
    def function(b, x):
        y = b.flatten(requantized(b, x, 0.25))[None] @ b.create_const(np.eye(144, 3, dtype=np.float32))
        z = requantized(b, b.relu(y + b.create_const(weights(3))), 0.25)
        return requantized(b, z + z, 0.5)

    graph = build(function, x=NARROW)
    done = compile_graph(graph, canon.Options(optimize=False, enable_patterns=[pattern]), first="prepared")
    assert done.explanation.fired[pattern] and not done.fit.illegal
    assert_equivalent(graph, done.graph)


def filtered(b, x, taps=3, **geometry):
    op = Conv(**{"strides": (1,), "pads": (0, 0), "dilations": (1,)} | geometry)
    return b.relu(b.create_base_op(op, [x, b.create_const(weights(16, x.shape[1], taps) - 1)]))


@pytest.mark.parametrize("geometry", [{}, {"strides": (2,), "pads": (3, 1), "dilations": (2,)}, {"same": True}])
def test_onnxruntime_filters_a_signal_as_an_image(geometry):
    graph = build(lambda b, x: filtered(b, filtered(b, x, **geometry), taps=2), x="float32[n, 16, 11]")
    done = fitted(graph, "onnxruntime").graph
    assert kinds(done) == ["Unsqueeze", "Conv", "Relu", "Conv", "Relu", "Squeeze"]
    assert_equivalent(graph, done)


@pytest.mark.parametrize(("taps", "x"), [(1, "float32[1, 16, 8]"), (3, "float32[1, 5, 8]")])
def test_a_signal_that_gains_nothing_stays_one(taps, x):
    assert kinds(fitted(build(lambda b, x: filtered(b, x, taps), x=x), "onnxruntime").graph) == ["Conv", "Relu"]


def test_onnxruntime_pools_only_what_is_never_empty():
    def model(b, x):
        return [b.reduce("mean", y, (2, 3), keepdims=True) for y in (b.relu(conv(b, x, 4, 1)), x)]

    graph = build(model, x="float32[1, 4, h, w]")
    done = fitted(graph, "onnxruntime").graph
    assert kinds(done).count("GlobalAveragePool") == 1
    assert_equivalent(graph, done, sizes_to_try=(3, 1))
