import numpy as np
import onnx
import pytest

import canon
from canon.primitives.activation import Gelu, HardSwish, LeakyRelu, PRelu
from canon.primitives.conv import Conv, ConvTranspose
from canon.primitives.pixels import DepthToSpace
from canon.primitives.pool import AveragePool, MaxPool
from canon.primitives.quantize import Dequantize
from tests.support.graphs import build, kinds, random_array
from tests.targets.npu.audit import audit_model
from tests.targets.npu.support import device, ops_on, reasons, through_npu

LINE = {"strides": (2,), "pads": (1, 0), "dilations": (1,)}


def weight(b, *shape, dtype="float32"):
    return b.create_const(random_array(np.random.default_rng(0), dtype, shape))


def dense(b, x):
    return x @ weight(b, x.shape[-1], 4)


def attention_heads(b, x):
    fused = b.transpose(b.reshape(x, (x.shape[0], x.shape[1], 3, 2, 2)), (2, 0, 3, 1, 4))
    return fused[0] @ b.swap_axes(fused[1], -1, -2) @ fused[2]


def quantized_weights(b, x):
    codes = weight(b, 4, 3, dtype="int8")
    return x @ b.create_base_op(Dequantize, [codes, b.create_const(0.5, "float32"), b.create_const(0, "int8")])


BRIDGED = {
    "vector on the left": (lambda b, x: x @ weight(b, 2, 4, 3), "4"),
    "vector on the right": (lambda b, x: x @ weight(b, 4), "2, 3, 4"),
    "unequal ranks": (dense, "2, 3, 4"),
    "broadcast batches": (lambda b, x: x @ weight(b, 1, 5, 4, 2), "2, 1, 3, 4"),
    "transposed batched left operand": (lambda b, x: b.swap_axes(x, 1, 2) @ x, "2, 3, 4"),
    "alpha": (lambda b, x: b.create_gemm(x, x, weight(b, 4), alpha=0.5, beta=2.0, transpose_x=True), "3, 4"),
    "convolution along a line": (
        lambda b, x: b.create_base_op(Conv, [x, weight(b, 2, 3, 2), weight(b, 2)], **LINE),
        "1, 3, 8",
    ),
    "its transpose": (
        lambda b, x: b.create_base_op(ConvTranspose, [x, weight(b, 3, 2, 2)], **LINE, output_padding=(1,)),
        "1, 3, 8",
    ),
    "pooling along a line": (
        lambda b, x: b.create_base_op(MaxPool, [x], kernel=(2,), strides=(2,), pads=(0, 1)),
        "1, 3, 7",
    ),
    "average with pads": (
        lambda b, x: b.create_base_op(
            AveragePool, [x], kernel=(3, 3), strides=(1, 1), pads=(1, 0, 1, 2), include_pads=True
        ),
        "1, 2, 4, 4",
    ),
    "largest pixel": (lambda b, x: b.reduce("max", x, [2, 3]), "1, 2, 3, 4"),
    "sum": (lambda b, x: b.reduce("sum", x, [1]), "3, 4"),
    "hard swish": (lambda b, x: b.create_base_op(HardSwish, [x]), "3, 4"),
    "tanh gelu": (lambda b, x: b.create_base_op(Gelu, [x], approximate=True), "3, 4"),
    "prelu": (lambda b, x: b.create_base_op(PRelu, [x, weight(b, 4)]), "3, 4"),
    "abs and powers": (lambda b, x: (b.abs(x) + 1) ** -1 + x**2, "3, 4"),
    "slices": (lambda b, x: dense(b, x[1:, 1::2, 2:5][0]), "3, 4, 6"),
    "tile": (lambda b, x: dense(b, b.tile(x, [2, 3])), "3, 4"),
    "pixel shuffle": (lambda b, x: b.relu(b.create_base_op(DepthToSpace, [x], block=2)), "2, 8, 3, 5"),
    "fused q, k and v": (attention_heads, "2, 5, 12"),
    "rank 5 between low ranks": (
        lambda b, x: b.flatten(b.tanh(b.reshape(x, (2, 3, 1, 2, 4)) @ weight(b, 2, 1, 2, 4, 3))),
        "6, 8",
    ),
    "quantized weights": (quantized_weights, "3, 4"),
}


@pytest.mark.parametrize("name", BRIDGED)
def test_bridges_bring_everything_to_the_device(name):
    function, shape = BRIDGED[name]
    layout, fit = through_npu(build(function, x=f"float32[{shape}]"))
    assert [side for side, _ in layout] == ["npu"]
    assert fit.report["flops"]["device_share"] == fit.report["ops"]["device_share"] == 1


def test_alpha_is_a_step_of_its_own():
    layout, _ = through_npu(build(lambda b, x: b.create_gemm(x, x, alpha=3.0), x="float32[3, 3]"))
    assert layout == [("npu", ["MatMul", "Mul"])]


def test_only_the_reshapes_of_a_high_rank_product_stay_on_the_host():
    layout, _ = through_npu(build(lambda b, x, y: x @ y, x="float32[2, 3, 2, 3, 4]", y="float32[2, 3, 2, 4, 5]"))
    assert layout == [("host", ["Reshape", "Reshape"]), ("npu", ["MatMul"]), ("host", ["Reshape"])]


def test_batches_that_may_broadcast_at_run_time_still_reach_the_device(builds):
    graph = build(lambda b, x, y: x @ y, x="float32[n, 3, 4]", y="float32[m, 4, 5]")
    layout, _ = through_npu(graph, runs=[{"n": 2, "m": 2}, {"n": 1, "m": 3}, {"n": 3, "m": 1}])
    assert ops_on("npu", layout) == ["MatMul"]
    assert len(builds) == 2
    for model in builds:
        audit_model(model)


def test_dynamic_sizes_do_not_split_a_device_part(builds):
    graph = build(lambda b, x: dense(b, attention_heads(b, b.relu(x))), x="float32[n, m, 12]")
    layout, _ = through_npu(graph, runs=[{"n": 2, "m": 5}, {"n": 1, "m": 1}])
    assert [side for side, _ in layout] == ["host", "npu"]
    for model in builds:
        audit_model(model)


@pytest.mark.parametrize(
    ("function", "ops", "reason"),
    [
        (lambda b, x: b.create_base_op(HardSwish, [x]), ["Mul"], "the device has no HardSwish"),
        (lambda b, x: b.create_softmax(x), ["Sub", "Div", "Exp"], "the device has no Softmax"),
        (lambda b, x: b.squeeze(x, [0]), ["Reshape"], "the device has no Squeeze"),
        (lambda b, x: x[:, 1:3], ["Split"], "the device has no Slice"),
    ],
)
def test_a_bridge_that_gains_nothing_is_taken_back(function, ops, reason):
    graph = build(function, x="float32[1, 4]")
    layout, fit = through_npu(graph, device(*ops))
    assert [node.op.kind for node in fit.parts] == kinds(graph)
    assert [side for side, _ in layout] == ["host"]
    assert list(reasons(fit).values()) == [reason]
    assert set(fit.on_host.values()) == {reason} and not fit.bridged


def test_independent_branches_share_their_parts():
    def branches(b, x):
        return [dense(b, b.exp(b.tanh(dense(b, x + n)))) for n in range(1, 4)]

    layout, _ = through_npu(build(branches, x="float32[3, 4]"))
    assert [side for side, _ in layout] == ["npu", "host", "npu"]


def test_a_detour_through_the_host_splits_the_device_ops():
    def detour(b, x):
        first = dense(b, x)
        return dense(b, first + b.sin(first))

    layout, _ = through_npu(build(detour, x="float32[3, 4]"))
    assert layout == [("npu", ["MatMul"]), ("host", ["Sin"]), ("npu", ["Add", "MatMul"])]


def test_light_work_is_not_worth_a_transfer():
    layout, fit = through_npu(build(lambda b, x: b.sin(b.relu(b.sin(dense(b, x)))), x="float32[3, 4]"))
    assert layout == [("npu", ["MatMul"]), ("host", ["Sin", "Relu", "Sin"])]
    assert "too little work" in reasons(fit)["Relu"]
    assert fit.report["ops"] == {"total": 4, "device": 1, "device_share": 0.25}
    assert fit.report["flops"] == {"total": 132, "device": 96, "device_share": 96 / 132}
    assert "1 of 4 ops (25%), 72.72% of the FLOPs" in fit.summary[1]
    assert list(fit.parts.values()) == ["npu 0", "host 1", "host 1", "host 1"]


def test_light_work_alone_goes_to_the_device_only_if_it_is_much_of_the_model():
    assert through_npu(build(lambda b, x: b.relu(x), x="float32[9]"))[0] == [("npu", ["Relu"])]
    graph = build(lambda b, x: b.relu(dense(b, x)), x="float32[3, 40]")
    assert through_npu(graph, device("Relu"))[0] == [("host", ["MatMul", "Relu"])]


@pytest.mark.parametrize(
    ("function", "spec"),
    [
        (lambda b, x: b.sin(x), "float32[3]"),
        (lambda b, x: x + x, "float64[3]"),
        (lambda b, x: x + x, "float32[n]"),
        (lambda b, x: x + x, "float32[1, 1, 1, 1, 2]"),
        (dense, "float32[2, 3, 4]"),
        (lambda b, x: b.create_gemm(x, x, alpha=2.0), "float32[3, 3]"),
    ],
)
def test_the_audit_finds_what_breaks_the_rules(tmp_path, function, spec):
    canon.export(build(function, x=spec), tmp_path / "plain.onnx")
    with pytest.raises(AssertionError):
        audit_model(onnx.load(tmp_path / "plain.onnx"))


def test_light_work_waits_for_the_part_that_uses_it():
    graph = build(lambda b, x, y: dense(b, b.sin(dense(b, x)) + b.relu(y)), x="float32[3, 4]", y="float32[3, 4]")
    assert through_npu(graph)[0] == [("npu", ["MatMul"]), ("host", ["Sin"]), ("npu", ["Relu", "Add", "MatMul"])]


@pytest.mark.parametrize(
    ("function", "spec", "rules", "reason"),
    [
        (dense, "float32[0, 4]", None, "empty tensor"),
        (lambda b, x: x @ x, "float64[3, 3]", None, "no float64"),
        (lambda b, x: b.relu(x), "float32[1, 1, 2, 2, 2]", None, "rank 5"),
        (lambda b, x: b.clip(x, -1, 1), "float32[3]", None, "needs 'min' to be 0, not -1.0"),
        (lambda b, x: b.relu(b.gather(x, b.nonzero(x > 0))), "float32[5]", None, "depends on the data"),
        (
            lambda b, x: b.create_base_op(LeakyRelu, [x], alpha=0.5),
            "float32[3]",
            device(ops={"LeakyRelu": {"attributes": {"alpha": {"max": 0.1}}}}),
            "needs 'alpha' to be at most 0.1, not 0.5",
        ),
        # ONNX's default counts for an attribute that is left out.
        (
            lambda b, x: b.create_base_op(MaxPool, [x], kernel=(2, 2), strides=(1, 1), pads=(0,) * 4),
            "float32[1, 1, 3, 3]",
            device(ops={"MaxPool": {"attributes": {"ceil_mode": {"one_of": [1]}}}}),
            "needs 'ceil_mode' to be 1, not 0",
        ),
        # These write more than one ONNX node: Casts, and a tensor of another dtype.
        (lambda b, x: b.maximum(x, x), "int16[3]", device("Max", dtypes=["int16", "int32"]), "no Cast"),
        (lambda b, x: b.maximum(x, x), "int16[3]", device("Max", "Cast", dtypes=["int16"]), "no Cast on int32"),
        (lambda b, x: x % 2, "float32[3]", device("Mod", "Sign", "Mul", "Less", "Where", "Add"), "no Less on bool"),
    ],
)
def test_says_why_an_op_is_on_the_host(function, spec, rules, reason):
    layout, fit = through_npu(build(function, x=spec), rules)
    assert [side for side, _ in layout] == ["host"]
    assert reason in list(reasons(fit).values())[-1]


def test_a_primitive_of_several_nodes_goes_where_all_are_legal():
    rules = device("MatMul", "Unsqueeze", "Squeeze", max_rank=2)
    layout, _ = through_npu(build(lambda b, x: x @ weight(b, 3), x="float32[2, 3]"), rules)
    assert layout == [("npu", ["MatMul", "Squeeze"])]
    layout, _ = through_npu(build(lambda b, x: x @ weight(b, 3), x="float32[2, 3]"), device("MatMul"))
    assert layout == [("npu", ["MatMul"]), ("host", ["Reshape"])]


def test_outputs_that_are_inputs_constants_or_twins_need_no_identity_on_the_device():
    def outputs(b, x):
        product = dense(b, x)
        return product, x, weight(b, 2), product

    layout, _ = through_npu(build(outputs, x="float32[3, 4]"))
    assert layout == [("npu", ["MatMul"]), ("host", ["Identity", "Identity"])]


def test_a_plugin_can_add_a_bridge(monkeypatch):
    from canon.primitives.elementwise import Sin

    def through_tanh(b, node, target):
        return b.tanh(node.inputs[0] * 0) + b.create_const(np.sin(1), "float32")

    monkeypatch.setitem(canon.registry.bridges.load(), (Sin, "npu"), through_tanh)
    graph = build(lambda b, x: b.sin(dense(b, x) * 0 + 1), x="float32[3, 4]")
    assert [side for side, _ in through_npu(graph)[0]] == ["npu"]
