"""A Paddle case that is written as ONNX, read back and written again still gives Paddle's answer.

A seeded share of the cases runs by default, and all of them with CANON_ROUND_TRIP=all.
"""

import json
import os
import random

import numpy as np
import pytest

import canon
from tests.support.cases import ROOT, case_names, runs, single_op_names, unpack_cases
from tests.support.graphs import OLDEST_ONNXRUNTIME, assert_same, build, kinds, onnx_runner

FAMILIES = sorted(ROOT.glob("tests/cases/families/*.tar.xz"))
REGRESSIONS = ROOT / "tests" / "cases" / "regressions"
CASES = [
    *(("single_ops", name) for name in sorted(single_op_names())),
    *((archive.name, name) for archive in FAMILIES for name in sorted(case_names(archive))),
    *(("regressions", spec.parent.name) for spec in sorted(REGRESSIONS.glob("*/case.json"))),
]
SHARES = {17: len(CASES) if os.environ.get("CANON_ROUND_TRIP") == "all" else 200, 11: 100, 23: 100}
CHOSEN = [(opset, *case) for opset, share in SHARES.items() for case in random.Random(opset).sample(CASES, share)]


@pytest.fixture(scope="module")
def folders(single_ops, tmp_path_factory):
    families = {archive.name: unpack_cases(archive, tmp_path_factory.mktemp("family")) for archive in FAMILIES}
    return {"single_ops": single_ops, "regressions": REGRESSIONS, **families}


@pytest.mark.parametrize(("opset", "folder", "name"), CHOSEN)
def test_gives_paddles_answer(folders, tmp_path, opset, folder, name):
    if OLDEST_ONNXRUNTIME and name in ("topk.nan_is_largest.pir", "nanmedian.plain.pir"):
        pytest.xfail("this onnxruntime's TopK does not order NaN")
    case, first, second = folders[folder] / name, tmp_path / "first.onnx", tmp_path / "second.onnx"
    canon.convert(case / "model", first, opset=opset)
    canon.convert(first, second, opset=opset)
    spec, run = json.loads((case / "case.json").read_bytes()), onnx_runner(second)
    for feeds, want in runs(case):
        assert_same(run(feeds), want, spec["rtol"], spec["atol"])


@pytest.mark.parametrize("opset", [11, 17, 23])
@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
@pytest.mark.parametrize(
    "checked",
    [
        lambda b, x: b.require_at_least(x, x.shape[0], 3, "it is long"),
        lambda b, x: b.require(x, b.reduce("sum", b.create_cast(x, "float32")) > 2.5, "it is large"),
    ],
)
def test_a_run_time_check_survives(tmp_path, checked, dtype, opset):
    first, second = tmp_path / "first.onnx", tmp_path / "second.onnx"
    canon.export(build(checked, x=f"{dtype}[n]"), first, opset=opset)
    assert kinds(canon.optimize(canon.canonicalize(canon.load(first))))[-1] == "Require"
    canon.convert(first, second, opset=opset)
    run = onnx_runner(second)
    assert_same(run({"x": np.ones(3, dtype)}), [np.ones(3, dtype)])
    with pytest.raises(Exception, match="Reshape"):
        run({"x": np.ones(2, dtype)})
