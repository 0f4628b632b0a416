import numpy as np
import pytest
from click.testing import CliRunner

import canon
from canon.cli import main
from tests.support.graphs import assert_same, onnx_runner
from tests.support.programs import Pir

NAMELESS = ["None", "none", "NONE", "null", "Null", "?", "-1"]
INDEPENDENT = "float32[x_dim0, 3, x_dim2, x_dim3]"


def image_model(folder):
    model = Pir()
    return model.output(model.op("exp", model.input("x", [1, 3, 8, -1]))).save(folder)


def printed(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize("word", [*NAMELESS, None, -1])
def test_a_nameless_size_equals_no_other(tmp_path, word):
    shape, folder, out = (word, 3, word, word), image_model(tmp_path), tmp_path / "out.onnx"
    report = canon.convert(folder, out, input_shapes={"x": shape})
    assert (report.inputs["x"], report.ties) == (INDEPENDENT, ())
    assert str(canon.FrontendBuilder().input("x", "float32", shape).type) == INDEPENDENT
    assert INDEPENDENT in printed("convert", folder, "-o", out, "--input-shape", f"x={word},3,{word},{word}")
    for sizes in (f"[{word}, 3, {word},{word}]", repr(shape)):
        assert INDEPENDENT in printed("paddle2onnx", "-m", folder, "-s", out, "--input_shape_dict", f"{{'x': {sizes}}}")


def test_the_summary_says_what_a_repeated_name_ties(tmp_path):
    options = {"input_shapes": {"x": ("n", 3, "side", "side")}, "rename": {"x": "image"}}
    report = canon.convert(image_model(tmp_path), tmp_path / "out.onnx", **options)
    assert report.ties == ("side: axis 2 of image = axis 3 of image",)
    assert report.ties[0] in str(report)


@pytest.mark.parametrize("height", [-1, "height"])
def test_only_the_size_that_an_op_relies_on_stays_as_saved(tmp_path, height):
    model = Pir()
    x = model.input("x", [1, 4, 5])
    model.output(model.op("add", x, model.weight("rows", np.ones((4, 1), np.float32)))).save(tmp_path)
    with pytest.warns(canon.CanonWarning, match="axis 1 of x stays 4, as it was saved, because op 2, pd_op.add"):
        report = canon.convert(tmp_path, tmp_path / "out.onnx", input_shapes={"x": (-1, height, -1)})
    assert report.inputs == {"x": "float32[x_dim0, 4, x_dim2]"}
    got = onnx_runner(tmp_path / "out.onnx")({"x": np.ones((2, 4, 7), np.float32)})
    assert_same(got, [np.full((2, 4, 7), 2, np.float32)])


@pytest.mark.parametrize("target", [(1, 6), (-1, 6)])
def test_a_reshape_keeps_the_size_that_it_was_written_for(tmp_path, target):
    model = Pir()
    model.output(model.op("reshape", model.input("x", [2, 3]), model.ints(*target))).save(tmp_path)
    with pytest.warns(canon.CanonWarning, match="stays 2.*op 2, pd_op.reshape"):
        report = canon.convert(tmp_path, tmp_path / "out.onnx", input_shapes={"x": ("rows", 3)})
    assert report.inputs == {"x": "float32[2, 3]"}


def test_batches_that_can_vary_only_together_do(tmp_path):
    model = Pir()
    total = model.op("add", model.input("a", [2, 3]), model.input("b", [2, 3]))
    model.output(model.op("matmul", total, model.weight("w", np.ones((3, 1), np.float32)))).save(tmp_path)
    with pytest.warns(canon.CanonWarning, match="stays 3"):
        report = canon.convert(tmp_path, tmp_path / "out.onnx", input_shapes={"a": (-1, -1), "b": (-1, -1)})
    assert report.inputs == {"a": "float32[a_dim0, 3]", "b": "float32[b_dim0, 3]"}


def test_an_unrelated_refusal_blames_no_size(tmp_path, recwarn):
    model = Pir()
    model.output(model.op("no_such_op", model.input("x", [2]))).save(tmp_path)
    with pytest.raises(canon.CanonError, match="no handler"):
        canon.convert(tmp_path, tmp_path / "out.onnx", input_shapes={"x": (-1,)})
    assert not recwarn.list


@pytest.mark.parametrize("recorded", [[], [-1]])
def test_an_input_of_unknown_rank_is_given_one(tmp_path, recorded):
    model = Pir()
    model.output(model.op("transpose", model.op("exp", model.input("x", recorded)), perm=[1, 0]), "y").save(tmp_path)
    with pytest.raises(canon.CanonError, match="--input-shape x="):
        canon.convert(tmp_path, tmp_path / "out.onnx")
    report = canon.convert(tmp_path, tmp_path / "out.onnx", input_shapes={"x": (2, -1)})
    assert report.outputs == {"y": "float32[x_dim1, 2]"}
    assert canon.verify(tmp_path, tmp_path / "out.onnx")


def test_a_rank_that_a_dynamic_size_decides_is_fixed_with_that_size(tmp_path):
    model = Pir()
    model.output(model.op("reshape", model.input("x", [6]), model.input("shape", [-1], "int64"))).save(tmp_path)
    with pytest.raises(canon.CanonError, match="decides the rank, set a fixed --input-shape"):
        canon.convert(tmp_path, tmp_path / "out.onnx")
    canon.convert(tmp_path, tmp_path / "out.onnx", input_shapes={"shape": (2,)})
    got = onnx_runner(tmp_path / "out.onnx")({"x": np.ones(6, np.float32), "shape": np.int64([3, 2])})
    assert got[0].shape == (3, 2)
