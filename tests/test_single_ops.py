"""Every handler, in both dialects, against outputs that Paddle computed."""

from collections import defaultdict

import pytest

from tests.support.cases import check_case, single_op_names

CASES_BY_OP = defaultdict(list)
for name in single_op_names():
    CASES_BY_OP[name.partition(".")[0]].append(name)


@pytest.mark.parametrize("engine", ["onnx", "numpy"])
@pytest.mark.parametrize("op", CASES_BY_OP)
def test_gives_paddles_answer(single_ops, op, engine):
    for name in CASES_BY_OP[op]:
        try:
            check_case(single_ops / name, engine)
        except Exception as error:
            raise AssertionError(f"{name}: {error}") from error
