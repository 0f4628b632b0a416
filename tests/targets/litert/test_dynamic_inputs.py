"""One file for inputs of any size."""

import numpy as np
import pytest

import canon
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.pool import AveragePool, MaxPool
from canon.primitives.resize import Resize
from canon.runtimes.litert import LiteRt
from tests.int8.models import relative_error
from tests.support.cases import DIGITS
from tests.support.graphs import assert_same, build, conv
from tests.support.programs import Pir
from tests.targets.litert.converting import converted
from tests.targets.litert.oldest import TfLite

litert = pytest.importorskip("ai_edge_litert.interpreter")
IMAGE = "float32[n, 4, h, w]"
SHAPES = [(1, 4, 8, 12), (2, 4, 13, 7), (3, 4, 4, 21), (1, 4, 8, 12)]


def weight(b, *shape):
    return b.create_const(np.random.default_rng(b.graph.next_id).standard_normal(shape), "float32")


def feeds_of(*shapes):
    rng = np.random.default_rng(0)
    return [{"x": rng.standard_normal(shape, np.float32)} for shape in shapes]


def strided(b, x, pads=1, same=False):
    op = Conv(strides=(2, 2), pads=(pads,) * 4, dilations=(1, 1), same=same)
    return b.create_base_op(op, [x, weight(b, 4, 4, 3, 3)])


def pool(b, x, kind, kernel, stride, pads=0, **others):
    return b.create_base_op(kind, [x], kernel=(kernel,) * 2, strides=(stride,) * 2, pads=(pads,) * 4, **others)


def resized(b, x, mode, coordinates, scale):
    return b.create_base_op(Resize, [x], mode=mode, coordinates=coordinates, scales=(scale, scale))


def spread(b, x, outputs):
    op = ConvTranspose(strides=(2, 2), pads=(0,) * 4, dilations=(1, 1), output_padding=(0, 0))
    return b.relu(b.create_base_op(op, [x, weight(b, 4, outputs, 2, 2), weight(b, outputs)]))


def pyramid(b, x):
    return x + b.create_base_op(
        Resize, [strided(b, x), b.size_tensor(x.shape[2:])], mode="nearest", coordinates="asymmetric"
    )


def attention(b, x):
    batch, _, height, width = x.shape
    tokens = b.swap_axes(b.reshape(x, [batch, 2, 2, height * width]), 2, 3)
    mixed = b.create_softmax(tokens @ b.swap_axes(tokens, 2, 3), 3) @ tokens
    return b.reshape(b.swap_axes(mixed, 2, 3), x.shape)


def with_positions(b, x):
    table = weight(b, 256)
    return x + table[: x.shape[3]] + b.gather(table, b.arange(x.shape[2]))[:, None]


# Each must become the operator beside it, and leave no tensor to be allocated during the run.
MODELS = {
    "strided": (strided, "CONV_2D"),
    "padded by its size": (lambda b, x: strided(b, x, pads=0, same=True), "CONV_2D"),
    "max pooling": (lambda b, x: pool(b, x, MaxPool, 2, 2), "MAX_POOL_2D"),
    "padded max pooling": (lambda b, x: pool(b, x, MaxPool, 3, 2, 1), "MAX_POOL_2D"),
    "means without the padding": (lambda b, x: pool(b, x, AveragePool, 3, 2, 1), "AVERAGE_POOL_2D"),
    "means with the padding": (lambda b, x: pool(b, x, AveragePool, 3, 1, 1, include_pads=True), "AVERAGE_POOL_2D"),
    "nearest": (lambda b, x: resized(b, x, "nearest", "asymmetric", 3.0), "RESIZE_NEAREST_NEIGHBOR"),
    "bilinear": (lambda b, x: resized(b, x, "linear", "half_pixel_or_edge", 2.0), "RESIZE_BILINEAR"),
    "pyramid": (pyramid, "RESIZE_NEAREST_NEIGHBOR"),
    "upsampling": (lambda b, x: spread(b, x, 3), "DEPTH_TO_SPACE"),
    "attention": (attention, "SOFTMAX"),
    "positions": (with_positions, "RANGE"),
    "a slice": (lambda b, x: x[:, 1:3, 1:, :-2], "STRIDED_SLICE"),
    "a slice past the end": (lambda b, x: x[:, :, :9, -10:], "STRIDED_SLICE"),
    "a slice of the channels": (lambda b, x: x[:, -3:9], "STRIDED_SLICE"),
    "a broadcast": (lambda b, x: b.expand(b.reduce("max", x, [2], keepdims=True), x.shape), "BROADCAST_TO"),
}


@pytest.mark.parametrize("name", MODELS)
def test_one_interpreter_takes_every_size_and_keeps_xnnpack(tmp_path, name):
    model, operator = MODELS[name]
    done = converted(build(lambda b, x: model(b, conv(b, x, 4, 1)), x=IMAGE), tmp_path)
    assert operator in done.operators
    assert done.fit.program.main.sized_late() == []
    done.assert_unchanged(*feeds_of(*SHAPES), rtol=1e-4, atol=1e-4)
    if TfLite.is_installed():
        oldest = TfLite(done.path)
        for feeds in feeds_of(*SHAPES):
            assert_same(oldest.run(feeds), canon.run(done.original, feeds), 1e-4, 1e-4)
            assert oldest.xnnpack_parts


def test_the_summary_says_when_the_oldest_runtime_loses_xnnpack(tmp_path):
    done = converted(build(lambda b, x: b.pad(conv(b, x, 4, 1), {3: (0, -x.shape[3] % 8)}), x=IMAGE), tmp_path)
    assert "will not use XNNPACK, since the run decides the sizes of 1 PAD" in done.fit.summary[-1]
    done.assert_unchanged(*feeds_of(*SHAPES), atol=1e-4)
    if TfLite.is_installed():
        oldest = TfLite(done.path)
        oldest.run(*feeds_of(SHAPES[0]))
        assert not oldest.xnnpack_parts


@pytest.mark.parametrize("runtime", [LiteRt, TfLite])
@pytest.mark.parametrize(
    "model",
    [
        lambda b, x: pool(b, x, MaxPool, 3, 3),
        lambda b, x: pool(b, x, AveragePool, 3, 3),
        lambda b, x: pool(b, x, AveragePool, 3, 3, include_pads=True),
        lambda b, x: pool(b, x, AveragePool, 5, 4, 1),
    ],
)
def test_an_image_may_be_smaller_than_a_pooling_window(tmp_path, model, runtime):
    if not runtime.is_installed():
        pytest.skip(runtime.how_to_install())
    done = converted(build(model, x=IMAGE), tmp_path)
    loaded = runtime(done.path)
    for feeds in feeds_of((1, 4, 1, 7), (2, 4, 6, 2), (1, 4, 2, 1), (1, 4, 9, 9)):
        assert_same(loaded.run(feeds), canon.run(done.original, feeds), 1e-5, 1e-5)


@pytest.mark.parametrize("runtime", [LiteRt, TfLite])
@pytest.mark.parametrize(
    ("model", "fitting", "other"),
    [
        (lambda b, x: b.reduce("sum", strided(b, x, pads=0), [2]), (1, 4, 3, 5), (1, 4, 2, 5)),
        (lambda b, x: b.reduce("sum", pool(b, x, MaxPool, 3, 1), [2]), (1, 4, 3, 5), (1, 4, 2, 5)),
        (lambda b, x: b.reduce("sum", pool(b, x, AveragePool, 4, 2), [2]), (1, 4, 3, 5), (1, 4, 5, 2)),
        (lambda b, x: x + spread(b, strided(b, x), 4), (1, 4, 6, 8), (1, 4, 7, 8)),
        (lambda b, x: b.concat([x, spread(b, strided(b, x), 4)], 1), (1, 4, 6, 8), (1, 4, 7, 8)),
        (lambda b, x: x @ weight(b, 8, 3), (1, 4, 6, 8), (1, 4, 6, 4)),
    ],
)
def test_a_size_that_the_model_rejects_fails_the_run(tmp_path, model, fitting, other, runtime):
    if not runtime.is_installed():
        pytest.skip(runtime.how_to_install())
    done = converted(build(model, x=IMAGE), tmp_path)
    loaded, (good, bad) = runtime(done.path), feeds_of(fitting, other)
    assert_same(loaded.run(good), canon.run(done.original, good), 1e-4, 1e-4)
    with pytest.raises((RuntimeError, canon.CanonError)):
        loaded.run(bad)
    assert_same(loaded.run(good), canon.run(done.original, good), 1e-4, 1e-4)


@pytest.mark.skipif(not TfLite.is_installed(), reason=TfLite.how_to_install())
def test_the_oldest_runtime_can_resize_a_float16_input(tmp_path):
    done = converted(build(lambda b, x: b.reshape(-x, [x.shape[1], x.shape[0]]), x="float16[m, n]"), tmp_path)
    oldest = TfLite(done.path)
    for feeds in ({"x": np.arange(m * n, dtype=np.float16).reshape(m, n)} for m, n in [(2, 3), (4, 1), (3, 5)]):
        assert_same(oldest.run(feeds), canon.run(done.original, feeds))


def test_the_channels_may_be_saved_as_dynamic(tmp_path):
    done = converted(build(strided, x="float32[n, c, h, w]"), tmp_path)
    assert done.operators["CONV_2D"] == 1
    done.assert_unchanged(*feeds_of(*SHAPES), atol=1e-4)


@pytest.mark.parametrize("options", [{"fp16": True}, {"int8": feeds_of(*SHAPES * 5), "int8_agreement": 0}])
def test_lower_precisions_stay_dynamic(tmp_path, options):
    graph = build(lambda b, x: spread(b, pool(b, pyramid(b, conv(b, x, 4, 3)), MaxPool, 2, 2), 3), x=IMAGE)
    report = canon.convert(graph, tmp_path / "m.tflite", **options)
    assert report.target_report["int8_layers"] == (3 if "int8" in options else 0)
    for runtime in [kind(report.output) for kind in (LiteRt, TfLite) if kind.is_installed()]:
        assert max(relative_error(runtime.run(feeds), canon.run(graph, feeds)) for feeds in feeds_of(*SHAPES)) < 0.05


@pytest.mark.parametrize(
    ("model", "spec", "usual"),
    [
        (lambda b, x: x + spread(b, strided(b, x), 4), IMAGE, [1, 4, 224, 224]),
        (lambda b, x: x + weight(b, 7), "float32[1, n]", [1, 1]),
        (lambda b, x: b.reshape(x, [3, 5]), "float32[n]", [15]),
    ],
)
def test_a_file_runs_before_it_is_resized(tmp_path, model, spec, usual):
    """Android's interpreter allocates its tensors as it is made."""
    interpreter = litert.Interpreter(str(converted(build(model, x=spec), tmp_path).path))
    interpreter.allocate_tensors()
    interpreter.invoke()
    (port,) = interpreter.get_input_details()
    assert port["shape"].tolist() == usual and -1 in port["shape_signature"]


def test_the_signature_resizes_by_itself(tmp_path):
    run = litert.Interpreter(str(canon.convert(DIGITS / "model", tmp_path / "m.tflite").output)).get_signature_runner()
    seven, expected = np.load(DIGITS / "seven.npy"), np.load(DIGITS / "seven_expected.npy")
    for batch in (3, 1):
        assert_same(list(run(image=seven.repeat(batch, 0)).values()), [expected.repeat(batch, 0)], 1e-4, 1e-4)


def test_what_cannot_be_dynamic_is_refused_with_sizes_that_work(tmp_path):
    model = Pir()
    x = model.input("x", [-1, 4], "int8")
    model.output(model.op("max", x, model.ints(1), keepdim=False), "y").save(tmp_path / "model")
    with pytest.raises(canon.CanonError, match="try: --input-shape x=1,4"):
        canon.convert(tmp_path / "model", tmp_path / "m.tflite")
    canon.convert(tmp_path / "model", tmp_path / "m.tflite", input_shapes={"x": (1, 4)})
