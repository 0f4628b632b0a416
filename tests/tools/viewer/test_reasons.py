"""What a target refused, rewrote or left on the host, and why."""

import json

import numpy as np

from tests.support.programs import Pir
from tests.tools.viewer.support import box, clipboard, details, find, lit, onnx_file, press, rows, run, section, show


def product_then(folder, *ops):
    model = Pir()
    value = model.op("matmul", model.input("x", [4, 3]), model.weight("w", np.ones((3, 3), np.float32)))
    for op in ops:
        value = model.op(op, value)
    return model.output(value).save(folder)


def test_each_host_op_gives_the_reason_of_the_report(visit, tmp_path):
    model = product_then(tmp_path / "m", "sin", "nonzero")
    run("convert", model, "-o", tmp_path / "out", "--target", "npu", "--report", tmp_path / "report.json")
    host_ops = json.loads((tmp_path / "report.json").read_text(encoding="utf-8"))["host_ops"]
    page, paddle, canonical = visit(model, "--target", "npu")
    assert f"On the host: {len(host_ops)} ops" in details(page) and "--report" not in details(page)
    for op in host_ops:
        box(canonical, op["op"]).click()
        assert f"On the host: {op['reason']}" in details(page)
    box(paddle, "sin").click()
    assert "On the host: the device has no Sin" in details(page)
    fills = canonical.locator(".box.op rect").evaluate_all("all => all.map(r => getComputedStyle(r).fill)")
    assert len(set(fills)) == 2


def test_an_op_that_a_toolchain_leaves_to_the_cpu_says_why(visit, tmp_path):
    page, _, canonical = visit(product_then(tmp_path / "m", "sin"), "--target", "rknn")
    canonical.locator(".box.placed").click()
    assert lit(canonical) == ["Sin"] and "On the host: " in details(page)


def test_a_loop_counts_once_as_in_the_command_and_its_ops_give_its_reason(visit, single_ops, tmp_path):
    model = single_ops / "ops" / "while.fed_count_five.pir" / "model"
    run("convert", model, "-o", tmp_path / "out", "--target", "npu", "--report", tmp_path / "report.json")
    ops = json.loads((tmp_path / "report.json").read_text(encoding="utf-8"))["ops"]
    page, _, canonical = visit(model, "--target", "npu")
    assert f"On the host: {ops['total'] - ops['device']} op" in details(page)
    assert f"· {ops['total']} op" in canonical.locator(".about").text_content()
    canonical.locator("select").select_option(index=1)
    box(canonical, "Add").click()
    assert "branches and loops run on the host" in details(page)


def test_a_bridge_shows_only_if_it_stays(visit, tmp_path):
    """The device could take the squeeze as a reshape, but between two host ops that gains nothing."""
    model = Pir()
    product = model.op("matmul", model.input("x", [1, 3]), model.weight("w", np.ones((3, 3), np.float32)))
    squeezed = model.op("squeeze", model.op("sin", model.op("abs", product)), model.ints(0))
    page, paddle, canonical = visit(model.output(model.op("nonzero", squeezed)).save(tmp_path / "m"), "--target", "npu")
    assert "Rewritten for the target: 1 Paddle op" in details(page)
    section(page, "Rewritten").click()
    press(page, "n")
    assert "the device has no Abs" in details(page) and "Relu" in lit(canonical)
    box(paddle, "squeeze").click()
    assert lit(canonical) == ["Squeeze"] and "Rewritten" not in details(page)


def test_the_layers_that_int8_left_in_float_are_marked(visit, tmp_path):
    """One huge row of the input leaves int8 no steps for the others."""
    model, rng = Pir(), np.random.default_rng(0)
    weights = rng.standard_normal((2, 16, 16), np.float32)
    value = model.input("x", [8, 16])
    for name, weight in zip(("sensitive", "robust"), weights, strict=True):
        value = model.op("matmul", value, model.weight(name, weight), struct_name=name)
        value = model.op("sin", model.op("scale", value, scale=0.2, bias=0.0, bias_after_scale=True))
    (samples := tmp_path / "samples").mkdir()
    for number in range(24):
        x = rng.standard_normal((8, 16), np.float32)
        x[0] *= 100
        np.savez(samples / f"{number}.npz", x=x)
    page, paddle, canonical = visit(
        model.output(value).save(tmp_path / "m"), "--int8", samples, "--int8-mode", "static"
    )
    assert "Left in float: 1 Paddle op" in details(page) and "agreement with float" in details(page)
    assert box(canonical, "Quantize").count()
    paddle.locator(".box:has(.badge.float)").click()
    assert "sensitive/matmul" in details(page) and "Left in float: int8 would cost" in details(page)
    box(paddle, "sin").first.click()
    assert "--outputs" in details(page) and "no samples" not in details(page)


def test_a_refused_op_gives_its_reason_and_the_cut_before_it(visit, tmp_path):
    model = product_then(tmp_path / "m", "relu", "nonzero")
    assert run("convert", model, "-o", tmp_path / "out", "--target", "ipu").exit_code == 1
    page, paddle, _ = visit(model, "--target", "ipu")
    reason = section(page, "Refused by the target").locator("span").first.text_content()
    paddle.locator(".box.illegal").click()
    assert lit(paddle) == ["nonzero"] and f"Refused by the target: {reason}" in details(page)
    section(page, "To end the model before it").locator(".copy").click()
    assert run("convert", model, "-o", tmp_path / "out", "--target", "ipu", *clipboard(page).split()).exit_code == 0


def test_a_model_that_does_not_convert_still_gets_its_paddle_side(visit, tmp_path):
    page, paddle, _ = visit(product_then(tmp_path / "m", "relu", "unheard_of"), exit_code=1)
    assert page.locator(".pane").count() == 1
    paddle.locator(".box.illegal").click()
    assert "no handler is registered" in details(page) and "--outputs v4" in details(page)


def test_all_the_ops_that_fail_for_one_reason_are_counted_and_marked(visit, tmp_path):
    model = product_then(tmp_path / "m", "unheard_of", "relu", "unheard_of", "unheard_of")
    assert "3 times" in show(model).output
    page, paddle, _ = visit(model, exit_code=1)
    assert "Cannot be converted: 3 Paddle ops" in details(page)
    assert paddle.locator(".box.illegal .kind").all_text_contents() == ["unheard_of"] * 3


def test_a_problem_that_is_no_op_s_is_listed_too(visit, tmp_path):
    model = onnx_file(tmp_path / "m.onnx", "(float[3] x) => (seq(float[3]) y) { y = SequenceConstruct(x, x) }")
    page, _, _ = visit(model, exit_code=1)
    assert "the output 'y': it is a list" in section(page, "Cannot be converted").text_content()


def test_with_another_input_shape_the_boxes_have_the_new_sizes_and_the_saved_ones_are_named(visit, tmp_path):
    model = Pir()
    value = model.op("relu", model.input("image", [-1, 4, 4]), type_=("float32", [-1, 4, 4]))
    value = model.op("reshape", value, model.ints(-1, 16), type_=("float32", [-1, 16]))
    folder = model.output(model.op("tanh", value, type_=("float32", [-1, 16]))).save(tmp_path / "m")
    assert "saved for image=-1,4,4" in show(folder, "--input-shape", "image=1,3,3").output

    page, paddle, _ = visit(folder, "--input-shape", "image=1,3,3", exit_code=1)
    assert paddle.locator(".box.op .type").all_text_contents() == ["f32[1,3,3]", "f32[?,?]", "f32[?,?]"]
    box(paddle, "reshape").click()
    assert "saved for image=-1,4,4" in details(page)
    box(paddle, "image").click()
    assert "saved for float32[image_dim0, 4, 4]" in details(page)

    _, paddle, _ = visit(folder, "--input-shape", "image=1,4,8")
    assert paddle.locator(".box.op .type").all_text_contents() == ["f32[1,4,8]", "f32[2,16]", "f32[2,16]"]
    assert "float32[2, 16] = pd_op.tanh" in show(folder, "--input-shape", "image=1,4,8", "--stage", "frontend").output


def test_the_saved_sizes_are_not_blamed_while_they_are_kept(tmp_path):
    model = Pir()
    folder = model.output(model.op("reshape", model.input("x", [-1, 4]), model.ints(5))).save(tmp_path / "m")
    said = show(folder, "--input-shape", "x=1,4").output
    assert "element counts" in said and "saved for" not in said


def test_transposes_that_are_pushed_through_a_model_do_not_gather_its_origins(visit, tmp_path):
    layers = "".join(f" c{i} = Conv(x{i}, w) n{i} = Mul(c{i}, s) x{i + 1} = Tanh(n{i})" for i in range(6))
    graph = f"(float[1, 2, 4, 4] x0) => (float[1, 2, 1, 1] y) {{ {layers} y = GlobalAveragePool(x6) }}"
    weights = {"w": np.float32([1, 2, 3, 4]).reshape(2, 2, 1, 1), "s": np.float32([2, 3]).reshape(2, 1, 1)}
    page, _, canonical = visit(onnx_file(tmp_path / "m.onnx", graph, **weights), "--target", "litert")
    page.keyboard.press("End")
    box(canonical, "Reduce").click()
    assert rows(page, "Came from") == [["GlobalAveragePool", "op 18"]]
    find(page, "op 7")
    section(page, "Became").click()
    assert rows(page, "Came from") == [["Conv", "op 6"], ["Mul", "op 7"]]


def test_the_main_op_comes_first_and_says_where_it_runs(visit, tmp_path):
    graph = "(float[1, 2, 8] x) => (float[1, 2, 8] y) { c = Conv(x, w) y = Sin(c) }"
    model = onnx_file(tmp_path / "m.onnx", graph, w=np.float32([1, 2, 3, 4]).reshape(2, 2, 1))
    page, original, _ = visit(model, "--target", "litert")
    box(original, "Conv").click()
    became = [name for name, _ in rows(page, "Became")]
    assert len(became) > 1 and became[0].startswith("Conv")

    page, original, _ = visit(model, "--target", "npu")
    box(original, "Conv").click()
    assert rows(page, "Became")[0] == ["Conv", "op 0 · npu 0"] and "runs on npu 0" in details(page)
    page, original, _ = visit(model, "--target", "rknn")
    box(original, "Conv").click()
    assert "runs on the device" in details(page)
    box(original, "Sin").click()
    assert "runs on the host" in details(page)
