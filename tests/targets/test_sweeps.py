"""A seeded share of each sweep, on every runtime that is installed. tests/sweep/refused/ has what may be refused."""

import random

import pytest

from tests.sweep.drawn import KINDS, draw_edge, draw_graph, judge_graphs
from tests.sweep.judging import Judge
from tests.sweep.refusals import unexpected

# Each has its target, its further options, and how many cases it takes. WebGPU on a CPU is slow.
SWEEPS = {
    "onnxruntime": ("onnxruntime", {}, 40),
    "openvino": ("openvino", {}, 60),
    "mnn": ("mnn", {}, 60),
    "tract": ("tract", {}, 60),
    "opencv": ("opencv", {}, 60),
    "litert": ("litert", {}, 200),
    "ncnn": ("ncnn", {}, 120),
    "ncnn without a batch": ("ncnn", {"target_options": {"batch": False}}, 120),
    "tensorrt": ("tensorrt", {"dynamic": True}, 50),
    "web": ("web", {"dynamic": True}, 20),
}


@pytest.fixture(scope="module", params=SWEEPS)
def sweep(request):
    target, options, count = SWEEPS[request.param]
    with Judge.or_skip(target, **options) as judge:
        yield judge, count


def test_single_ops(sweep, single_ops):
    judge, count = sweep
    cases = random.Random(0).sample(sorted(spec.parent for spec in single_ops.glob("*/*/case.json")), count)
    assert unexpected(judge.target.name, {judge.name_of(case): judge(case) for case in cases}) == {}


@pytest.mark.parametrize("draw", [draw_graph, draw_edge])
def test_chains(sweep, draw):
    judge, count = sweep
    graphs = {f"{draw.__name__} Chain {seed}": draw("Chain", seed) for seed in _seeds(judge, count // 2)}
    assert unexpected(judge.target.name, judge_graphs(judge, graphs)) == {}


def test_each_primitive_at_its_edges(sweep):
    judge, count = sweep
    draws = [(kind, seed) for kind in KINDS for seed in _seeds(judge, 2)]
    # Each draw has its own lot, so that a new primitive does not change which of the others are taken.
    chosen = sorted(draws, key=lambda draw: random.Random(str(draw)).random())[: 2 * count]
    graphs = {f"draw_edge {kind} {seed}": draw_edge(kind, seed) for kind, seed in chosen}
    assert unexpected(judge.target.name, judge_graphs(judge, graphs)) == {}


def _seeds(judge, count):
    """Odd seeds have dynamic sizes."""
    return range(0, 2 * count, 2) if judge.target.needs_fixed_inputs else range(count)
