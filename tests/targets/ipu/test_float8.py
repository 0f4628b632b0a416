import itertools

import numpy as np
import pytest

import canon
from canon.errors import CompileError, InvalidOp, RunError
from canon.targets.ipu import Pow2ScaledMatMul
from canon.targets.ipu.float8 import choose_log2_scale, float8_dtype, to_float8
from tests.support.graphs import assert_same, build, onnx_runner, random_feeds, run_onnx
from tests.targets.fitting import fitted, layer
from tests.targets.onnx_rules import Written, attributes

# Mantissa bits, exponent bias and largest value, from PopART's documentation.
GRAPHCORE = {"1-4-3": (3, 8, 240), "1-5-2": (2, 16, 57344)}


def decode(code, mantissa_bits, bias):
    if code == 0x80:
        return np.nan
    exponent, mantissa = divmod(code & 0x7F, 1 << mantissa_bits)
    magnitude = (bool(exponent) + mantissa / 2**mantissa_bits) * 2.0 ** (max(exponent, 1) - bias)
    return -magnitude if code & 0x80 else magnitude


@pytest.mark.parametrize("format_", GRAPHCORE)
def test_all_256_codes_are_graphcores(format_):
    mantissa_bits, bias, largest = GRAPHCORE[format_]
    values = np.arange(256, dtype=np.uint8).view(float8_dtype(format_)).astype(np.float64)
    np.testing.assert_array_equal(values, [decode(code, mantissa_bits, bias) for code in range(256)])
    assert np.nanmax(values) == largest
    extremes = to_float8(np.array([np.inf, -1e9, -0.0], np.float32), format_)
    assert extremes.astype(float).tolist() == [largest, -largest, 0]
    assert extremes.view(np.uint8)[2] == 0


def scaled_product(formats=("1-4-3", "1-5-2"), scale=None, **attributes):
    def function(b, x, y, k):
        operands = (b.create_cast(value, float8_dtype(format_)) for value, format_ in zip((x, y), formats, strict=True))
        return b.create_base_op(
            Pow2ScaledMatMul, [*operands, k if scale is None else b.scalar(scale, k.dtype)], **attributes
        )

    return build(function, x="float32[2, 3, 4]", y="float32[4, 5]", k="int32[]")


@pytest.mark.parametrize("formats", list(itertools.product(GRAPHCORE, repeat=2)))
@pytest.mark.parametrize("scale", [None, -3])
def test_formats_mix_freely(formats, scale):
    graph = scaled_product(formats, scale)
    feeds = random_feeds(graph) | {"k": np.array(-3, np.int32)}
    x, y = (to_float8(feeds[name], format_).astype(np.float64) for name, format_ in zip("xy", formats, strict=True))
    want = [(x @ y / 8).astype(np.float16)]
    assert_same(canon.run(graph, feeds), want, 0, 0)
    assert_same(run_onnx(graph, feeds), want, 0, 0)


@pytest.mark.parametrize("scale", [-33, 32, -(2**31), 2**31 - 1])
def test_a_scale_out_of_range_is_an_error(scale):
    with pytest.raises(InvalidOp, match=r"outside \[-32, 32\)"):
        scaled_product(scale=scale)
    graph = scaled_product()
    feeds = random_feeds(graph) | {"k": np.array(scale, np.int32)}
    with pytest.raises(RunError, match=r"outside \[-32, 32\)"):
        canon.run(graph, feeds)
    with pytest.raises(Exception, match="out of data bounds"):
        run_onnx(graph, feeds)


@pytest.mark.parametrize(("scale", "check"), [(-32, True), (31, True), (-33, False), (32, False)])
def test_the_ends_of_the_range_and_the_check_switched_off(scale, check):
    operand = 2.0 ** (-12 if scale > 0 else 12)
    feeds = {
        "x": np.full((2, 3, 4), operand, np.float32),
        "y": np.full((4, 5), operand, np.float32),
        "k": np.array(scale, np.int32),
    }
    want = [np.full((2, 3, 5), 4 * operand**2 * 2.0**scale, np.float16)]
    for constant in (None, scale):
        graph = scaled_product(("1-5-2", "1-5-2"), constant, check_scale=check)
        assert_same(canon.run(graph, feeds), want, 0, 0)
        assert_same(run_onnx(graph, feeds), want, 0, 0)


def test_other_dtypes_and_older_opsets_are_refused(tmp_path):
    with pytest.raises(InvalidOp, match="operands must be"):
        build(lambda b, x, k: b.create_base_op(Pow2ScaledMatMul, [x, x, k]), x="float16[2, 2]", k="int32[]")
    with pytest.raises(CompileError, match="--opset 19"):
        canon.export(scaled_product(), tmp_path / "m.onnx", opset=17)


@pytest.mark.parametrize(("peak", "log2_scale"), [(240, 0), (241, 1), (0.9, -8), (0, 0), (1e-30, -32), (1e30, 31)])
def test_a_weight_gets_the_least_scale_that_holds_it(peak, log2_scale):
    assert choose_log2_scale(np.array([0, -peak], np.float32), "1-4-3") == log2_scale


def test_the_option_converts_chosen_matmuls_and_reports_their_error(tmp_path):
    weight = np.random.default_rng(0).standard_normal((64, 64), np.float32) * 1e-3

    def two_products(b, x):
        with layer(b, "rough"):
            rough = x @ weight
        with layer(b, "exact", 1):
            return rough, x @ weight

    graph = build(two_products, x="float32[4, 16, 64]")
    done = fitted(graph, tmp_path, "ipu", ops={"rough/*": {"fp8": ["1-5-2", "1-4-3"]}})
    file, feeds = Written(done.path), random_feeds(graph)
    assert file.opsets == {"": 19}
    assert [attributes(node).get("__partials_type") for node in file.of_type("MatMul")] == [b"half", None]
    rough, exact = canon.run(done.graph, feeds)
    assert_same(onnx_runner(done.path)(feeds), [rough, exact], rtol=1e-3)
    assert_same([exact], [feeds["x"] @ weight])
    first, second = done.fit.report["matmuls"]
    assert "fp8" not in second
    assert first["dtypes"] == {"lhs": "float8_e5m2fnuz", "rhs": "float8_e4m3fnuz", "result": "float16"}
    assert 0.02 < first["fp8"]["weight_error"] < 0.03
    assert first["fp8"]["product_error"] == pytest.approx(
        np.linalg.norm(rough - exact) / np.linalg.norm(exact), rel=0.1
    )
    assert "for checking" in done.fit.summary[-1]
