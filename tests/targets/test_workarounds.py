"""Each workaround for a runtime's bug is needed: with it switched off, the runtime fails."""

import importlib.metadata
import pkgutil
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import canon
from canon.pipeline.choice import choose_target
from tests.sweep.judging import Judge
from tests.sweep.needed import RIGHT, outcome, witnesses_of

TARGETS = ["onnxruntime", "openvino", "mnn", "tract", "opencv", "ncnn", "litert", "web", "rknn"]


def workarounds_of(target):
    return [workaround.name for workaround in choose_target(canon.Options(target=target)).workarounds]


@pytest.mark.parametrize("target", TARGETS)
def test_every_workaround_has_a_name_of_its_own_and_a_witness(target):
    names = workarounds_of(target)
    inherited = set(workarounds_of("onnxruntime")) if target == "web" else set()
    assert len(set(names)) == len(names)
    assert set(names) - inherited <= set(witnesses_of(target)) <= set(names)


def skip_where_the_bug_is_absent(witness):
    if flag := witness.get("processor"):
        about = Path("/proc/cpuinfo")
        if not about.exists() or flag not in about.read_text(encoding="utf-8").split():
            pytest.skip(f"the bug needs a processor with {flag}")
    if "releases" in witness:
        releases = Requirement(witness["releases"])
        if importlib.metadata.version(releases.name) not in releases.specifier:
            pytest.skip(f"the bug is in {releases}")


@pytest.fixture(scope="module")
def judges():
    """A runtime takes long to start, so one serves all the witnesses that ask for the same."""
    started = {}
    yield started
    for judge in started.values():
        judge.runtime.close()


@pytest.mark.parametrize(("target", "name"), [(target, name) for target in TARGETS for name in witnesses_of(target)])
def test_the_runtime_fails_without_it(target, name, judges, single_ops, monkeypatch):
    witness = witnesses_of(target)[name]
    runtime, options = witness.get("runtime"), witness.get("options", {})
    for variable, value in witness.get("environment", {}).items():
        monkeypatch.setenv(variable, value)
    key = target, runtime, repr(options), repr(witness.get("environment"))
    if key not in judges:
        judges[key] = Judge.or_skip(target, runtime=runtime and pkgutil.resolve_name(runtime), patience=30, **options)
    judge = judges[key]
    found, detail = outcome(judge, judge.target, witness["case"], single_ops)
    assert found in RIGHT, detail
    skip_where_the_bug_is_absent(witness)
    assert outcome(judge, judge.target.without(name), witness["case"], single_ops)[0] in ("wrong", "broken")
    if target == "mnn":  # Some of its bugs damage the heap, which a later file would pay for.
        judge.runtime.close()
