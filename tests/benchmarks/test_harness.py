import os
import re
import sys
from functools import partial

import numpy as np
import onnx
import pytest

import canon
from benchmarks import against, commands
from benchmarks.cases import difference
from benchmarks.large_model import WRITERS, large_case
from benchmarks.measure import ModelResults, Results
from benchmarks.probes import count_ops
from benchmarks.process import Failed, timed
from benchmarks.verdicts import TARGETS, holds
from tests.support.cases import DIGITS

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="the stopwatch needs wait4")


def checks(row, **models):
    return list(TARGETS[row].checks(Results({}, [row], models=models)))


def with_times(seconds):
    return ModelResults(1, runs={tool: [{"seconds": value}] for tool, value in seconds.items()})


def with_nodes(counts, wrong=()):
    files = {
        tool: {"ops": {"Add": count}, "problem": "wrong" if tool in wrong else None} for tool, count in counts.items()
    }
    return ModelResults(1, files=files)


def test_wall_time_is_held_against_the_faster_paddle2onnx_and_names_a_peer_that_is_ahead():
    times = {"canon": 1.0, "paddle2onnx-1.3.1": 2.0, "paddle2onnx-2.1.0": 9.0, "p2o": 0.5}
    (check,) = checks("time", resnet50=with_times(times))
    assert (check.against, check.holds, check.ahead) == ("paddle2onnx-1.3.1", True, ("p2o", 0.5))
    assert holds(checks("time", resnet50=with_times(times | {"canon": 1.1}))) is False
    assert holds(checks("time", bert_base=with_times(times))) is False


def test_a_tool_counts_only_where_it_is_right():
    counts = {"canon": 10, "p2o": 12, "p2o+onnxslim": 5}
    assert holds(checks("nodes", m=with_nodes(counts))) is False
    assert holds(checks("nodes", m=with_nodes(counts, wrong=["p2o+onnxslim"]))) is True
    assert holds(checks("nodes", m=with_nodes(counts, wrong=["p2o", "p2o+onnxslim"]))) is None
    assert holds(checks("nodes", m=with_nodes(counts, wrong=list(counts)))) is False


def test_latency_within_the_margin_on_every_model_can_still_miss_on_the_mean():
    close = ModelResults(1, latency={"canon": 1.04, "p2o": 1.0})
    assert [check.holds for check in checks("latency", a=close, b=close)] == [True, True, False]


def test_nodes_are_counted_inside_sub_graphs_and_without_constants(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (bool c, float x) => (float y) {
            y = If(c) <then_branch = t () => (float a) { a = Relu(x) },
                       else_branch = e () => (float b) { k = Constant<value = float {1}>() b = Relu(k) }>
        }""")
    onnx.save(model, tmp_path / "model.onnx")
    assert count_ops(tmp_path / "model.onnx") == {"Relu": 2, "If": 1}


def test_answers_must_agree_in_value_dtype_and_shape():
    want = np.array([100, 0], np.float32)
    assert difference(want + np.float32(0.05), want, 0, 1e-3) is None
    for got in (want + 1, want * np.nan, want.astype(np.float64), want[None]):
        assert difference(got, want, 0, 1e-3)


@posix_only
def test_peak_memory_is_the_commands_own(tmp_path):
    ballast = b"x" * 150_000_000
    small = timed([sys.executable, "-c", "pass"], tmp_path)
    large = timed([sys.executable, "-c", f"b'x' * {len(ballast)}"], tmp_path)
    assert small["peak_bytes"] < len(ballast) < large["peak_bytes"]


@posix_only
def test_a_command_that_fails_or_never_ends_is_a_failure(tmp_path):
    with pytest.raises(Failed, match="exit status 1: no such op"):
        timed([sys.executable, "-c", "raise SystemExit('no such op')"], tmp_path)
    with pytest.raises(Failed, match="stopped after"):
        timed([sys.executable, "-c", "while True: pass"], tmp_path, limit=1)
    assert not list(tmp_path.iterdir())


@posix_only
def test_the_other_checkout_is_the_one_that_runs(tmp_path, capsys):
    (tmp_path / "canon").mkdir()
    (tmp_path / "canon" / "__init__.py").touch()
    (tmp_path / "canon" / "cli.py").write_text("import sys\ndef main(): open(sys.argv[-1], 'w').close()", "utf-8")
    against.main([str(tmp_path), str(DIGITS / "model"), "--turns", "1"])
    assert capsys.readouterr().out.endswith("| no |\n")


@posix_only
def test_a_command_and_its_call_are_each_held_against_their_own_conversion(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("os.environ", os.environ.copy())
    np.savez(tmp_path / "0.npz", image=np.zeros((1, 1, 28, 28), np.float32))
    commands.main(["--only", "convert", "--only", "run", "--turns", "1", str(tmp_path), str(DIGITS / "model")])
    *_, convert, run = capsys.readouterr().out.splitlines()
    assert convert.count("(1.0)") == 2
    assert re.fullmatch(r"\| run \| [\d.]+ s \([\d.]+\), \d+ MB \| [\d.]+ s \([\d.]+\) \|", run)


@pytest.mark.parametrize("form", WRITERS)
def test_the_large_model_has_its_recorded_answer_in_each_form(tmp_path, form):
    case = large_case(tmp_path, form, layers=3, width=8)
    assert case.first_mistake(partial(canon.run, canon.canonicalize(canon.load(case.model)))) is None
