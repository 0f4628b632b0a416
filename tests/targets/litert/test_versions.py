"""Each operator has the lowest version that suffices, and files run on the oldest runtime."""

import numpy as np
import pytest

import canon
from canon.files.memory_map import map_file
from canon.formats.litert.reading import Record
from canon.formats.litert.schema import BUILTINS
from canon.primitives.activation import PRelu
from canon.primitives.conv import Conv, ConvTranspose
from tests.int8.models import BLOCKS, graph_of, relative_error, samples_for
from tests.support.cases import DIGITS
from tests.support.graphs import assert_same, build, conv, random_feeds
from tests.sweep.judging import Judge
from tests.targets.litert.converting import converted
from tests.targets.litert.oldest import TfLite
from tests.targets.quantized import quantized_conv, requantized

IMAGE = "float32[1, 4, 6, 6]"
NAMES = {builtin.code: name for name, builtin in BUILTINS.items()}
needs_oldest = pytest.mark.skipif(not TfLite.is_installed(), reason=TfLite.how_to_install())


def versions(path):
    model = Record.root(map_file(path))
    codes = (model.item("operator_codes", i, "OperatorCode") for i in range(model.count("operator_codes")))
    return {(NAMES[code.number("code")], code.number("version")) for code in codes}


def ones(b, *shape):
    return b.create_const(np.ones(shape, np.float32))


def grouped(b, x, groups, dilation=1):
    op = Conv(strides=(1, 1), pads=(0,) * 4, dilations=(dilation, dilation), groups=groups)
    return b.create_base_op(op, [x, ones(b, 4, 4 // groups, 2, 2)])


def transposed(b, x):
    op = ConvTranspose(strides=(2, 2), pads=(0,) * 4, dilations=(1, 1), output_padding=(0, 0))
    return b.relu(b.create_base_op(op, [x, ones(b, 4, 4, 3, 3)]))


@pytest.mark.parametrize(
    ("function", "options", "expected"),
    [
        (transposed, {}, {("TRANSPOSE_CONV", 3)}),
        (lambda b, x: conv(b, x, 4, 3), {"fp16": True}, {("CONV_2D", 1), ("DEQUANTIZE", 3)}),
        (lambda b, x: grouped(b, x, 2), {}, {("CONV_2D", 6)}),
        (lambda b, x: grouped(b, x, 4), {}, {("DEPTHWISE_CONV_2D", 1)}),
        (lambda b, x: grouped(b, x, 4, dilation=2), {}, {("DEPTHWISE_CONV_2D", 2)}),
        (quantized_conv, {}, {("CONV_2D", 1), ("DEQUANTIZE", 2), ("DEQUANTIZE", 5)}),
        (lambda b, x: requantized(b, quantized_conv(b, x), 0.1), {}, {("CONV_2D", 3), ("DEQUANTIZE", 2)}),
        (lambda b, x: b.reshape(x, [24, 6]) @ ones(b, 6, 2) + ones(b, 2), {}, {("FULLY_CONNECTED", 1)}),
        (lambda b, x: x @ ones(b, 6, 2) + ones(b, 2), {}, {("FULLY_CONNECTED", 5)}),
        (lambda b, x: x @ ones(b, 6, 2), {}, {("FULLY_CONNECTED", 6)}),
        (lambda b, x: b.gather(x, b.create_const([2, 0]), 1), {}, {("GATHER", 1)}),
        (lambda b, x: b.create_cast(x * 3, "int64") * 5, {}, {("MUL", 1), ("MUL", 5)}),
    ],
)
def test_the_version_goes_by_the_operands_and_options(tmp_path, function, options, expected):
    found = versions(converted(build(function, x=IMAGE), tmp_path, **options).path)
    assert {entry for entry in found if entry[0] in dict(expected)} == expected


def with_a_dynamic_tensor(b, x, y):
    """The XNNPACK of 2.14 then leaves the whole graph to the plain kernels."""
    return y, b.nonzero(x > 0)


def doubled(b, x):
    return b.reshape(b.expand(x[:, :, :, None, :, None], [1, 4, 6, 2, 6, 2]), [1, 4, 12, 12])


@needs_oldest
@pytest.mark.parametrize(
    "function",
    [
        lambda b, x: b.create_base_op(PRelu, [conv(b, x, 8, 3), b.create_const([[[0.25]]], "float32")]),
        lambda b, x: with_a_dynamic_tensor(b, x, doubled(b, x)),
        lambda b, x: with_a_dynamic_tensor(b, x, b.reshape(x, [4, 1, 6, 1, 6]) + b.reshape(x, [1, 12, 1, 12, 1])),
        transposed,
    ],
)
def test_what_the_oldest_runtime_gets_wrong_is_avoided(tmp_path, function):
    graph = build(function, x=IMAGE)
    feeds = random_feeds(graph)
    assert_same(TfLite(converted(graph, tmp_path).path).run(feeds), canon.run(graph, feeds), 1e-4, 1e-4)


@needs_oldest
@pytest.mark.parametrize("fp16", [False, True])
def test_the_example_on_the_oldest_runtime(tmp_path, fp16):
    image = np.load(DIGITS / "seven.npy")
    report = canon.convert(DIGITS / "model", tmp_path / "m.tflite", input_shapes={"image": image.shape}, fp16=fp16)
    assert_same(TfLite(report.output).run({"image": image}), [np.load(DIGITS / "seven_expected.npy")], 1e-3, 1e-3)


@needs_oldest
@pytest.mark.parametrize("block", ["squeeze_excite", "branches", "grouped_and_transposed", "products"])
def test_int8_on_the_oldest_runtime(tmp_path, block):
    graph = graph_of(BLOCKS[block], "float32[1, 4, 12, 12]")
    report = canon.convert(graph, tmp_path / "m.tflite", int8=samples_for(graph, 60))
    (feeds,) = samples_for(graph, 1, first=100)
    assert relative_error(TfLite(report.output).run(feeds), canon.run(graph, feeds)) < 0.06


@needs_oldest
def test_detectors_and_loops_on_the_oldest_runtime(single_ops):
    patterns = ("multiclass_nms*", "nearest_interp*", "prelu*", "while*", "rnn.*")
    cases = [case for pattern in patterns for case in sorted(single_ops.glob(f"*/{pattern}"))[:2]]
    with Judge("litert", runtime=TfLite) as judge:
        assert [judge(case) for case in cases] == [("pass", "")] * 10
