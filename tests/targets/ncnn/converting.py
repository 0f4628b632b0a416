"""Takes a small graph to ncnn's files, and runs them."""

from collections import Counter

import numpy as np
import pytest

import canon
from canon.formats.ncnn.reading import read_ports
from canon.primitives.conv import Conv
from canon.runtimes.ncnn import Ncnn
from tests.support.graphs import assert_same, random_feeds
from tests.targets.ncnn.builds import BUILDS, OnBuild

# What the report of each file said.
LEAST_RELEASES = {}


def weight(b, *shape):
    return b.create_const(np.random.default_rng(b.graph.next_id).standard_normal(shape) / 4, "float32")


def conv(b, x, outputs, kernel=3, groups=1):
    op = Conv(strides=(1, 1), pads=(kernel // 2,) * 4, dilations=(1, 1), groups=groups)
    return b.create_base_op(op, [x, weight(b, outputs, x.shape[1] // groups, kernel, kernel), weight(b, outputs)])


def converted(graph, folder, **options):
    path = folder / "model.param"
    LEAST_RELEASES[path] = canon.convert(graph, path, **options).target_report["least_release"]
    return path


def layers(path):
    """Count the layers that the outputs are computed with. A Split's second input is only a check."""
    makers = {}
    for line in path.read_text(encoding="utf-8").splitlines()[2:]:
        kind, name, inputs, outputs, *blobs = line.split()
        read, made = blobs[: int(inputs)], blobs[int(inputs) :][: int(outputs)]
        before = {(kind, name)}.union(*(makers[blob] for blob in (read[:1] if kind == "Split" else read)))
        makers |= dict.fromkeys(made, before)
    needed = set().union(*(makers[name] for name in read_ports(path).outputs))
    return Counter(kind for kind, _ in needed if kind not in ("Input", "Split", "MemoryData"))


def nets(path):
    """Load a file on the installed ncnn, and then on each other build that it is meant for."""
    pytest.importorskip("ncnn")
    yield Ncnn(path)
    yield from (OnBuild(path, build=build) for build in BUILDS if not build.isdigit() or build >= LEAST_RELEASES[path])


def assert_runs(graph, path, *runs, **tolerance):
    """One file gives what the interpreter gives, for each of these feeds, or else for random ones."""
    runs = runs or [random_feeds(graph, n=1, h=5, w=7), random_feeds(graph, n=1, h=16, w=8)]
    for net in nets(path):
        for feeds in runs:
            assert_same(net.run(feeds), canon.run(graph, feeds), **tolerance)


def assert_fails(path, *runs):
    """Each run fails with a status, and does not crash."""
    for net in nets(path):
        for feeds in runs:
            with pytest.raises(canon.CanonError, match="status"):
                net.run(feeds)
