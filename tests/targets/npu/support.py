"""Takes a small graph through the npu target."""

import tempfile
from pathlib import Path

import canon
from canon.legalization.profile import Profile, read_profile
from canon.targets.npu import BUILT_IN
from canon.targets.npu.bundle import open_bundle
from canon.targets.npu.target import BuiltInNpu, Npu
from tests.support.graphs import assert_same, random_feeds
from tests.targets.npu.audit import PADDLE_LITE, audit_bundle

SAMPLES = Path(__file__).with_name("samples")


def device(*ops, **settings):
    """The rules of a float32 device with these ops."""
    return {"dtypes": ["float32"], **settings, "ops": {op: {} for op in ops} | settings.get("ops", {})}


def write_bundle(graph, folder, rules=None):
    target = BuiltInNpu(read_profile(BUILT_IN)) if rules is None else Npu(Profile(version=1, **rules))
    fitted = graph.clone()
    fit = target.fit(fitted)
    target.write(fitted, fit, folder)
    return fit


def through_npu(graph, rules=None, runs=({},)):
    """Check the files and the numbers at these dynamic sizes. Give each part's device and ops, and the fit."""
    with tempfile.TemporaryDirectory() as scratch:
        fit = write_bundle(graph, Path(scratch), rules)
        layout = audit_bundle(Path(scratch), rules or PADDLE_LITE)
        bundle = open_bundle(scratch)
        for sizes in runs:
            feeds = random_feeds(graph, **sizes)
            assert_same(bundle.run(feeds), canon.run(graph, feeds))
    return layout, fit


def ops_on(side, layout):
    return [op for where, ops in layout if where == side for op in ops]


def reasons(fit):
    return {entry["op"]: entry["reason"] for entry in fit.report["host_ops"]}
