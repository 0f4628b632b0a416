"""Models of one op from arrays, for ops that have many operands."""

import numpy as np
from onnx import helper, numpy_helper

from tests.support.onnx_models import assert_converts


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")


def codes(dtype, *shape, low=0, high=256):
    return np.asarray(np.random.default_rng([1, *shape]).integers(low, high, shape)).astype(dtype)


def one_op(op, *operands, fed=1, results=1, opset=21, **attributes):
    """Give a model of one op, and its feeds. The first `fed` operands are inputs, with a dynamic first size, and the
    others weights. `op` may start with a domain, as in "com.microsoft.Gelu"."""
    domain, _, op_type = op.rpartition(".")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    arrays = {name: np.asarray(x) for name, x in zip(names, operands, strict=True) if name}
    feeds = {name: x for name, x in arrays.items() if name in names[:fed]}
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [f"n{len(x)}", *x.shape[1:]] if x.ndim > 1 else x.shape
        )
        for name, x in feeds.items()
    ]
    outputs = [f"y{i}" for i in range(results)] if isinstance(results, int) else results
    graph = helper.make_graph(
        [helper.make_node(op_type, names, outputs, domain=domain, **attributes)],
        "main",
        inputs,
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
        [numpy_helper.from_array(x, name) for name, x in arrays.items() if name not in feeds],
    )
    opsets = [helper.make_opsetid(name, 1 if name else opset) for name in {"", domain}]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def check(op, *operands, want=None, tolerance=None, **settings):
    """canon gives `want`, or else what onnxruntime's own kernel gives."""
    model, feeds = one_op(op, *operands, **settings)
    assert_converts(model, feeds, want=want, rtol=tolerance, atol=tolerance)
