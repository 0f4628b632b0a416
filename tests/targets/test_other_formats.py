"""Targets that write something other than ONNX."""

import json
import subprocess
import sys

import pytest

import canon
from canon import registry
from canon.errors import OptionError, OutputError
from canon.formats.base import Format
from canon.legalization.passes import legalize, lower
from canon.legalization.target import BaseTarget
from canon.primitives.elementwise import Exp
from tests.support.graphs import build

MODEL = "examples/digits/model"


class Text(Format):
    suffix = ".listing"

    def probe(self, node, target):
        pass

    def lower(self, graph, target, fit):
        return str(graph)

    def save(self, program, output, inputs, progress):
        output.write_text(program, encoding="utf-8")
        return [output]

    def describe(self, path):
        raise NotImplementedError


class Listing(BaseTarget):
    format = Text()


@pytest.fixture(autouse=True)
def listing(monkeypatch):
    monkeypatch.setitem(registry.targets.load(), "listing", Listing)


def test_the_suffix_chooses_the_target(tmp_path):
    report = canon.convert(MODEL, tmp_path / "m.LISTING", report=tmp_path / "report.json")
    assert report.output.read_text(encoding="utf-8").startswith("graph(")
    assert report.opset is None and "opset" not in str(report).replace(str(tmp_path), "")
    assert json.loads((tmp_path / "report.json").read_bytes()) == {"target": "listing", "opset": None, "version": 1}


def test_an_opset_is_refused(tmp_path):
    with pytest.raises(OptionError, match="has no opset"):
        canon.convert(MODEL, tmp_path / "m.listing", 17)


@pytest.mark.parametrize(("name", "target"), [("m.onnx", "listing"), ("m.rknn", "listing"), ("m.tflite", "standard")])
def test_a_suffix_may_not_promise_another_format(tmp_path, name, target):
    with pytest.raises(OutputError, match="promises"):
        canon.convert(MODEL, tmp_path / name, target=target)
    assert not list(tmp_path.iterdir())


def test_the_default_route_imports_no_other_target(tmp_path):
    script = "import sys, canon; canon.convert(*sys.argv[1:]); assert 'canon.targets.npu' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, MODEL, tmp_path / "m.onnx"], check=True)


def test_the_sizes_that_a_refusal_suggests_are_usual_ones(tmp_path):
    graph = build(lambda b, x: b.relu(x), x="float32[n, 3, 48, w]")
    with pytest.raises(OptionError, match="--input-shape x=1,3,48,224 "):
        canon.convert(graph, tmp_path / "m.onnx", target="rknn")


@pytest.mark.parametrize("passes", [(legalize,), (legalize, lower)])
def test_a_graph_is_lowered_once(tmp_path, passes):
    lowered = []

    class Counting(Text):
        def lower(self, graph, target, fit):
            lowered.append(graph)
            return "program"

    report = canon.convert(MODEL, tmp_path / "m.listing", target=Listing().replace(format=Counting(), passes=passes))
    assert (len(lowered), report.output.read_bytes()) == (1, b"program")


def test_a_primitive_with_a_meaning_of_its_own_inherits_no_lowering():
    class Same(Exp):
        pass

    class Other(Exp):
        def to_onnx(self, out, x):
            return out.node("Log", x)

    table = canon.Lowerings("the listing has no line")
    table(Exp)(lambda op, out, x: f"exp({x})")
    assert table.apply(Same(), None, "x") == "exp(x)"
    with pytest.raises(canon.NoLowering, match="the listing has no line for Other"):
        table.apply(Other(), None, "x")
