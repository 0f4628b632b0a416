"""Right, or refused: whatever a handler does not honour is named."""

import pickle
import re

import numpy as np
import onnx
import pytest

import canon
from canon import registry
from canon.errors import CompileError
from tests.support.graphs import assert_computes
from tests.support.programs import Pir


def convert(tmp_path, make):
    model = Pir()
    return canon.canonicalize(canon.load(model.output(make(model, model.input("x", [2, 3]))).save(tmp_path)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda m, x: m.op("relu", x, leak=0.5), "the attribute leak=0.5"),
        (lambda m, x: m.op("relu", x, x), "the input 1"),
        (lambda m, x: m.op("relu", x, fuse_activation="gelu"), "fuse_activation='gelu'"),
        (lambda m, x: m.op("relu", x, mkldnn_data_type="int8"), "mkldnn_data_type='int8'"),
        (lambda m, x: m.op("softmax", x, axis="last"), "'axis' is 'last'"),
        (lambda m, x: m.op("softmax", x, axis=5), "axis 5 is out of range"),
        (lambda m, x: m.op("matmul", x), "'y' is missing"),
        (lambda m, x: m.op("matmul", x, x), "inner sizes"),
        (lambda m, x: m.op("cast", x, dtype="pstring"), "pstring"),
    ],
)
def test_what_is_not_honoured_is_named(tmp_path, make, message):
    with pytest.raises(canon.CanonError, match=message) as caught:
        convert(tmp_path, make)
    assert "op 1, pd_op." in str(caught.value)


def test_bookkeeping_is_ignored(tmp_path):
    graph = convert(tmp_path, lambda m, x: m.op("relu", x, use_cudnn=True, fuse_relu=False, X0_threshold=2.0))
    assert graph.count_ops() == 1


def test_every_problem_is_listed_in_one_run(tmp_path):
    def make(m, x):
        return m.op("relu", m.op("twist", m.op("warp", m.op("warp", x))), leak=0.5)

    with pytest.raises(CompileError, match="4 of 4 ops") as caught:
        convert(tmp_path, make)
    counts = [(problem.op, problem.count) for problem in caught.value.problems]
    assert counts == [("pd_op.warp", 2), ("pd_op.twist", 1), ("pd_op.relu", 1)]
    assert "canon new-handler MODEL pd_op.warp" in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_an_op_that_no_output_needs_has_no_say(tmp_path):
    assert convert(tmp_path, lambda m, x: (m.op("warp", x), m.op("relu", x))[1]).count_ops() == 1


def test_canonicalize_leaves_its_argument_unchanged(single_ops):
    graph = canon.load(single_ops / "ops/while.variables_swap.legacy/model")
    before = str(graph)
    once = canon.canonicalize(graph)
    assert str(graph) == before
    assert canon.canonicalize(once).count_ops() == once.count_ops()


def test_each_tensor_of_a_list_of_sizes_holds_one_integer():
    model = canon.FrontendBuilder()
    rows, columns = model.input("rows", "int64", [-1]), model.constant(np.array([2]))
    model.output("y", model.op("pd_op.expand", model.constant(np.ones(1, np.float32)), [rows, columns]))
    assert_computes(canon.canonicalize(model.graph), {"rows": np.array([3])}, [np.ones((3, 2), np.float32)])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda m, x: m.op("relu", m.op("0.combine", x, x)),
            "[float32[2, 3], float32[2, 3]], but should be one tensor",
        ),
        (lambda m, x: m.op("relu", m.op("create_array", dtype="float32")), "is a tensor array, but should be one"),
        (lambda m, x: m.op("roll", x, m.ints(1, 2, 3), axis=[0]), "inputs and attributes do not match each other"),
    ],
)
def test_a_malformed_op_is_refused_in_the_models_terms(tmp_path, make, message):
    with pytest.raises(CompileError, match=re.escape(message)):
        convert(tmp_path, make)


@pytest.mark.parametrize("bug", [AttributeError, TypeError])
def test_a_handlers_own_bug_is_not_blamed_on_the_model(tmp_path, monkeypatch, bug):
    def broken(b, x: canon.Value):
        raise bug

    monkeypatch.setitem(registry.handlers.load(), "pd_op.broken", registry.Handler(broken, canon.pir("pd_op.broken")))
    with pytest.raises(bug):
        convert(tmp_path, lambda m, x: m.op("broken", x))


def test_the_top_zero_elements_give_a_valid_file(tmp_path):
    graph = convert(tmp_path, lambda m, x: m.op("topk", x, m.ints(0), axis=-1))
    canon.export(graph, tmp_path / "out.onnx")
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    assert_computes(graph, {"x": np.ones((2, 3), np.float32)}, [np.ones((2, 0), np.float32)])
