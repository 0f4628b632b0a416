"""Each op offers the flag that ends the model before it, if the model then converts."""

import numpy as np
import pytest

from tests.support.programs import Pir
from tests.tools.viewer.support import box, details, find, lit, onnx_file, run, section

BEFORE = "To end the model before"


def offer(page):
    flag = page.locator("#details h3", has_text=BEFORE).locator("xpath=following-sibling::*[1][self::div]/span")
    return flag.text_content() if flag.count() else None


def converts(model, tmp_path, *flags):
    return run("convert", model, "-o", tmp_path / "out" / "cut", *flags).exit_code == 0


def test_any_op_offers_all_its_operands(visit, tmp_path):
    body = "a = Sin(x) b = Cos(x) c = Concat<axis = 0>(a, b, x) y = Tanh(c)"
    model = onnx_file(tmp_path / "m.onnx", f"(float[2] x) => (float[6] y) {{ {body} }}")
    page, original, canonical = visit(model)
    for pane in (original, canonical):
        box(pane, "Concat").click()
        assert offer(page) == "--outputs a,b,x"
    assert converts(model, tmp_path, *offer(page).split())
    box(original, "Sin").click()
    assert BEFORE not in details(page)

    # ncnn cannot give an input back.
    page, original, _ = visit(model, "--target", "ncnn")
    box(original, "Concat").click()
    assert offer(page) == "--outputs a,b" and converts(model, tmp_path, "--target", "ncnn", *offer(page).split())


def test_a_fused_op_offers_what_comes_before_all_its_parts(visit, tmp_path):
    graph = "(float[2, 2] x) => (float[2, 2] y) { a = Sin(x) p = MatMul(a, w) y = Add(p, b) }"
    page, _, canonical = visit(
        onnx_file(tmp_path / "m.onnx", graph, w=np.float32([[1, 2], [3, 4]]), b=np.float32([1, 2]))
    )
    box(canonical, "Gemm").click()
    assert offer(page) == "--outputs a"


@pytest.mark.parametrize(
    ("ops", "flags", "exit_code", "offered"),
    [
        (["relu", "unheard_of", "sin", "unheard_of"], [], 1, [True, False, False]),
        (["relu", "nonzero", "abs", "sign"], ["--target", "ipu"], 0, [True, False, False]),
        # The target never sees this model, whose last op has no handler.
        (["relu", "nonzero", "abs", "unheard_of"], ["--target", "ipu"], 1, [True, False, False]),
        (["relu", "as_complex", "as_real", "sin"], [], 0, [True, False, True]),
    ],
    ids=["no handler", "refused", "both", "complex"],
)
def test_the_flag_is_offered_just_where_it_converts(visit, tmp_path, ops, flags, exit_code, offered):
    model = Pir()
    value = model.input("x", [4, 2])
    for op in ops:
        value = model.op(op, value, type_=("float32", [4, 2]))
    folder = model.output(value).save(tmp_path / "m")
    page, paddle, _ = visit(folder, *flags, exit_code=exit_code)
    for number, is_offered in enumerate(offered, 2):
        paddle.locator(".box.op").nth(number - 1).click()
        assert offer(page) == (f"--outputs v{number}" if is_offered else None)
        assert ("would not convert" in section(page, BEFORE).text_content()) != is_offered
        assert converts(folder, tmp_path, *flags, "--outputs", f"v{number}") == is_offered


def test_in_place_of_the_flag_a_link_leads_to_the_op_in_the_way(visit, tmp_path):
    model = Pir()
    value = model.op("sin", model.op("unheard_of", model.op("relu", model.input("x", [3]))))
    page, paddle, _ = visit(model.output(value).save(tmp_path / "m"), exit_code=1)
    find(page, "pd_op.sin")
    assert "--outputs" not in details(page)
    page.locator("#details button.row", has_text="unheard_of").first.click()
    assert lit(paddle) == ["unheard_of"] and offer(page) == "--outputs v2"
