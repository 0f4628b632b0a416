"""Right, or refused: whatever a handler does not honour is named."""

import pickle

import numpy as np
import pytest

import canon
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
