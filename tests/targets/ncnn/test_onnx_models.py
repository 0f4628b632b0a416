"""What exporters to ONNX write, on each build of ncnn."""

import numpy as np
import pytest

import canon
from canon.formats.ncnn.reading import read_ports
from tests.support.graphs import assert_same
from tests.support.onnx_models import original, parse
from tests.targets.ncnn.converting import converted, layers, nets
from tests.targets.test_cells import CELLS, MASKINGS, feeds_for, spelt


def assert_runs(model, folder, *runs, tolerance=1e-5, **options):
    """One file gives onnxruntime's answer for each of these feeds. Give its layers."""
    path = converted(model.SerializeToString(), folder, **options)
    for net in nets(path):
        for feeds in runs:
            assert_same(net.run(feeds), original(model, feeds), tolerance, tolerance)
    return layers(path)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


@pytest.mark.parametrize(("cell", "kind"), [("lstm", "LSTM"), ("gru", "GRU")])
def test_a_masked_loop_is_one_layer_at_any_length(tmp_path, cell, kind):
    runs = feeds_for([0, 1, 0, 0, 1, 1, 0]), feeds_for([1]), feeds_for([0, 0])
    assert assert_runs(spelt(CELLS[cell], MASKINGS["products"]), tmp_path, *runs)[kind] == 1


def resizing(sizes, coordinates, rounding):
    text = f"""(float[1, 1, h, w] x, float[1, 1, m, n] like) => (float[1, 1, ?, ?] y) {{
        own = Shape(x) {sizes}
        y = Resize<coordinate_transformation_mode = "{coordinates}", nearest_mode = "{rounding}">(x, , , sizes) }}"""
    return parse(text, times=np.array([1, 1, 2, 3]))


@pytest.mark.parametrize("how", [("asymmetric", "floor"), ("half_pixel", "round_prefer_floor")])
def test_nearest_resizing_by_a_whole_ratio_is_interp(tmp_path, how):
    runs = [{"x": ramp(1, 1, h, w), "like": ramp(1, 1, 1, 1)} for h, w in [(1, 1), (7, 41), (3, 47), (2, 1001)]]
    found = assert_runs(resizing("sizes = Mul(own, times)", *how), tmp_path, *runs, tolerance=0)
    assert (found["Interp"], found["GridSample"]) == (1, 0)


@pytest.mark.parametrize(
    "how", [("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"), ("align_corners", "round_prefer_ceil")]
)
def test_nearest_resizing_to_any_size_takes_the_same_pixels(tmp_path, how):
    sizes = [(1, 5, 3, 1), (41, 82, 82, 41), (14, 26, 46, 22), (6, 21, 74, 69), (30, 28, 4, 46)]
    runs = [{"x": ramp(1, 1, h, w), "like": ramp(1, 1, m, n)} for h, w, m, n in sizes]
    assert_runs(resizing("sizes = Shape(like)", *how), tmp_path, *runs, tolerance=0)


def test_codes_next_to_a_tie_are_rounded_as_a_true_division_would(tmp_path):
    model = parse("(float[1, n] x) => (uint8[1, n] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear(x) }")
    ties = [(np.arange(511, dtype="float32") / 2 - 100) * np.float32(step) for step in (0.1, 1 / 51, 41)]
    runs = [{"x": x[None]} for x in (np.array([0, 2, -3, -2.5, 1.34, 0.5], "float32"), *ties)]
    assert_runs(model, tmp_path, *runs, tolerance=0)


def test_a_rounded_quotient_keeps_its_extremes(tmp_path):
    model = parse("(float[1, n] x, float[1, n] y) => (float[1, n] z) { q = Div(x, y) z = Floor(q) }")
    x, y = np.array([[41, 1e30, 3e38, 1e-20, 0, 5, np.inf], [41, 7, 1e20, 3e-21, 3, 0, 3]], "float32")[:, None]
    assert_runs(model, tmp_path, {"x": x, "y": y}, tolerance=1e-6)


def test_a_row_that_is_all_masked_gives_zeros(tmp_path):
    text = """(float[1, 2, 3] x, bool[1, 2, 3] mask) => (float[1, 2, 3] y) {
        bias = Where(mask, zero, never) scores = Add(x, bias) shares = Softmax(scores)
        most = ReduceMax<axes = [2]>(bias) is_empty = Equal(most, never) y = Where(is_empty, zero, shares) }"""
    model = parse(text, zero=np.array(0, "float32"), never=np.array(-np.inf, "float32"))
    assert_runs(model, tmp_path, {"x": ramp(1, 2, 3), "mask": np.array([[[1, 0, 1], [0, 0, 0]]], bool)})


def test_a_choice_in_float16_drops_nan(tmp_path):
    text = """(float[1, 2] x) => (float16[1, 2] y) {
        h = Cast<to = 10>(x) same = Div(x, x) ratio = Cast<to = 10>(same) some = Cast<to = 9>(x)
        y = Where(some, ratio, h) }"""
    assert_runs(parse(text), tmp_path, {"x": ramp(1, 2)})


def test_an_rms_norm_of_packed_rows_keeps_its_digits(tmp_path):
    """ncnn's own RMSNorm would not: older releases only estimate the root."""
    text = "(float[1, n, 32] x) => (float[1, n, 32] y) { y = RMSNormalization(x, scale) }"
    runs = [{"x": np.sin(ramp(1, rows, 32))} for rows in (1, 4, 8, 16)]
    assert_runs(parse(text, opset=23, scale=ramp(32) / 8), tmp_path, *runs)


@pytest.mark.parametrize("starts", [(0, 0), (1, 0), (1, 2)])
def test_every_other_pixel_is_one_pooling(tmp_path, starts):
    text = "(float[1, 8, h, w] x) => (float[1, 8, ?, ?] y) { y = Slice(x, starts, stops, axes, steps) }"
    bounds = {"starts": starts, "stops": (2**62, 2**62), "axes": (2, 3), "steps": (2, 3)}
    model = parse(text, **{name: np.array(pair) for name, pair in bounds.items()})
    runs = [{"x": ramp(1, 8, h, w) - 99} for h, w in [(2, 3), (7, 9), (8, 11)]]
    assert assert_runs(model, tmp_path, *runs, tolerance=0)["Pooling"] == 1


@pytest.mark.parametrize(("side", "mask"), [(4, "31=87"), (14, "31=23")])
def test_many_channels_of_few_pixels_go_without_winograd(tmp_path, side, mask):
    text = f"(float[1, 256, {side}, {side}] x) => (float[1, 256, ?, ?] y) {{ y = Conv<pads = [1, 1, 1, 1]>(x, w) }}"
    model = parse(text, w=np.sin(ramp(256, 256, 3, 3)) / 100)
    assert_runs(model, tmp_path, {"x": np.cos(ramp(1, 256, side, side))}, tolerance=1e-3)
    lines = (tmp_path / "model.param").read_text(encoding="utf-8").splitlines()
    assert [line.split()[-1] for line in lines if line.startswith("Convolution")] == [mask]


def test_attention_has_a_batch_though_its_mask_counts_the_samples(tmp_path):
    text = """(float[n, t, 4] x) => (float[n, 1, t, t] y) {
        shape = Shape(x) count = Gather(shape, zero) samples = Range(zero, count, one) same = Gather(x, samples)
        heads = Unsqueeze(same, axes) keys = Transpose<perm = [0, 1, 3, 2]>(heads) y = MatMul(heads, keys) }"""
    model = parse(text, zero=np.array(0), one=np.array(1), axes=np.array([1]))
    assert_runs(model, tmp_path, {"x": ramp(1, 3, 4)})
    assert read_ports(tmp_path / "model.param").inputs["x"].batch_axis == 0


def test_a_refusal_names_only_the_op_whose_size_depends_on_data(tmp_path):
    text = "(float[1, 4] x) => (float[2, ?] y) { places = NonZero(x) some = Cast<to = 1>(places) y = Tanh(some) }"
    with pytest.raises(canon.CanonError, match="NonZero") as refusal:
        converted(parse(text).SerializeToString(), tmp_path)
    assert "Tanh" not in str(refusal.value)
