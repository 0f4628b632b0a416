"""Takes a small graph through the npu target."""

import tempfile
from pathlib import Path

import canon
from canon.bundles.bundle import open_bundle
from canon.legalization.passes import fit_copy
from canon.legalization.profile import Profile
from canon.legalization.profile_rules import ProfileRules
from canon.targets.npu import Npu
from tests.support.graphs import assert_same, random_feeds
from tests.targets.npu.audit import PADDLE_LITE, audit_bundle

SAMPLES = Path(__file__).with_name("samples")


def device(*ops, **settings):
    """The rules of a float32 device with these ops."""
    return {"dtypes": ["float32"], **settings, "ops": {op: {} for op in ops} | settings.get("ops", {})}


def write_bundle(graph, folder, rules=None):
    target = Npu(device=rules and ProfileRules(Profile(version=1, **rules)))
    done = fit_copy(graph, target, canon.Options())
    target.write(done.graph, done.fit, folder)
    return done.fit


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
