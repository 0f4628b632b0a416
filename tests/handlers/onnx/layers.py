"""One layer of a network, held against onnxruntime with its sizes fixed and dynamic."""

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

import canon
from tests.support.graphs import kinds
from tests.support.onnx_models import assert_converts, canonical, parse


def layer(body, feeds, opset=22, dynamic=(), weights=None):
    """`body` is one op, as in "y = Relu(x)". The axes in `dynamic` are left open in the first input."""
    model = parse(f"() => ({body.partition('=')[0]}) {{ {body} }}", opset, **weights or {})
    for position, (name, array) in enumerate(feeds.items()):
        shape = [None if position == 0 and axis in dynamic else size for axis, size in enumerate(array.shape)]
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, element_type, shape))
    return model


def check(body, opset=22, *, dynamic=(), weights=None, becomes=None, by_reference=False, want=None, **feeds):
    """`becomes` lists the primitives that are left of the op. `by_reference` asks ONNX's reference implementation."""
    for axes in {(), dynamic}:
        model = layer(body, feeds, opset, axes, weights)
        assert_converts(model, feeds, want=ReferenceEvaluator(model).run(None, feeds) if by_reference else want)
        if becomes is not None:
            assert kinds(canon.optimize(canonical(model))) == becomes


def float32(*numbers):
    return np.array(numbers, np.float32)


def int64(*numbers):
    return np.array(numbers, np.int64)
