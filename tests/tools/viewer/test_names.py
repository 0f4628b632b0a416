"""Getting a name out."""

from tests.support.programs import Pir
from tests.tools.viewer.support import MODEL, box, clipboard, details, press, section


def test_a_copied_name_cuts_the_model_at_that_tensor(visit, tmp_path):
    page, paddle, canonical = visit(MODEL)
    box(canonical, "Conv").click()
    section(page, "Outputs").locator(".copy").click()
    name = clipboard(page)
    assert box(canonical, "Conv").locator(".tensor").text_content() == name
    # The convolution has taken in the normalization, so its result is that op's.
    assert box(paddle, "batch_norm_").locator(".tensor").text_content() == name
    section(page, "To end the model here").locator(".copy").click()
    assert clipboard(page) == f"--outputs {name}"

    box(paddle, "conv2d").click()
    press(page, "c")
    assert clipboard(page) != name
    _, paddle, _ = visit(MODEL, "--outputs", clipboard(page))
    assert paddle.locator(".box.op .kind").all_text_contents() == ["conv2d"]


def test_a_tensor_in_a_loop_says_that_it_is_no_place_to_cut(visit, single_ops):
    page, paddle, _ = visit(single_ops / "ops" / "while.fed_count_five.pir" / "model")
    paddle.locator("select").select_option(index=1)
    box(paddle, "add").click()
    assert "No cut here: inside a loop" in details(page) and "To end the model here" not in details(page)


def test_a_tensor_that_canon_made_says_so(visit, tmp_path):
    model = Pir()
    page, _, canonical = visit(
        model.output(model.op("softsign", model.input("x", [3]))).save(tmp_path / "m"), "--target", "npu"
    )
    canonical.locator(".box.op").first.click()
    assert "made by canon" in section(page, "Outputs").text_content()


def test_of_a_name_that_is_written_twice_only_the_last_is_offered(visit, single_ops):
    page, paddle, _ = visit(single_ops / "ops" / "while.fed_count_five.legacy" / "model", "--stage", "frontend")
    box(paddle, "less_than").click()
    assert "a later op writes this name again" in details(page) and "--outputs" not in details(page)
