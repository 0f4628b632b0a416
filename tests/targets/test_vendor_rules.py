"""What PopART, Paddle-Lite's NPU bridges and Arm's CpuMatMul refuse or get wrong is bridged, refused or reported."""

import numpy as np
import pytest

import canon
from canon.errors import CompileError, RunError
from canon.metadata import narrowed_feeds
from canon.primitives.base import as_tuple
from canon.primitives.conv import ConvTranspose
from canon.primitives.norm import BatchNorm, InstanceNorm
from canon.primitives.quantize import Dequantize
from canon.primitives.recurrent import Recurrent
from canon.primitives.resize import Resize
from tests.support.graphs import build, kinds, random_feeds
from tests.targets.fitting import fitted, layer
from tests.targets.npu.support import ops_on, through_npu
from tests.targets.onnx_rules import check_ipu


def noise(b, *shape):
    return b.create_const(np.random.default_rng(0).uniform(0.1, 0.5, shape), "float32")


def recurrent(cell, directions, gates):
    def model(b, x, lengths):
        weights = noise(b, directions, gates, 3), noise(b, directions, gates, 2), noise(b, directions, 2 * gates)
        return as_tuple(
            b.create_base_op(
                Recurrent, [x, *weights, b.create_cast(b.abs(lengths) % 5, "int32")], cell=cell, padded=True
            )
        )

    return build(model, x="float32[4, 2, 3]", lengths="int64[2]")


def resized(b, x, size):
    return b.create_base_op(Resize, [x, b.size_tensor(size)], mode="linear", coordinates="asymmetric")


def counted_loop(b, x):
    return b.loop(b.less(0, 3), [b.create_const(0, "int64"), x], lambda i, y: [i < 2, i + 1, y * y])[1]


FOR_POPART = {
    "two-way GRU with lengths": recurrent("gru", 2, 6),
    "RNN with lengths": recurrent("tanh", 1, 2),
    "negative indices": build(lambda b, x, i: b.gather(x, i) + x[-1], x="float32[10, 2]", i="int64[8]"),
    "resize by sizes": build(lambda b, x: resized(b, x, [13, 31]), x="float32[1, 1, 11, 7]"),
    "int64 throughout": build(lambda b, x, i: b.arg_reduce("max", x, 1) + i, x="float32[3, 4]", i="int64[3]"),
    "top k of integers": build(lambda b, x: b.top_k(b.create_cast(x * 9, "int64"), 2), x="float32[5]"),
    "a counted loop": build(counted_loop, x="float32[2]"),
    "steps": build(lambda b, x: x[1::2, ::-3], x="float32[5, 7]"),
    "batch norm of rank 2": build(
        lambda b, x: b.create_base_op(BatchNorm, [x, *[noise(b, 3)] * 4], epsilon=1e-5), x="float32[2, 3]"
    ),
}


@pytest.mark.parametrize("name", FOR_POPART)
def test_the_ipu_file_keeps_poparts_rules_and_the_answer(tmp_path, name):
    done = fitted(FOR_POPART[name], tmp_path, "ipu", narrow=True)
    check_ipu(done.path)
    done.assert_unchanged()


def test_a_computed_index_is_counted_from_the_start(tmp_path):
    graph = fitted(build(lambda b, x, i: b.gather(x, i), x="float32[10]", i="int32[8]"), tmp_path, "ipu").graph
    graph.add_output("index", graph.outputs[0].producer.inputs[1])
    feeds = random_feeds(graph) | {"i": np.arange(-4, 4, dtype="int32")}
    assert canon.run(graph, feeds)[1].tolist() == [6, 7, 8, 9, 0, 1, 2, 3]


def test_verify_takes_the_models_own_int64(tmp_path, single_ops):
    model = single_ops / "ops" / "assign_value.i64_large.pir" / "model"
    with pytest.raises(CompileError, match="constant past int32"):
        canon.convert(model, tmp_path / "m.onnx", target="ipu", input_shapes=fixed_shapes(model))
    model = next(single_ops.glob("ops/embedding.*.pir")) / "model"
    report = canon.convert(model, tmp_path / "m.onnx", target="ipu", input_shapes=fixed_shapes(model))
    assert "these are int32" in str(report)
    assert canon.verify(model, tmp_path / "m.onnx")


def fixed_shapes(model):
    return {name: array.shape for name, array in random_feeds(canon.load(model)).items()}


def test_an_input_past_int32_is_refused_and_not_wrapped():
    with pytest.raises(RunError, match="past int32"):
        narrowed_feeds({"canon.int32": '["ids"]'}, {"ids": np.array([2**40])})


def test_a_loop_that_depends_on_data_is_refused(tmp_path):
    graph = build(lambda b, x: b.loop(x < 9, [x], lambda y: [y < 9, y * 2])[0], x="float32[1]")
    with pytest.raises(CompileError, match="PopART has no Loop"):
        fitted(graph, tmp_path, "ipu")


@pytest.mark.parametrize(("device", "order"), [(0, ["Cast", "Expand"]), (1, ["Expand", "Cast"])])
def test_the_patterns_know_the_devices_that_options_give(tmp_path, device, order):
    def model(b, x):
        with layer(b, "first"):
            wide = b.expand(x, [4, 3])
        with layer(b, "second", 1):
            return b.create_cast(wide, "float16")

    settings = {"ops": {"first/*": {"device": 0}, "second/*": {"device": device}}}
    canon.convert(build(model, x="float32[1, 3]"), tmp_path / "m.onnx", target="ipu", target_options=settings)
    assert [node.op_type for node in check_ipu(tmp_path / "m.onnx").nodes] == order


def transposed(b, x, pads=(0, 0, 0, 0), groups=1, extra=(0, 0)):
    op = ConvTranspose(strides=(2, 2), pads=pads, dilations=(1, 1), groups=groups, output_padding=extra)
    return b.create_base_op(op, [x, noise(b, 4, 2, 3, 3)])


def after_a_layer(function):
    return build(lambda b, x: function(b, x @ noise(b, 8, 8)), x="float32[1, 4, 8, 8]")


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (lambda b, x: transposed(b, x, pads=(1, 0, 0, 1)), "ConvTranspose"),
        (lambda b, x: transposed(b, x, pads=(1, 1, 1, 1), extra=(1, 1)), "ConvTranspose"),
        (lambda b, x: b.create_softmax(x, 2), "Softmax"),
        (lambda b, x: resized(b, x, [4, 4]), "Resize"),
        (
            lambda b, x: b.create_base_op(InstanceNorm, [x[0], noise(b, 8), noise(b, 8)], epsilon=1e-5),
            "InstanceNormalization",
        ),
    ],
)
def test_the_npu_keeps_an_op_that_a_bridge_can_bring_within_paddle_lites_rules(function, op):
    layout, _ = through_npu(after_a_layer(function))
    assert op in ops_on("npu", layout)


@pytest.mark.parametrize(
    ("function", "op"),
    [(lambda b, x: transposed(b, x, groups=2), "ConvTranspose"), (lambda b, x: resized(b, x, [3, 3]), "Resize")],
)
def test_the_npu_does_not_get_what_paddle_lite_rejects(function, op):
    layout, _ = through_npu(after_a_layer(function))
    assert op not in ops_on("npu", layout)


def test_an_integer_matmul_is_reported_as_outside_arms_operator(tmp_path):
    def model(b, x, y):
        scale, zero = b.scalar(0.1, "float32"), b.scalar(0, "int8")
        return b.create_base_op(Dequantize, [x, scale, zero]) @ b.create_base_op(Dequantize, [y, scale, zero])

    done = fitted(build(model, x="int8[2, 3]", y="int8[3, 4]"), tmp_path, "cpu")
    assert "IntegerMatMul" in kinds(done.graph)
    assert [entry["on_operator"] for entry in done.fit.report["matmuls"]] == [False]
    assert "outside the operator: 1 integer" in done.fit.summary[1]
