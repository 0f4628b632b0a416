"""What is done only once, or in blocks, gives what it would give otherwise."""

import itertools
import math

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import canon
from canon.files.source import File, Source
from canon.passes.int8.calibration import Observed
from canon.pipeline import stages
from canon.primitives import conv
from canon.primitives.activation import PRelu
from canon.runtimes.onnxruntime import OnnxRuntime
from canon.runtimes.timing import time_in_turns
from canon.tools.original import copy_original
from tests.patterns.checks import weights
from tests.support.graphs import assert_same, build, random_feeds, run_onnx
from tests.support.onnx_models import parse
from tests.targets.test_profiles import profile


def test_all_targets_are_asked_with_few_lowerings_and_answer_as_each_alone(monkeypatch, tmp_path):
    graph = build(lambda b, x: b.cumsum(b.abs(x), 1) @ b.create_const(weights(4, 3)), x="float32[n, 4]")
    canon.export(graph, path := tmp_path / "model.onnx")
    lowered, canonicalize = [], stages.canonicalize
    monkeypatch.setattr(stages, "canonicalize", lambda graph: lowered.append(graph) or canonicalize(graph))
    together = canon.inspect(path, target="all").targets
    assert len(lowered) == len(set(lowered)) < len(together) / 2
    assert together == [canon.inspect(path, target=verdict.name).target for verdict in together]


def test_a_profile_tells_apart_ops_that_differ_only_in_a_constant(tmp_path):
    path = profile(tmp_path, 'lacks = []\n[[faults]]\nops = ["PRelu"]\nreason = "is off"\nattributes.slope.min = 5')

    def layers(b, x):
        slopes = [1.0, 2.0], [6.0, 7.0], [2.0, 3.0]
        return [b.create_base_op(PRelu, [x, b.create_const(np.float32(slope))]) for slope in slopes]

    canon.convert(build(layers, x="float32[3, 2]"), tmp_path / "model.onnx", target=path)
    assert [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node].count("PRelu") == 2


@pytest.mark.parametrize(("outputs", "groups"), [(2, 1), (4, 2), (4, 4), (8, 4)])
def test_convolution_in_blocks(monkeypatch, outputs, groups):
    monkeypatch.setattr(conv, "_BLOCK", 3000)
    op = conv.Conv(strides=(2, 1), pads=(1, 0, 1, 2), dilations=(1, 2), groups=groups)
    weight = weights(outputs, 4 // groups, 3, 2)
    graph = build(lambda b, x: b.create_base_op(op, [x, b.create_const(weight)]), x="float32[2, 4, 25, 9]")
    feeds = random_feeds(graph)
    assert_same(canon.run(graph, feeds), run_onnx(graph, feeds))


def test_rows_that_wait_count_in_the_covariance():
    rows = np.random.default_rng(0).normal(size=(21, 8)).astype(np.float32)
    observed = Observed(build(lambda b, x: x, x="float32[n, 8]").inputs[0], with_covariance=True)
    for sample in np.split(rows, 7):
        observed.add(sample, np.random.default_rng(0))
    np.testing.assert_allclose(observed.covariance(centred=True), np.cov(rows.T, bias=True), atol=1e-12)


@pytest.mark.parametrize(
    ("threads", "seconds", "runs"), [(1, 1 / 32, 10), (1, 0.125, 5), (4, 0.125, 10), (1, 1.0, 3), (1, 4.0, 2)]
)
def test_long_runs_are_timed_less_often(monkeypatch, threads, seconds, runs):
    class Counting(OnnxRuntime):
        def __init__(self):
            self.runs = 0

        def run(self, feeds):
            self.runs += 1

    file = Counting()
    monkeypatch.setenv("CANON_THREADS", str(threads))
    for clock in "process_time", "perf_counter":
        monkeypatch.setattr(f"time.{clock}", lambda: file.runs * seconds)
    assert (time_in_turns([file], {}, seconds=0), file.runs) == ([seconds], runs)


class Scripted:
    def __init__(self, *times):
        self.times, self.turns = itertools.cycle(times), 0

    def time(self, feeds):
        self.turns += 1
        return next(self.times)


def test_a_slow_file_takes_fewer_turns_than_the_others():
    files = [Scripted(0.01), Scripted(9.0, 3.0)]
    assert time_in_turns(files, {}, seconds=0) == [0.01, 3.0]
    assert [file.turns for file in files] == [5, 2]


@pytest.mark.parametrize(("other", "turns"), [([0.02], 10), ([math.nan], 10), ([0.02, *[0.03] * 9], 200)])
def test_timing_ends_once_every_figure_is_settled(other, turns):
    files = [Scripted(0.01, 0.05), Scripted(*other)]
    assert time_in_turns(files, {}, seconds=600)[0] == 0.01
    assert [file.turns for file in files] == [turns, turns]


def test_the_copy_of_an_original_has_every_weight_in_its_place(tmp_path):
    numbers = np.arange(1000)
    held = parse("() => (float[1000] a) { a = Identity(inner) }", inner=numbers.astype(np.float32)).graph
    model = parse("(bool c) => (float[1000] y) { z = Identity(c) }", raw=numbers * 2.0, small=numbers[:3])
    listed = [helper.make_tensor(f"list{kind}", kind, [1000], numbers**2) for kind in (1, 6, 7, 11)]
    model.graph.initializer.extend(listed)
    model.graph.node.append(helper.make_node("Constant", [], ["k"], value=numpy_helper.from_array(-numbers)))
    model.graph.node.append(helper.make_node("If", ["c"], ["y"], then_branch=held, else_branch=held))
    model.doc_string = "a field that canon does not know"
    source = Source(File("model.onnx", memoryview(model.SerializeToString())))
    assert onnx.load(copy_original(source, tmp_path)) == model
