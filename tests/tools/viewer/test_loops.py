"""The inputs and outputs of sub-graphs, and the ops that leave them."""

import numpy as np
import pytest

from tests.tools.viewer.support import box, details, lit, onnx_file, press, rows, section

COUNTED = """(float[2] x, float[2] z) => (float[2] y, float[2] unused) {
    scaled = Tanh(z)
    unused_start = Cos(x)
    dropped, y = Loop(trips, , unused_start, x) <body = body (int64 trip, bool go, float[2] idle, float[2] state)
        => (bool again, float[2] idle_after, float[2] after) {
        again = Identity(go)
        idle_after = Cos(idle)
        alike = Exp(scaled)
        turned = Sin(state)
        after = Mul(turned, alike)
    }>
    unused = Abs(x)
}"""


def ends(pane):
    return pane.locator(".box.input .kind, .box.output .kind").all_text_contents()


@pytest.fixture
def in_loop(visit, tmp_path):
    page, original, canonical = visit(onnx_file(tmp_path / "m.onnx", COUNTED, trips=np.array(50)))
    original.locator("select").select_option(index=1)
    press(page, "f")
    return page, original, canonical


@pytest.mark.parametrize("format_", ["pir", "legacy"])
def test_each_input_and_output_of_a_loop_has_a_name_and_lights_its_counterpart(visit, single_ops, format_):
    page, paddle, canonical = visit(single_ops / "ops" / f"while.fed_count_five.{format_}" / "model")
    page.set_viewport_size({"width": 2400, "height": 900})
    paddle.locator("select").select_option(index=1)
    names = ends(canonical)
    assert "condition" in names and len(set(names)) == len(names) > 4 and set(names) <= set(ends(paddle))
    for name in names:
        box(canonical, name).click()
        assert lit(paddle) == [name]


@pytest.mark.parametrize("name", ["state", "next state", "trip", "condition"])
def test_they_are_matched_though_canon_drops_some_and_moves_the_others(in_loop, name):
    _, original, canonical = in_loop
    for pane, other in ((original, canonical), (canonical, original)):
        box(pane, name).click()
        assert lit(other) == [name]


def test_one_that_canon_dropped_says_so(in_loop):
    page, original, canonical = in_loop
    box(original, "idle").click()
    assert not lit(canonical) and "does without it" in details(page)


def test_an_op_that_was_moved_out_of_a_loop_says_so(in_loop):
    page, original, canonical = in_loop
    assert "Moved out of a loop: 1 op" in details(page)
    box(canonical, "alike").click()
    assert lit(original) == ["Exp"] and "alike" in section(page, "From outside").text_content()
    original.locator(".box:has(.badge.moved)").click()
    assert "Moved out of a loop" in details(page) and rows(page, "Became")[0][0] == "Exp"
    assert canonical.locator("select").input_value() == "main graph"
    box(original, "Sin").click()
    assert "Moved" not in details(page)
