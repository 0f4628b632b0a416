import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import canon
from canon.cli import main
from canon.compat import paddle2onnx
from tests.support.cases import DIGITS
from tests.support.graphs import assert_same, onnx_runner
from tests.support.programs import Pir

PROGRAM, WEIGHTS = (str(DIGITS / "model" / f"inference.{end}") for end in ("json", "pdiparams"))


def command(tmp_path, *flags, model=DIGITS / "model"):
    arguments = ["paddle2onnx", "--model_dir", model, "--save_file", tmp_path / "new" / "out.onnx", *flags]
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def weight_types(data):
    return {tensor.data_type for tensor in onnx.load_from_string(data).graph.initializer}


def test_the_command_that_paddlex_runs(tmp_path):
    result = command(tmp_path, "--model_filename", "inference.json", "-pf", "inference.pdiparams", "--opset_version", 7)
    assert result.exit_code == 0
    assert "opset 7 is raised to 11" in result.output
    got = onnx_runner(tmp_path / "new" / "out.onnx")({"image": np.load(DIGITS / "seven.npy")})
    assert_same(got, [np.load(DIGITS / "seven_expected.npy")])


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["-ov", 13, "--enable_onnx_checker=False"], 0, "opset 13"),
        (["--input_shape", "{'image': [2, 1, 28, 28]}"], 0, "float32[2, 10]"),
        (["--output_names", "{'fetch_name_0': 'digit'}"], 0, "digit:"),
        (["--enable_dist_prim_all", "True"], 0, "dist_prim_all has no effect"),
        (["-d", "RKNN"], 0, "build_rknn.py"),
        (["-d", "TensorRT"], 0, "trtexec --onnx="),
        (["-d", "others"], 0, "deploy_backend has no effect"),
        (["--optimize_tool", "polygraphy"], 0, "own patterns"),
        (["--optimize_tool", "None", "--enable_verbose", "True"], 0, "No pattern fired"),
        (["-ov", 9, "--enable_auto_update_opset", "False"], 1, "does not write opset 9"),
        (["-ov", 99], 1, "from 11 to 23"),
        (["--custom_ops", "{'a': 'B'}"], 0, "has no such op"),
        (["--custom_ops", "{'relu': 3}"], 1, "names to names"),
        (["-pf", "absent.pdiparams"], 1, "absent.pdiparams does not exist"),
        (["--custom_ops", "__import__('os')"], 2, "not a Python dict"),
        (["--enable_onnx_checker", "maybe"], 2, "not a Python bool"),
        (["--version"], 0, canon.__version__),
    ],
)
def test_flags(tmp_path, flags, status, message):
    result = command(tmp_path, *flags)
    assert (result.exit_code, message in result.output) == (status, True), result.output


def test_no_arguments_give_a_hint():
    result = CliRunner().invoke(main, ["paddle2onnx"])
    assert (result.exit_code, "-h" in result.output) == (0, True)


def test_another_backends_quantized_form_is_refused(tmp_path, single_ops):
    result = command(tmp_path, "-d", "others", model=single_ops / "ops/quantize_linear.per_tensor.legacy/model")
    assert (result.exit_code, "Q/DQ" in result.output) == (1, True)


@pytest.mark.parametrize("backend", ["tensorrt", "rknn"])
def test_a_float_model_that_the_backend_refuses_still_converts(tmp_path, single_ops, backend):
    result = command(tmp_path, "-d", backend, model=single_ops / "ops/unique.floats.legacy/model")
    assert (result.exit_code, "the file is for onnxruntime" in result.output) == (0, True), result.output


def test_the_bytes_for_rknn_leave_the_script_behind():
    model = onnx.load_from_string(paddle2onnx.export(PROGRAM, WEIGHTS, deploy_backend="rknn"))
    assert {entry.key: entry.value for entry in model.metadata_props}["rknn.chip"] == "rk3588"


@pytest.mark.parametrize("inserted", [(), (False,)], ids=["1.3", "2.1"])
def test_both_orders_of_arguments(inserted):
    rest = (False, True, False, True, None, "onnxruntime", "", "", True)
    assert onnx.TensorProto.FLOAT16 in weight_types(
        paddle2onnx.export(PROGRAM, WEIGHTS, None, 13, True, *inserted, *rest)
    )


def test_export_to_a_file(tmp_path):
    assert paddle2onnx.export(PROGRAM, WEIGHTS, save_file=str(tmp_path / "out.onnx"), opset_version=12) is None
    assert onnx.load(tmp_path / "out.onnx").opset_import[0].version == 12
    with pytest.raises(TypeError, match="opset"):
        paddle2onnx.export(PROGRAM, WEIGHTS, opset=12)
    with pytest.raises(canon.CanonError, match=r"paddle\.jit\.save"):
        paddle2onnx.dygraph2onnx(object(), "out")


def test_the_version_compares_with_paddle2onnxs_own():
    assert paddle2onnx.__version__ == f"2.1.0+canon.{canon.__version__}"
    assert paddle2onnx.export(PROGRAM, WEIGHTS, deploy_backend="ONNXRuntime") == paddle2onnx.export(PROGRAM, WEIGHTS)


def test_a_model_without_weights_needs_no_weights_file(tmp_path, single_ops):
    result = command(tmp_path, "-pf", "inference.pdiparams", model=single_ops / "ops/relu.plain.pir/model")
    assert (result.exit_code, "warning" in result.output) == (0, False)


@pytest.mark.parametrize(
    ("shapes", "sizes"), [("{}", [0, 0, 4]), ("{'x': [1, 1, 4]}", [0, 0, 4]), ("{'x': [1, 1, 8]}", [0] * 3)]
)
def test_a_custom_op_keeps_its_operands_attributes_and_recorded_type(tmp_path, shapes, sizes):
    model = Pir()
    x = model.input("x", [-1, -1, 4])
    pair = model.op("0.combine", x, model.op("exp", x))
    warped = model.op("3.warp", pair, type_=("int32", [-1, -1, 4]), gain=0.5, on=True, taps=[1, 2], mode="a", none=[])
    model.output(warped).save(tmp_path)
    assert (
        command(tmp_path, "--custom_ops", "{'warp': 'Warp'}", "--input_shape_dict", shapes, model=tmp_path).exit_code
        == 0
    )
    graph = onnx.load(tmp_path / "new" / "out.onnx").graph
    exp, warp = graph.node
    assert (warp.domain, warp.op_type, warp.input) == ("Paddle", "Warp", ["x", exp.output[0]])
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in warp.attribute}
    assert attributes == {"gain": 0.5, "on": 1, "taps": [1, 2], "mode": b"a"}
    result = graph.output[0].type.tensor_type
    assert (result.elem_type, [dim.dim_value for dim in result.shape.dim]) == (onnx.TensorProto.INT32, sizes)
    first, second, _ = (dim.dim_param for dim in result.shape.dim)
    assert not first or first != second


@pytest.mark.parametrize(
    ("case", "renamed", "their_order"),
    [
        # What paddle2onnx 2.1.0 gave for each.
        ("ops/attention.multi_head.legacy", True, "['c', 'x']"),
        ("core/sum.int64_above_2p53.legacy", False, "['s', 'y', 'x']"),
        ("ops/cond.weights_in_branches.pir", False, None),
    ],
)
def test_says_where_the_interface_differs_from_theirs(tmp_path, single_ops, case, renamed, their_order):
    said = command(tmp_path, model=single_ops / case / "model").output
    assert ('''--output_names '{"save_infer_model/scale_0.tmp_0": "fetch_name_0"''' in said) == renamed
    assert f"2.1 has {their_order}" in said if their_order else "2.1" not in said
    graph, saved = onnx.load(tmp_path / "new" / "out.onnx").graph, canon.load(single_ops / case / "model")
    assert [value.name for value in (*graph.input, *graph.output)] == saved.input_names + saved.output_names
