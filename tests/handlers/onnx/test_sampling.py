import numpy as np
import pytest

import canon
from tests.handlers.onnx.single_ops import check, floats, model_of
from tests.support.onnx_models import canonical, converted

CHANCES = np.full((2, 4000), 0.2, np.float32)
LOGITS = np.log(np.float32([[1, 1e-30, 4]]))


@pytest.mark.parametrize(
    ("call", "x", "dtype", "mean", "deviation"),
    [
        ("RandomUniform<seed=1.0, shape=[2, 4000], low=1.0, high=4.0>()", CHANCES, "float32", 2.5, 0.75**0.5),
        ("RandomUniformLike<seed=1.0, dtype=11>(x)", CHANCES, "float64", 0.5, 12**-0.5),
        ("RandomNormal<seed=1.0, shape=[2, 4000], dtype=10>()", CHANCES, "float16", 0, 1),
        ("RandomNormalLike<seed=1.0, mean=3.0, scale=0.5>(x)", CHANCES, "float32", 3, 0.5),
        ("Bernoulli<seed=1.0>(x)", CHANCES, "float32", 0.2, 0.4),
        ("Multinomial<seed=1.0, sample_size=8000>(x)", LOGITS, "int32", 1.6, 0.8),
    ],
)
def test_distributions(call, x, dtype, mean, deviation):
    model = model_of(f"y = {call}", {"x": x})
    for (y,) in (canon.run(canonical(model), {"x": x}), converted(model)({"x": x})):
        assert (y.dtype, y.size) == (dtype, 8000)
        assert [y.mean(dtype=float), y.std(dtype=float)] == pytest.approx([mean, deviation], abs=0.04)


def test_dropout_drops_nothing_outside_training():
    x = floats(2, 3)
    check("y, mask = Dropout<ratio=0.9>(x)", 7, x=x, want=x)
    check("z, y = Dropout(x, ratio)", x=x, ratio=np.float32(0.9), want=np.ones(x.shape, bool))


def test_dropout_in_training_is_refused():
    with pytest.raises(canon.CanonError, match=r"model\.eval"):
        canonical(model_of('y = Dropout(x, "", training)', {"x": floats(3)}, training=np.array(True)))
