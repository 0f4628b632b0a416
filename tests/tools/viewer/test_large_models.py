"""Blocks, the layout, and finding one's way."""

import itertools

import numpy as np
import pytest

import canon
from canon.tools.viewer.blocks import Block, Outline
from tests.support.programs import Pir
from tests.tools.viewer.support import box, details, find, lit, press, residual_stack, section

BOXES = "all => all.map(rect => rect.getBoundingClientRect().toJSON())"


def rectangles(pane):
    return pane.locator(".box rect:not(.pile)").evaluate_all(BOXES)


def tangle(folder, count):
    """Sums of random earlier tensors, in layers that ignore the flow."""
    model, rng = Pir(), np.random.default_rng(0)
    values = [model.input("x", [3])]
    for number in range(count):
        scope = f"/Outer_{number // 30}/Inner_{number // 6}/"
        values.append(
            model.op("add", values[-1 - rng.integers(2) % len(values)], int(rng.choice(values)), struct_name=scope)
        )
    for value in values[-6:]:
        model.output(value)
    return model.save(folder)


@pytest.mark.parametrize(("named", "first"), [(True, "Layer 0-"), (False, "linear 0-")], ids=["layers", "weights"])
def test_a_large_model_opens_as_a_few_blocks_that_unfold(visit, tmp_path, named, first):
    page, paddle, canonical = visit(residual_stack(tmp_path / "m", 300, named))
    paddle.locator(".fit").click()
    blocks = paddle.locator(".box.block .kind").all_text_contents()
    assert 10 < len(blocks) < 40 and blocks[0].startswith(first) and not paddle.locator(".box.op").count()
    assert canonical.locator(".box.block .kind").all_text_contents() == blocks
    sizes = paddle.locator(".box.block .type").all_text_contents()
    assert sum(int(size.removesuffix(" ops")) for size in sizes) == 1500

    box(paddle, blocks[3]).dblclick()
    assert page.locator(".frame > .kind").all_text_contents() == [blocks[3]] * 2
    canonical.locator(".frame .sign").click()
    assert not page.locator(".frame").count()


def test_without_layer_names_blocks_end_where_one_tensor_crosses(tmp_path):
    frontend = canon.load(residual_stack(tmp_path / "m", 47, named=False))
    blocks = Outline(frontend).members(frontend)
    assert len(blocks) > 1 and all(isinstance(block, Block) for block in blocks)
    assert {block.members[-1].op.kind for block in blocks} == {"pd_op.add"}


def test_fit_shows_every_box_and_none_overlaps_another(visit, tmp_path):
    page, paddle, _ = visit(tangle(tmp_path / "m", 90))
    page.click("#unfold")
    press(page, "f")
    view, drawn = paddle.locator(".view").bounding_box(), rectangles(paddle)
    assert len(drawn) == 1 + canon.load(tmp_path / "m").count_ops() + 6
    assert all(view["y"] <= each["top"] and each["bottom"] <= view["y"] + view["height"] for each in drawn)
    for a, b in itertools.combinations(drawn, 2):
        assert a["right"] < b["left"] or b["right"] < a["left"] or a["bottom"] < b["top"] or b["bottom"] < a["top"]
    assert page.evaluate("panes.every(pane => pane.scene.strokes.every(stroke => stroke.top < stroke.bottom))")


def test_scrolling_never_gives_a_blank_screen(visit, tmp_path):
    """Below a wide fan, the graph goes on far to one side."""
    model = Pir()
    x = model.input("x", [3])
    for _ in range(20):
        model.output(last := model.op("sin", x))
    for _ in range(60):
        last = model.op("cos", last)
    page, paddle, _ = visit(model.output(last).save(tmp_path / "m"), "--stage", "frontend")
    for _ in range(8):
        assert rectangles(paddle)
        press(page, "PageDown")
    assert box(paddle, "fetch_name_20").is_visible()


def test_the_minimap_and_the_list_of_outputs_lead_to_the_end(visit, tmp_path):
    page, paddle, canonical = visit(residual_stack(tmp_path / "m", 60))
    assert not box(paddle, "y").count()
    minimap = paddle.locator(".minimap")
    minimap.click(position={"x": 20, "y": minimap.bounding_box()["height"] - 3})
    assert box(paddle, "y").is_visible() and box(canonical, "y").is_visible()

    assert "float32[1, 2]" in details(page)
    section(page, "Inputs").locator(".name").click()
    assert lit(paddle) == lit(canonical) == ["x"]


def test_going_to_an_op_zooms_in_far_enough_to_read_it(visit, tmp_path):
    page, paddle, canonical = visit(residual_stack(tmp_path / "m", 40))
    page.click("#unfold")
    press(page, "f")
    assert not paddle.locator(".kind").count()
    find(page, "op 199")
    assert (lit(paddle), lit(canonical)) == (["relu"], ["Relu"])
    for pane in (paddle, canonical):
        assert pane.locator(".box.lit rect").bounding_box()["height"] >= 52


def test_folding_never_leaves_the_panes_blank(visit, tmp_path):
    page, paddle, canonical = visit(residual_stack(tmp_path / "m", 100))
    page.click("#unfold")
    press(page, "f")
    page.click("#fold")
    assert paddle.locator(".box.block .kind").count() == canonical.locator(".box.block .kind").count() > 1
