"""An OCR pipeline: its models, and the steps between them."""

import numpy as np
import pytest

from tests.tools.viewer.support import box, details, find, lit, onnx_file, rows, show

DET = "(float[n, 3, h, w] x) => (float[n, 1, h, w] y) { c = Conv(x, k) t = Tanh(c) y = Sigmoid(t) }"
REC = """(float[n, 3, 48, w] x) => (float[n, s, 4] y) {
    c = Conv<strides = [48, 8]>(x, k)
    m = ReduceMax<axes = [2], keepdims = 0>(c)
    t = Transpose<perm = [0, 2, 1]>(m)
    a = %s(t)
    y = Softmax(a)
}"""
CLS = """(float[n, 3, 48, 192] x) => (float[n, 2] y) {
    c = Conv(x, k)
    m = ReduceMax<axes = [2, 3], keepdims = 0>(c)
    y = Softmax(m)
}"""


def pipeline(folder, activation="Sin"):
    rng, flags = np.random.default_rng(0), ["--metadata", "character=a\nb\nc"]
    models = {"det": (DET, (1, 3, 1, 1)), "rec": (REC % activation, (4, 3, 48, 8)), "cls": (CLS, (2, 3, 1, 1))}
    for role, (graph, shape) in models.items():
        flags += [f"--{role}", onnx_file(folder / f"{role}.onnx", graph, k=rng.standard_normal(shape, np.float32))]
    return flags


def kinds(pane):
    return pane.locator(".box .kind").all_text_contents()


@pytest.mark.parametrize("flags", [[], ["--opset", "17"]], ids=["networks", "inlined"])
def test_a_pipeline_opens_as_its_models_and_the_steps_between_them(visit, tmp_path, flags):
    page, models, canonical = visit(*pipeline(tmp_path), *flags)
    assert kinds(models)[:4] == ["image", "det", "cls", "rec"]
    assert kinds(canonical)[:6] == ["image", "before det", "det", "between det and cls", "While", "after rec"]
    assert rows(page, "Models") == [["det", "3 ops"], ["cls", "3 ops"], ["rec", "5 ops"]]
    box(models, "det").click()
    assert lit(canonical) == ["det"] and "det.onnx" in details(page)

    box(models, "rec").dblclick()
    assert models.locator("select").input_value() == "rec"
    assert box(models, "Sin").locator(".type").text_content().startswith("f32[1,")
    box(models, "Sin").click()
    assert lit(canonical) == ["Sin"] and "--outputs" not in details(page)
    find(page, "op 1 of det, Tanh")
    assert lit(models) == lit(canonical) == ["Tanh"]


def test_a_folder_s_networks_are_shown_as_they_are_written(visit, tmp_path):
    page, _, canonical = visit(*pipeline(tmp_path), "--target", "litert")
    find(page, "op 0 of det")
    assert "ConvChannelsLast" in lit(canonical)


def test_the_model_that_does_not_convert_is_marked(visit, tmp_path):
    flags = pipeline(tmp_path, "local.Unheard")
    said = show(*flags).output
    assert "1 of" in said and "times" not in said
    page, models, _ = visit(*flags, exit_code=1)
    assert models.locator(".box.illegal .kind").all_text_contents() == ["rec"]
    assert "Cannot be converted: 1 model op" in details(page)
