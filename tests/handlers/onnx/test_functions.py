import numpy as np
import onnx
import pytest

import canon
from canon.frontend.catalogue import supported_ops
from canon.handlers.onnx import functions
from tests.handlers.onnx.single_ops import floats, model_of
from tests.support.onnx_models import assert_converts, canonical, parse


def test_a_function_is_expanded_in_a_loop_whose_sizes_change():
    body = """step (int64 i, bool go, float[m] before) => (bool again, float[k] after) {
        again = Identity(go)
        size = Size(before)
        window = HannWindow(size)
        after = Concat<axis = 0>(before, window)
    }"""
    model = parse(f'(float[n] x, int64 trips) => (float[k] y) {{ y = Loop<body = {body}>(trips, "", x) }}')
    assert_converts(model, {"x": floats(3), "trips": np.array(3)})


def test_an_unknown_op_in_a_body_is_named_with_the_op_that_it_defines(monkeypatch):
    known = functions.find_handler
    monkeypatch.setattr(functions, "find_handler", lambda op, opset: None if op == "onnx.Cos" else known(op, opset))
    with pytest.raises(canon.CanonError, match=r"(?s)HannWindow.*defines it by onnx.Cos"):
        canonical(model_of("y = HannWindow(size)", {"size": np.array(4)}))


def test_an_opset_newer_than_the_onnx_package_asks_for_an_upgrade(monkeypatch):
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: 20)
    with pytest.raises(canon.CanonError, match="upgrade onnx"):
        canonical(model_of("y = HannWindow(size)", {"size": np.array(4)}))


@pytest.mark.parametrize(
    ("op", "reason"), [("TfIdfVectorizer", "text"), ("ImageDecoder", "image file"), ("ai.onnx.ml.ZipMap", "classical")]
)
def test_an_op_that_is_not_for_networks_is_refused_by_name(op, reason):
    model = model_of(f"y = {op}(x)", {"x": np.uint8([1, 2])})
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    with pytest.raises(canon.CanonError, match=rf"(?s){op}.*{reason}.*--inputs"):
        canonical(model)
    assert op not in [row["op"] for row in supported_ops()]
