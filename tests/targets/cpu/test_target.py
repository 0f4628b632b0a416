import numpy as np
import pytest

import canon
from canon.errors import CompileError, OptionError
from canon.primitives.quantize import Dequantize, Quantize
from canon.targets import cpu
from tests.support.graphs import assert_same, build, kinds, onnx_runner, random_feeds
from tests.targets.fitting import fitted
from tests.targets.onnx_rules import check_cpu


def dequantized(b, codes, scale, zero_point=0, axis=None):
    codes = codes if isinstance(codes, canon.Value) else b.create_const(codes)
    zeros = b.create_const(np.full(np.shape(scale), zero_point), codes.dtype)
    return b.create_base_op(Dequantize, [codes, b.create_const(scale, "float32"), zeros], axis=axis)


def quantized(b, x, scale, zero_point, dtype):
    return b.create_base_op(Quantize, [x, b.create_const(scale, "float32"), b.create_const(zero_point, dtype)])


def random_codes(rng, dtype, shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def products(graph):
    return [kind for kind in kinds(graph) if "MatMul" in kind]


TAILS = (
    lambda b, y: y,
    lambda b, y: b.relu(y),
    lambda b, y: b.clip(y, 0, 6),
    lambda b, y: b.clip(b.swap_axes(b.relu(y), 0, -1) * 0.5, -1, 2.5),
    lambda b, y: b.flatten(b.clip(y, -3, 4)),
)


@pytest.mark.parametrize("seed", range(20))
def test_a_fused_matmul_is_within_one_step_of_the_unfused_one(seed, tmp_path):
    rng = np.random.default_rng(seed)
    x_dtype, w_dtype, out_dtype = (str(dtype) for dtype in rng.choice(["int8", "uint8"], 3))
    x_shape, w_shape = [((5, 40), (40, 7)), ((2, 3, 40), (40, 7)), ((2, 1, 3, 40), (2, 4, 40, 7)), ((40,), (3, 40, 7))][
        seed % 4
    ]
    transposed, per_column = rng.random(2) < 0.5
    weight = random_codes(rng, w_dtype, w_shape)
    zeros = [
        int(random_codes(rng, dtype, ())) // 8 + 112 * (dtype == "uint8") for dtype in (x_dtype, w_dtype, out_dtype)
    ]

    def function(b, x):
        scale = rng.uniform(0.002, 0.01, 7) if per_column else 0.005
        axis = weight.ndim - 1 - int(transposed) if per_column else None
        w = dequantized(b, weight.swapaxes(-1, -2) if transposed else weight, scale, zeros[1], axis)
        y = dequantized(b, x, 0.02, zeros[0]) @ (b.swap_axes(w, -1, -2) if transposed else w)
        return quantized(b, TAILS[seed % 5](b, y), 0.06, zeros[2], out_dtype)

    graph = build(function, x=f"{x_dtype}{list(x_shape)}")
    done, feeds = (
        fitted(graph, tmp_path, "cpu", opset=(11, 13, 21)[seed % 3]),
        {"x": random_codes(rng, x_dtype, x_shape)},
    )
    assert products(done.graph) == ["QuantizedMatMul"]
    assert len(check_cpu(done.path).of_type("QLinearMatMul")) == 1
    (want,) = canon.run(graph, feeds)
    assert len(np.unique(want)) > 3
    for (got,) in (canon.run(done.graph, feeds), onnx_runner(done.path)(feeds)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert np.abs(got.astype(int) - want).max() <= 1
        assert np.mean(got != want) < 0.1


def test_the_interpreter_uses_the_operator(tmp_path, monkeypatch):
    def function(b, x, y):
        return quantized(b, dequantized(b, x, 0.5) @ dequantized(b, y, 0.5), 1.0, 0, "int8")

    done = fitted(build(function, x="int8[5, 1]", y="int8[1, 1]"), tmp_path, "cpu")
    run, calls = cpu.MatMul.run, []
    monkeypatch.setattr(cpu.MatMul, "run", lambda *arguments: calls.append(1) or run(*arguments))
    (got,) = canon.run(done.graph, {"x": np.int8([[-6], [-2], [1], [2], [5]]), "y": np.int8([[1]])})
    assert (got.ravel().tolist(), calls) == ([-2, -1, 1, 1, 2], [1])


@pytest.mark.parametrize("ending", ["bias", "float result", "read twice"])
def test_without_an_output_stage_the_sums_are_still_integers(ending, tmp_path):
    rng = np.random.default_rng(0)

    def function(b, x):
        x = dequantized(b, quantized(b, x, 0.02, 5, "int8"), 0.02, 5)
        y = x @ dequantized(b, random_codes(rng, "int8", (40, 7)), rng.uniform(0.002, 0.01, 7), axis=1)
        codes = quantized(b, y + 0.3 if ending == "bias" else y, 0.06, 0, "int8")
        return {"bias": [codes], "float result": [y], "read twice": [y, codes]}[ending]

    done = fitted(build(function, x="float32[n, m, 40]"), tmp_path, "cpu")
    assert products(done.graph) == ["IntegerMatMul"]
    assert len(check_cpu(done.path).of_type("MatMulInteger")) == 1
    done.assert_unchanged()


@pytest.mark.parametrize("why", ["scales along K", "a zero scale", "float activations", "int32 overflow"])
def test_what_integers_cannot_do_stays_float(why, tmp_path):
    rng, depth = np.random.default_rng(0), 140_000 if why == "int32 overflow" else 32
    scale, axis = {"scales along K": (rng.random(32), 0), "a zero scale": ([0.1, 0], 1)}.get(why, (0.1, None))

    def function(b, x):
        x = x if why == "float activations" else dequantized(b, quantized(b, x, 0.02, 0, "int8"), 0.02)
        return x @ dequantized(b, random_codes(rng, "int8", (depth, 2)), scale, axis=axis)

    done = fitted(build(function, x=f"float32[3, {depth}]"), tmp_path, "cpu")
    assert [entry["kernel"] for entry in done.fit.report["matmuls"]] == ["float"]
    done.assert_unchanged()


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [
        ("float32[2, 1, 3, 4]", "float32[5, 4, 6]"),
        ("float16[4]", "float16[2, 4, 3]"),
        ("float32[n, m, 4]", "float32[4]"),
    ],
)
def test_floats_run_on_the_operator_with_their_activation(lhs, rhs, tmp_path):
    done = fitted(build(lambda b, x, y: b.clip(b.relu(x @ y), -1, 1.5), x=lhs, y=rhs), tmp_path, "cpu")
    assert not {"Clip", "Relu", "MatMul", "Expand"} & set(kinds(done.graph))
    check_cpu(done.path)
    done.assert_unchanged()


def test_gemm_and_constant_weights_are_bridged(tmp_path):
    weight = np.random.default_rng(0).standard_normal((5, 4), np.float32)
    graph = build(
        lambda b, x, c: b.create_gemm(x, b.create_const(weight), c, transpose_y=True), x="float32[3, 4]", c="float32[5]"
    )
    done = fitted(graph, tmp_path, "cpu")
    check_cpu(done.path)
    done.assert_unchanged()


def test_batches_that_may_broadcast_at_run_time(tmp_path):
    graph = build(lambda b, x, y: x @ y, x="float32[n, 2, 4]", y="float32[m, 4, 3]")
    done = fitted(graph, tmp_path, "cpu")
    for n, m in [(1, 3), (3, 1), (3, 3)]:
        done.assert_unchanged(random_feeds(graph, n=n, m=m))


def test_fast_math_rounds_the_operands(tmp_path):
    done = fitted(build(lambda b, x: x @ x, x="float32[1, 1]"), tmp_path, "cpu", fast_math=True)
    assert_same(canon.run(done.graph, {"x": np.float32([[1.003]])}), [np.float32([[1]])], 0, 0)
    with pytest.raises(OptionError, match="no key 'fastmath'"):
        fitted(done.original, tmp_path, "cpu", fastmath=True)


@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_a_dtype_that_the_operator_lacks_is_refused(dtype, tmp_path):
    with pytest.raises(CompileError, match=f"but no {dtype}"):
        fitted(build(lambda b, x: x @ x, x=f"{dtype}[2, 2]"), tmp_path, "cpu")
