import pytest

import canon
from tests.support.onnx_models import assert_converts, parse


@pytest.mark.parametrize("opset", [7, 11, 12, 13, 21])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_an_op_means_what_it_did_in_the_models_opset(op, opset):
    assert_converts(parse(f"(float[n, 3, 4] x) => (float[n, 3, 4] y) {{ y = {op}<axis = 1>(x) }}", opset))


def test_an_attribute_that_a_handler_does_not_honour_is_refused():
    model = parse('(float[3] x) => (float[3] y) { ["/head/sum"] y = Add<broadcast = 1>(x, x) }')
    with pytest.raises(canon.CanonError, match=r"(?s)op 0, Add, named /head/sum.*broadcast=1"):
        canon.canonicalize(canon.load(model.SerializeToString()))
