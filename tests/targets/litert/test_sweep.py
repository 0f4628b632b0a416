"""A seeded share of the single-op cases and of the random graphs, on LiteRT itself."""

import pytest

from tests.support.cases import ROOT
from tests.sweep.drawn import draw_graph, judge_graph
from tests.sweep.judging import Judge

pytest.importorskip("ai_edge_litert")


@pytest.fixture(scope="module")
def judge():
    with Judge("litert") as judge:
        yield judge


@pytest.mark.parametrize("name", ["topk.nan_is_largest.pir", "matrix_nms.boxes_inside_out.pir"])
def test_nan_is_kept(judge, name):
    assert judge(ROOT / "tests" / "cases" / "regressions" / name) == ("pass", "")


def test_chains(judge):
    outcomes = {seed: judge_graph(judge, *draw_graph("Chain", seed)) for seed in range(0, 160, 2)}
    assert {seed: found for seed, found in outcomes.items() if found[0] != "pass"} == {}
