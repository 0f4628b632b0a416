"""Complex tensors and Fourier transforms, against numpy. The saved cases hold them against Paddle."""

import numpy as np
import onnx
import pytest

import canon
from canon.frontend.builder import FrontendBuilder
from canon.frontend.complex.splitting import split_complex
from canon.handlers.paddle.complex_numbers import as_complex, as_real, complex_
from canon.handlers.paddle.special import bessel
from canon.handlers.paddle.spectral import fft, fft_of_real, fft_to_real, frame, overlap_add
from canon.handlers.paddle.tensor_array import array_to_tensor
from canon.handlers.paddle.unary import angle
from canon.handlers.shared.tensor_arrays import Listed
from canon.primitives.transcendental import Transcendental
from tests.support.graphs import assert_computes, assert_same, build, kinds, run_onnx

RNG = np.random.default_rng(0)


def split(function, **inputs):
    graph = build(function, **inputs)
    assert split_complex(graph) is None
    assert not any(value.dtype.kind == "c" for node in graph.walk() for value in node.outputs)
    return graph


def on_complex(function, shape, dtype="float64"):
    """The graph of `function(b, z)`, whose input and output hold the parts on a last axis."""
    return split(lambda b, x: as_real(b, function(b, as_complex(b, x))), x=f"{dtype}[{shape}, 2]")


def pairs(z):
    return np.stack([z.real, z.imag], -1)


def random_complex(*shape):
    return RNG.standard_normal(shape) + 1j * RNG.standard_normal(shape)


def model(op, x, **attributes):
    f = FrontendBuilder()
    f.output("y", f.op(op, f.input("x", x.dtype, x.shape), **attributes))
    return f.graph


@pytest.mark.parametrize("name", ["tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "log1p"])
def test_functions_keep_their_principal_branches(name):
    on_cuts = [complex(x, y) for big in (-2, 2) for zero in (0.0, -0.0) for x, y in [(big, zero), (zero, big)]]
    z = np.array([*on_cuts, 0, *random_complex(8) * 3])
    graph = on_complex(lambda b, z: b.create_base_op(Transcendental, [z], name=name), "n")
    assert_same(canon.run(graph, {"x": pairs(z)}), [pairs(Transcendental(name=name).evaluate(z))])


def test_tanh_and_sigmoid_do_not_overflow():
    x = {"x": np.array([[900.0, 1.0], [-900.0, 1.0]])}
    assert_computes(on_complex(lambda b, z: b.tanh(z), 2), x, [np.array([[1.0, 0], [-1, 0]])])
    assert_computes(on_complex(lambda b, z: b.sigmoid(z), 2), x, [np.array([[1.0, 0], [0, 0]])])


@pytest.mark.parametrize(("exponent", "want"), [(0, 1.0), (0.5, 0.0), (1 + 1j, 0.0)])
def test_powers_of_zero(exponent, want):
    assert_computes(on_complex(lambda b, z: z**exponent, 1), {"x": np.zeros((1, 2))}, [np.array([[want, 0]])])


def test_a_real_factor_costs_two_products():
    def scale(b, x, y, factor):
        return as_real(b, complex_(b, x, y) * b.create_cast(factor, "complex64"))

    assert kinds(split(scale, x="float32[n]", y="float32[n]", factor="float32[n]")).count("Mul") == 2


def test_loops_branches_and_tensor_arrays_carry_complex_tensors():
    def powers(b, z):
        def trip(i, w):
            (w,) = b.cond(i < 2, lambda: [w * z], lambda: [w + 1j])
            return [i < 2, i + 1, w]

        _, last = b.loop(b.less(0, z.shape[0]), [b.scalar(0, "int64"), z], trip)
        return array_to_tensor(b, Listed((z, last)).packed(b), use_stack=True)[0]

    z = random_complex(3)
    assert_computes(on_complex(powers, "n"), {"x": pairs(z)}, [pairs(np.stack([z, z**3 + 1j]))])


def test_complex_weights_are_split():
    weight, z = random_complex(64, 64), random_complex(2, 64)
    assert_computes(on_complex(lambda b, z: z @ weight, "n, 64"), {"x": pairs(z)}, [pairs(z @ weight)])


def test_complex_inputs_and_outputs_run_but_are_not_exported(tmp_path):
    z = random_complex(3)
    graph = canon.canonicalize(model("pd_op.exp", z))
    np.testing.assert_allclose(canon.run(graph, {"x": z})[0], np.exp(z))
    with pytest.raises(canon.CanonError, match=r"(?s)paddle\.as_complex.*paddle\.as_real"):
        canon.export(graph, tmp_path / "model.onnx")


@pytest.mark.parametrize("op", ["pd_op.relu", "pd_op.hardswish", "pd_op.lgamma"])
def test_an_op_with_no_complex_meaning_is_refused(op):
    with pytest.raises(canon.CanonError, match=op):
        canon.canonicalize(model(op, random_complex(3)))


@pytest.mark.parametrize("forward", [True, False])
@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_transforms_of_dynamic_length(norm, forward):
    options = {"axes": [0, 1], "normalization": norm, "forward": forward}
    z = random_complex(5, 7)
    want = (np.fft.fftn if forward else np.fft.ifftn)(z, norm=norm)
    assert_computes(on_complex(lambda b, z: fft(b, z, **options), "m, n"), {"x": pairs(z)}, [pairs(want)])

    graph = split(lambda b, x: as_real(b, fft_of_real(b, x, onesided=True, **options)), x="float64[m, n]")
    want = (np.fft.fftn if forward else np.fft.ifftn)(z.real, norm=norm)[:, :4]
    assert_computes(graph, {"x": z.real.copy()}, [pairs(want)])

    graph = split(lambda b, x: fft_to_real(b, as_complex(b, x), **options), x="float64[m, n, 2]")
    want = np.fft.hfft(np.fft.fft(z, axis=0, norm=norm), norm=norm) if forward else np.fft.irfftn(z, norm=norm)
    assert_computes(graph, {"x": pairs(z)}, [want])


def spectrum(b, x):
    return fft_of_real(b, x, axes=[-1], normalization="backward", forward=True, onesided=True)


@pytest.mark.parametrize("length", [4096, 16000, 100003])
def test_long_signals_keep_their_precision(length):
    """Their matrices would not fit in memory, either."""
    x = RNG.standard_normal(length).astype("float32")
    graph = split(lambda b, x: as_real(b, spectrum(b, x)), x="float32[n]")
    assert_same(run_onnx(graph, {"x": x}), [pairs(np.fft.rfft(x)).astype("float32")])


@pytest.mark.parametrize(
    ("length", "opset", "op"), [("n", 17, "DFT"), (1024, 21, "DFT"), (400, 17, "MatMul"), (2048, 11, "MatMul")]
)
def test_a_matrix_serves_only_short_signals_and_old_opsets(tmp_path, length, opset, op):
    graph = split(lambda b, x: as_real(b, spectrum(b, x)), x=f"float32[2, {length}]")
    canon.export(graph, tmp_path / "model.onnx", opset=opset)
    assert {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node} & {"DFT", "MatMul"} == {op}


def test_real_bins_have_an_angle_of_pi_and_never_minus_pi():
    x = np.tile(np.array([-2, 1], "float32"), (8, 15)) + RNG.uniform(-0.1, 0.1, (8, 30)).astype("float32")
    graph = split(lambda b, x: angle(b, spectrum(b, x))[:, ::15], x="float32[8, n]")
    assert_computes(canon.optimize(graph), {"x": x}, [np.full((8, 2), np.pi, "float32")])


@pytest.mark.parametrize(("length", "hop"), [(6, 4), (5, 1), (3, 3)])
def test_overlap_add_counts_the_frames_that_hold_each_sample(length, hop):
    def there_and_back(b, x):
        return overlap_add(b, frame(b, x, frame_length=length, hop_length=hop), hop_length=hop)

    starts = range(0, 17 - length + 1, hop)
    counts = np.bincount([start + i for start in starts for i in range(length)])
    x = np.arange(17)
    assert_computes(build(there_and_back, x="int64[n]"), {"x": x}, [x[: len(counts)] * counts])


def test_a_signal_shorter_than_its_frame_is_refused():
    with pytest.raises(canon.CanonError, match="3 samples"):
        build(lambda b, x: frame(b, x, frame_length=4, hop_length=1), x="float32[3]")


def test_i0_keeps_float64s_precision_on_both_sides_of_its_seam():
    x = np.array([0, 0.5, -7, 17.99, 18, -18.01, 40, 600])
    (got,) = canon.run(build(lambda b, x: bessel(b, x, order=0, scaled=False), x="float64[8]"), {"x": x})
    np.testing.assert_allclose(got, np.i0(x), rtol=1e-13)


def test_a_signal_shorter_than_its_reflection_is_rejected_as_in_paddle():
    graph = build(lambda b, x: b.pad(x, {0: (3, 3)}, mode="reflect"), x="float32[n]")
    assert canon.run(graph, {"x": np.zeros(4, "float32")})[0].shape == (10,)
    with pytest.raises(canon.CanonError, match="shorter than its axis"):
        canon.run(graph, {"x": np.zeros(3, "float32")})
