"""A result's recorded shape is a hint. An input's or a weight's is binding."""

import numpy as np
import pytest

import canon
from canon.errors import ModelError
from tests.support.programs import Pir


@pytest.mark.parametrize("recorded", [[2**47, 4, 5], [2**62, 2**62], [32764], [0], [-7, 1]])
def test_a_results_recorded_shape_may_be_garbage(tmp_path, recorded):
    model = Pir()
    first = model.op("relu", model.input("x", [2]), type_=("float32", recorded))
    model.output(model.op("abs", first, type_=("float32", recorded))).save(tmp_path)
    (result,) = canon.run(canon.canonicalize(canon.load(tmp_path)), {"x": np.float32([-1, 2])})
    assert result.tolist() == [0, 2]


def test_an_impossible_input_is_refused(tmp_path):
    model = Pir()
    model.output(model.op("relu", model.input("x", [2**47, 4]))).save(tmp_path)
    with pytest.raises(ModelError, match=r"'x' is declared as .* over canon's limit"):
        canon.load(tmp_path)
