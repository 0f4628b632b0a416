"""Models of one op, whose inputs are declared from the arrays that they are fed."""

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tests.support.onnx_models import assert_converts, parse


def floats(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).normal(0, 2, shape).astype(dtype)


def model_of(body, feeds, opset=21, *, dynamic=True, **weights):
    """`body` gives `y`. With `dynamic`, the first size of each input that has two axes or more is left open."""
    model = parse(f"() => (y) {{ {body} }}", opset, **weights)
    for name, array in feeds.items():
        shape = [f"n{array.shape[0]}", *array.shape[1:]] if dynamic and array.ndim > 1 else array.shape
        model.graph.input.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)
        )
    return model


def check(body, opset=21, *, want=None, weights=None, dynamic=True, rtol=None, atol=None, **feeds):
    """Both engines give `want`, or else what ONNX's reference implementation does."""
    feeds = {name: np.asarray(array) for name, array in feeds.items()}
    model = model_of(body, feeds, opset, dynamic=dynamic, **weights or {})
    if want is None:
        with np.errstate(all="ignore"):
            (want,) = ReferenceEvaluator(model).run(None, feeds)
    assert_converts(model, feeds, want=[want], rtol=rtol, atol=atol)
