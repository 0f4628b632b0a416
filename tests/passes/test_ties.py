"""A file whose sizes were promised to be equal fails the run if they are not."""

import functools

import numpy as np
import onnx
import pytest

import canon
from canon.pipeline.choice import choose_target
from canon.tools.converted import open_converted
from tests.support.graphs import assert_same
from tests.support.programs import Pir


def feeds(x_length, y_length):
    return {"x": np.arange(x_length, dtype="float32")[None], "y": np.ones((1, y_length), "float32")}


@pytest.fixture
def model(tmp_path):
    """Of y it reads only the length, which a file with the tie would take from x."""
    program = Pir()
    x, y = program.input("x", [1, -1]), program.input("y", [1, -1])
    return program.output(program.op("expand_as", x, y, target_shape=[-1, -1]), "z").save(tmp_path / "model")


@pytest.mark.parametrize("target", ["onnxruntime", "standard", "openvino", "mnn", "ncnn"])
def test_a_false_tie_fails_the_run(tmp_path, model, target):
    report = canon.convert(model, f"{tmp_path}/", target=target, input_shapes={"x": (1, "n"), "y": (1, "n")})
    assert report.ties == ("n: axis 1 of x = axis 1 of y",)
    if not choose_target(canon.Options(target=target)).runtime.is_installed():
        pytest.skip(f"{target} is not installed")
    with open_converted(report.output) as file:
        assert_same(file.run(feeds(3, 3)), [feeds(3, 3)["x"]])
        for lengths in ((1, 3), (3, 2)):
            with pytest.raises(canon.CanonError, match="cannot run"):
                file.run(feeds(*lengths))


def test_the_file_still_gives_the_sizes_one_name(tmp_path, model):
    canon.convert(model, tmp_path / "out.onnx", input_shapes={"x": (1, "n"), "y": (1, "n")})
    graph = onnx.load(tmp_path / "out.onnx").graph
    assert {value.type.tensor_type.shape.dim[1].dim_param for value in (*graph.input, *graph.output)} == {"n"}


def test_names_that_tie_nothing_cost_no_op(tmp_path, model):
    named = canon.convert(model, tmp_path / "out.onnx", input_shapes={"x": (1, "n"), "y": (1, "m")})
    assert named.ops_after == canon.convert(model, tmp_path / "out.onnx").ops_after


def test_each_of_hundreds_of_inputs_is_checked(tmp_path):
    program, names = Pir(), [f"x{number}" for number in range(400)]
    total = functools.reduce(lambda a, b: program.op("add", a, b), [program.input(name, [-1]) for name in names])
    model = program.output(total).save(tmp_path / "model")
    report = canon.convert(model, tmp_path / "out.onnx", input_shapes=dict.fromkeys(names, ("batch",)))
    ones = dict.fromkeys(names, np.ones(2, "float32"))
    with open_converted(report.output) as file:
        assert_same(file.run(ones), [np.float32([400, 400])])
        with pytest.raises(canon.CanonError, match="cannot run"):
            file.run(ones | {"x257": np.ones(1, "float32")})
