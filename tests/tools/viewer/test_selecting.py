"""Selecting, searching, the keyboard and the details."""

import pytest

from tests.support.programs import Pir
from tests.tools.viewer.support import MODEL, box, details, find, lit, press, residual_stack

FOCUS_RING = "getComputedStyle(document.activeElement).outlineStyle"


def test_selecting_an_op_lights_up_what_it_became_and_the_reverse(visit):
    page, paddle, canonical = visit(MODEL)
    box(paddle, "batch_norm_").click()
    assert lit(canonical) == ["Conv"]
    assert "epsilon" in details(page) and "float32[?, 8, 28, 28]" in details(page)
    canonical.locator(".box.lit").click()
    assert lit(paddle) == ["batch_norm_", "conv2d"]


def test_search_reaches_an_op_that_is_folded_away(visit, tmp_path):
    model = Pir()
    value = model.input("x", [3])
    for op in [*["sin"] * 300, "tanh"]:
        value = model.op(op, value)
    page, paddle, canonical = visit(model.output(value).save(tmp_path / "m"))
    page.fill("#search", "TANH")
    assert page.inner_text("#status") == "2 found"
    page.press("#search", "Enter")
    assert (lit(paddle), lit(canonical)) == (["tanh"], ["Tanh"])
    assert 0 < canonical.locator(".box.lit").bounding_box()["y"] < 900


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("op 1", "sin"),
        ("op 12, pd_op.softmax, on float32[3]", "softmax"),
        ("pd_op.softmax", "softmax"),
        ("%v13", "softmax"),
        ("'v2'", "sin"),
        # A literal has no box of its own.
        ("op 13", "reshape"),
    ],
)
def test_search_takes_names_as_canon_prints_them(visit, tmp_path, query, found):
    model = Pir()
    value = model.input("x", [3])
    for op in ["sin", *["cos"] * 10]:
        value = model.op(op, value)
    value = model.op("reshape", model.op("softmax", value, axis=-1), model.ints(3, 1))
    page, paddle, _ = visit(model.output(value).save(tmp_path / "m"), "--stage", "frontend")
    find(page, query)
    assert lit(paddle) == [found] and page.inner_text("#status") == "1 of 1"


def test_the_keys_that_the_hint_names_go_to_the_next(visit, tmp_path):
    page, _, _ = visit(residual_stack(tmp_path / "m", 3))
    page.fill("#search", "relu")
    assert "Enter in the search box, or N outside it" in details(page)
    press(page, "Enter", "Enter")
    assert page.inner_text("#status") == "2 of 6"
    press(page, "Tab", "n")
    assert page.inner_text("#status") == "3 of 6"


def test_markup_in_names_stays_text(visit, tmp_path):
    name = "</script><b id=bold>/*data*/&amp;<!--"
    model = Pir()
    folder = model.output(model.op("relu", model.input(name, [3]), struct_name=name + "x")).save(tmp_path / "m")
    page, paddle, _ = visit(folder)
    paddle.locator(".box.op").click()
    assert details(page).count(name) == 2
    assert page.locator("#bold").count() == 0


def test_the_keyboard_walks_unfolds_and_follows_links(visit, tmp_path):
    page, paddle, canonical = visit(residual_stack(tmp_path / "m", 20))
    press(page, "ArrowDown", "ArrowDown", "ArrowDown")
    assert lit(paddle) == lit(canonical) == ["Layer_1"]
    press(page, "ArrowRight", "ArrowRight", "ArrowDown")
    assert (lit(paddle), lit(canonical)) == (["relu"], ["Relu"])
    press(page, "ArrowLeft", "ArrowLeft")
    assert lit(paddle) == ["Layer_1"] and not paddle.locator(".frame").count()

    press(page, "End", "d", "Tab", "Tab", "Tab", "Enter")
    assert page.inner_text("#details h2") == "add" and lit(canonical) == ["Add"]
    press(page, "d", "ArrowUp")
    assert lit(paddle) == ["tanh"]
    press(page, "/", *"linear_7.", "Enter")
    assert lit(paddle) == ["matmul"] and "Layer_3" in details(page)
    press(page, "Escape")
    assert page.inner_text("#details h2") == "Overview"


def test_tab_reaches_every_control_and_shows_where_it_is(visit, tmp_path):
    page, _, _ = visit(residual_stack(tmp_path / "m", 20))
    controls = page.locator("button:visible, input, .view")
    controls.evaluate_all("all => all.forEach(control => control.onfocus = () => control.dataset.reached = '')")
    page.focus("#search")
    for _ in range(controls.count()):
        assert page.evaluate(FOCUS_RING) == "solid"
        press(page, "Tab")
    assert page.locator("[data-reached]").count() == controls.count()


def test_the_details_start_at_their_top(visit):
    page, paddle, _ = visit(MODEL)
    page.set_viewport_size({"width": 1400, "height": 400})
    panel = page.locator("#details")
    box(paddle, "conv2d").click()
    for _ in range(2):
        assert panel.evaluate("panel => (panel.scrollTop = 100, panel.scrollTop)") == 100
        press(page, "ArrowDown")
        assert panel.evaluate("panel => panel.scrollTop") == 0
