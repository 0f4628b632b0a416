"""Releases read the TOML files in `samples/`, and wrote the reports. tests/targets/npu has the rest."""

import json
from pathlib import Path

import onnx
import pytest

import canon
from canon.legalization.profile import read_profile
from tests.support.cases import DIGITS

SAMPLES = Path(__file__).with_name("samples")


def as_far_as(old, new):
    """Leave out the keys that have been added since."""
    if isinstance(old, dict):
        return {key: as_far_as(value, new[key]) for key, value in old.items()}
    if isinstance(old, list):
        return [as_far_as(*pair) for pair in zip(old, new, strict=True)]
    return new


@pytest.mark.parametrize(
    ("target", "settings"), [("ipu", {"file": SAMPLES / "ipu-options-v1.toml"}), ("cpu", {}), ("npu", {})]
)
def test_a_report_still_says_all_that_version_1_did(tmp_path, target, settings):
    options = {"input_shapes": {"image": (1, 1, 28, 28)}, "target": target, "target_options": settings}
    canon.convert(DIGITS / "model", tmp_path / "model", report=tmp_path / "report.json", **options)
    old = json.loads((SAMPLES / f"{target}-report-v1.json").read_bytes())
    assert as_far_as(old, json.loads((tmp_path / "report.json").read_bytes())) == old


def test_a_profile_of_version_3_still_holds(tmp_path):
    profile = SAMPLES / "profile-v3.toml"
    assert [(fault.name, fault.seen_on) for fault in read_profile(profile).faults] == [("gemm_drops_its_bias", "2.1")]
    written = canon.convert(DIGITS / "model", tmp_path / "model.onnx", target=profile).output
    assert [node.op_type for node in onnx.load(written).graph.node][-3:] == ["MatMul", "Add", "Softmax"]
