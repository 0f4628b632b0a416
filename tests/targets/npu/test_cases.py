"""Paddle's own models and outputs, through the built-in profile."""

import json

import numpy as np
import pytest

import canon
from canon.bundles.bundle import open_bundle
from tests.support.cases import DIGITS, runs, single_op_names
from tests.support.graphs import assert_same
from tests.targets.npu.audit import audit_bundle, audit_model
from tests.targets.npu.support import ops_on

CORE = [name for name in single_op_names() if name.startswith("core/")]


@pytest.mark.parametrize("op", sorted({name.partition(".")[0] for name in CORE}))
def test_core_cases_keep_the_rules_and_paddles_numbers(single_ops, tmp_path, builds, op):
    for number, name in enumerate(name for name in CORE if name.startswith(f"{op}.")):
        case, folder = single_ops / name, tmp_path / str(number)
        spec, trials = json.loads((case / "case.json").read_bytes()), list(runs(case))
        # A case is there in both dialects. One keeps its dynamic sizes, and the other has them fixed.
        fixed = {key: array.shape for key, array in trials[0][0].items()} if name.endswith(".legacy") else None
        canon.convert(case / "model", folder, target="npu", input_shapes=fixed)
        layout, bundle = audit_bundle(folder), open_bundle(folder)
        for feeds, want in trials if fixed is None else trials[:1]:
            assert_same(bundle.run(feeds), want, spec["rtol"], spec["atol"])
        if all(array.dtype == np.float32 and array.size for array in trials[0][0].values()):
            assert not {"MatMul", "Gemm"} & set(ops_on("host", layout)), name
    for model in builds:
        audit_model(model)


def test_a_whole_network_is_one_part(tmp_path):
    report = canon.convert(DIGITS / "model", tmp_path, target="npu", input_shapes={"image": (1, 1, 28, 28)})
    assert [side for side, _ in audit_bundle(tmp_path)] == ["npu"]
    assert report.target_report["flops"]["device_share"] == 1
    got = open_bundle(tmp_path).run({"image": np.load(DIGITS / "seven.npy")})
    assert_same(got, [np.load(DIGITS / "seven_expected.npy")])
