import numpy as np
import pytest

from tests.handlers.onnx.single_ops import check, floats

X = np.abs(floats(2, 3, 4))
NAMES = ["Sum", "Mean", "Max", "Min", "Prod", "SumSquare", "L1", "L2", "LogSum", "LogSumExp"]


@pytest.mark.parametrize("name", NAMES)
def test_axes_are_an_attribute_an_input_or_left_out(name):
    check(f"y = Reduce{name}<axes=[0, -1], keepdims=0>(x)", 11, x=X)
    check(f"y = Reduce{name}(x, axes)", x=X, axes=[-1, 1])
    check(f"y = Reduce{name}(x)", x=X)


@pytest.mark.parametrize(("name", "want"), [("Sum", -X), ("L2", X), ("SumSquare", X * X), ("LogSumExp", -X)])
def test_with_no_axis_the_rest_of_the_formula_applies(name, want):
    check(f"y = Reduce{name}<noop_with_empty_axes=1>(x)", x=-X, want=want)


@pytest.mark.parametrize("name", ["Sum", "Max", "Min", "Prod", "L2", "LogSum", "LogSumExp"])
def test_an_empty_axis(name):
    check(f"y = Reduce{name}(x, axes)", x=floats(0, 3), weights={"axes": np.int64([0])})


def test_integers_are_exact_and_their_mean_is_truncated():
    check("y = ReduceSum<keepdims=0>(x)", x=[2**60, 1], want=np.int64(2**60 + 1))
    check("y = ReduceMean<axes=[1]>(x)", 13, x=np.int32([[1, 2], [-1, -2]]), want=np.int32([[1], [-1]]))


def test_the_norm_of_float16_does_not_overflow():
    check("y = ReduceL2(x)", x=np.float16([300, 400]), want=np.float16([500]))


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("settings", ["keepdims=0", "select_last_index=1", "axis=-1, select_last_index=1"])
def test_the_index_among_equals(op, settings):
    check(f"y = {op}<{settings}>(x)", x=np.float32([[1, 1, 0], [1, 0, 0], [0, 1, 0]]))


@pytest.mark.parametrize("op", ["CumSum", "CumProd"])
@pytest.mark.parametrize("settings", ["reverse=0", "exclusive=1", "exclusive=1, reverse=1"])
def test_running_results_along_an_axis_that_the_run_tells(op, settings):
    check(f"y = {op}<{settings}>(x, axis)", 26, x=X, axis=np.int32(-3))


def test_log_cumsum_exp_does_not_overflow():
    x = np.float32([[-np.inf, 1], [-np.inf, 500], [2, 500], [np.inf, np.nan]])
    check("y = LogCumSumExp(x)", 29, x=x)


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize("opset", [12, 22])
def test_losses(op, opset):
    labels = np.array([[0, 1, 2, 1], [2, 2, 0, 1]])
    check(f"y = {op}<ignore_index=1>(x, labels, w)", opset, x=X, labels=labels, w=np.float32([1, 2, 3]))
