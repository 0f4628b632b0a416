"""Cases that the differential test once found canon wrong on. Their outputs are Paddle's."""

from pathlib import Path

import pytest

from tests.support.cases import check_case
from tests.support.graphs import OLDEST_ONNXRUNTIME

CASES = sorted(path.parent for path in Path(__file__).parent.glob("cases/regressions/*/case.json"))


@pytest.mark.parametrize("engine", ["onnx", "numpy"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_gives_paddles_answer(case, engine):
    if OLDEST_ONNXRUNTIME and engine == "onnx" and case.name in ("topk.nan_is_largest.pir", "nanmedian.plain.pir"):
        pytest.xfail("this onnxruntime's TopK does not order NaN")
    check_case(case, engine)


@pytest.mark.parametrize("opset", [11, 21])
def test_any_of_nothing_is_false(opset):
    check_case(Path(__file__).parent / "cases/regressions/any.of_nothing.pir", "onnx", opset)
