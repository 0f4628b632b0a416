"""Each kind of answer, from a model and from a file that holds its decoder."""

import json

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import canon
from canon import registry
from canon.primitives.nms import MultiClassNms
from tests.pictures.test_commands import DETECTOR_STEPS, MODEL, SEVEN, command, damaged, with_side_file
from tests.pictures.test_lines import FIXED, LONG, line, recogniser
from tests.pictures.test_targets import runtime_of
from tests.support.stand_ins import STAND_INS

BOTH_ENDS = ["--with-preprocessing", "--with-postprocessing"]


def printed(model, picture, *flags):
    return command("run", model, "--input", f"image={picture}", *flags).splitlines()


def outputs_of(file, **feeds):
    session = onnxruntime.InferenceSession(file)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds), strict=True))


@pytest.mark.parametrize("kind", STAND_INS)
def test_a_model_and_its_file_give_the_answer_in_the_pictures_pixels(tmp_path, kind):
    stand_in, file = STAND_INS[kind], tmp_path / "out.onnx"
    model, picture = stand_in.saved(tmp_path)
    assert "ok: every output" in command("convert", model, "-o", file, *BOTH_ENDS, "--verify")
    assert printed(model, picture) == printed(file, picture) == stand_in.printed
    outputs = outputs_of(file, image=np.asarray(Image.open(picture)))
    assert list(outputs) == list(stand_in.parts)
    for name, wanted in stand_in.parts.items():
        if name in ("text", "html"):
            assert [row.tobytes().rstrip(b"\0").decode() for row in outputs[name]] == wanted
        else:
            assert outputs[name].shape == np.shape(wanted)
            np.testing.assert_allclose(outputs[name], wanted, atol=0.01 if name == "points" else 1e-4)


@pytest.mark.parametrize(
    ("kind", "painted"),
    [
        ("lines", (18, 29, 218, 69)),
        ("picodet", (64, 16, 224, 112)),
        ("mask", (128, 64, 255, 127)),
        ("keypoints", (82, 58, 86, 62)),
        ("table", (0, 0, 192, 64)),
    ],
)
def test_an_answer_is_drawn_where_it_lies(tmp_path, kind, painted):
    model, picture = STAND_INS[kind].saved(tmp_path)
    printed(model, picture, "--draw", tmp_path / "drawn.png")
    rows, columns = np.nonzero((np.asarray(Image.open(tmp_path / "drawn.png")) != 40).any(2))
    np.testing.assert_allclose((columns.min(), rows.min(), columns.max(), rows.max()), painted, atol=1)


def test_labels_are_written_into_a_corner_and_a_new_picture_is_saved(tmp_path):
    drawn = tmp_path / "drawn.png"
    printed(*STAND_INS["several_labels"].saved(tmp_path), "--draw", drawn)
    is_painted = (np.asarray(Image.open(drawn)) != 40).any(2)
    assert is_painted[:40, :120].sum() == is_painted.sum() > 500
    printed(*STAND_INS["picture"].saved(tmp_path), "--draw", drawn)
    np.testing.assert_array_equal(Image.open(drawn), STAND_INS["picture"].parts["picture"][0])


def test_a_page_is_drawn_as_the_outlines_of_its_lines(tmp_path):
    with canon.Builder() as b:
        zero = b.minimum(b.reduce("min", b.create_cast(b.input("image", "uint8", [None, None, 3]), "float32")), 0)
        b.output("text", b.create_const([list(b"up")], "uint8"))
        b.output("boxes", np.float32([[[10, 40], [50, 0], [60, 10], [20, 50]]]) + zero)
        b.output("scores", np.float32([1]) + zero)
    steps = {"inputs": {"image": "image"}, "embedded": True, "answer": "page"}
    canon.convert(b.graph, tmp_path / "ocr.onnx", metadata={"canon.preprocessing": json.dumps(steps)})
    Image.new("RGB", (100, 100)).save(tmp_path / "page.png")
    assert printed(tmp_path / "ocr.onnx", tmp_path / "page.png", "--draw", tmp_path / "drawn.png") == ["up"]
    is_painted = np.asarray(Image.open(tmp_path / "drawn.png")).any(2)
    assert is_painted[[20, 5, 30, 45], [30, 55, 40, 15]].all() and not is_painted[25, 35]


def test_without_the_steps_a_file_answers_in_the_pixels_of_its_input(tmp_path):
    stand_in, (first, second) = STAND_INS["picodet"], (tmp_path / "first.onnx", tmp_path / "second.onnx")
    model, picture = stand_in.saved(tmp_path)
    command("convert", model, "-o", first, "--with-postprocessing", "--verify")
    np.testing.assert_allclose(outputs_of(first, image=np.zeros((1, 3, 64, 64), "f"))["boxes"], [[16, 8, 56, 56]])
    assert printed(first, picture) == stand_in.printed
    assert "convert the original model" in command("convert", first, "-o", second, *BOTH_ENDS, status=1)


def test_a_file_that_gives_its_answer_converts_again(tmp_path):
    first, second = tmp_path / "first.onnx", tmp_path / "second.onnx"
    command("convert", MODEL, "-o", first, "--with-postprocessing")
    for flags in (BOTH_ENDS, ["--rename", "classes=best", "--opset", "13"]):
        command("convert", first, "-o", second, *flags, "--verify", "--input", f"image={SEVEN}")
        assert printed(second, SEVEN) == printed(MODEL, SEVEN)
    assert "convert the original model" in command("convert", first, "-o", second, "--fp16", status=1)
    command("convert", first, "-o", second, "--outputs", "scores")
    assert printed(second, SEVEN)[0] == "scores: float32[1, 5]"


def test_float16_int8_verify_and_bench_take_a_file_that_gives_text(tmp_path):
    model, file, pictures = recogniser(tmp_path / "model"), tmp_path / "out.onnx", f"x={tmp_path / 'lines'}"
    for start in range(4):
        picture = line(LONG[start : start + 4], tmp_path / "lines" / f"{start}.png")
    for flags in (["--fp16", *BOTH_ENDS], ["--int8", tmp_path / "lines", "--with-postprocessing"]):
        assert "100.0% (same text)" in command("convert", model, "-o", file, *flags, "--verify", "--input", pictures)
        assert command("run", file, "--input", f"x={picture}") == f"{LONG[3:7]}\n"
    [row] = json.loads(command("bench", model, file, "--input", pictures, "--json"))["rows"]
    assert (row["agreement"], row["samples"]) == (1, 4)
    command("convert", model, "-o", file, *FIXED, "--with-postprocessing")
    assert "too long" in command("run", file, "--input", f"x={line(LONG, tmp_path / 'long.png')}", status=1)


@pytest.mark.parametrize(("nms", "rows"), [("exact", 2), ("fixed", 4), ("none", 2)])
def test_every_form_of_nms_gives_the_same_boxes(tmp_path, nms, rows):
    with canon.Builder() as b:
        zero = b.minimum(b.reduce("min", b.input("image", "float32", [1, 3, 10, 10])), 0)
        boxes = np.float32([[[0, 0, 5, 5], [0, 0, 5, 4], [6, 6, 9, 8]]]) + zero
        scores = np.float32([[[0.75, 0.625, 0], [0, 0, 0.875]]]) + zero
        op = MultiClassNms(score_threshold=0.1, nms_top_k=-1, keep_top_k=4, nms_threshold=0.5)
        found, _, counts = b.create_base_op(op, [boxes, scores])
        b.output("rows", found)
        b.output("counts", counts)
    (tmp_path / "steps.yml").write_text(DETECTOR_STEPS, encoding="utf-8")
    model, file = tmp_path / "model.onnx", tmp_path / "out.onnx"
    options = {"with_preprocessing": True, "with_postprocessing": True, "preprocess": tmp_path / "steps.yml"}
    canon.convert(b.graph, file, nms=nms, **options)
    outputs = outputs_of(file, image=np.zeros((100, 200, 3), np.uint8))
    assert (outputs["classes"].tolist(), outputs["counts"].tolist()) == ([1, 0, -1, -1][:rows], [2])
    np.testing.assert_allclose(outputs["boxes"][:2], [[120, 60, 180, 80], [0, 0, 100, 50]], rtol=1e-5)
    other = "fixed" if nms == "none" else "none"
    assert "convert the original model" in command("convert", file, "-o", model, "--nms", other, status=1)


@pytest.mark.parametrize("flags", [[], ["--fp16"]])
def test_one_file_finds_lines_in_pictures_of_any_size(tmp_path, flags):
    """The map has half the size of the input. Its core of 100 by 10 grows by 7.3 on each side."""
    with canon.Builder() as b:
        b.output("map", b.sigmoid(b.input("image", "float32", [None, 3, None, None])[:, :1, ::2, ::2] * 8))
    canon.convert(b.graph, tmp_path / "det.onnx", preprocess="ppocr-det")
    command("convert", tmp_path / "det.onnx", "-o", tmp_path / "out.onnx", *BOTH_ENDS, *flags)
    for size in [(64, 256), (320, 288)]:
        page = np.zeros((*size, 3), np.uint8)
        page[20:40, 20:220] = 255
        boxes = outputs_of(tmp_path / "out.onnx", image=page)["boxes"]
        assert boxes.tolist() == [[[5, 5], [235, 5], [235, 55], [5, 55]]]


def test_a_file_that_finds_lines_takes_one_picture(tmp_path):
    with canon.Builder() as b:
        b.output("map", b.sigmoid(b.input("image", "float32", ["batch", 3, "height", "width"])[:, :1] * 8))
    canon.convert(b.graph, tmp_path / "det.onnx", preprocess="ppocr-det")
    arguments = ["convert", tmp_path / "det.onnx", "-o", tmp_path / "out.onnx", "--with-postprocessing"]
    assert "image: float32[1, 3, height, width]" in command(*arguments, "--verify")
    assert "one image" in command(*arguments, "--input-shape", "image=2,3,64,64", status=1)


@pytest.mark.parametrize("mark_empty", [False, True])
def test_a_file_that_finds_nothing_counts_no_boxes(tmp_path, mark_empty):
    with canon.Builder() as b:
        scores = b.input("scores_in", "float32", [None, 1, 2])
        boxes = b.tile(b.create_const([[[0, 0, 1, 1], [2, 2, 3, 3]]], "float32"), [scores.shape[0], 1, 1])
        op = MultiClassNms(score_threshold=0.1, nms_top_k=-1, keep_top_k=4, nms_threshold=0.5, mark_empty=mark_empty)
        rows, _, counts = b.create_base_op(op, [boxes, scores])
        b.output("rows", rows)
        b.output("counts", counts)
    canon.convert(b.graph, tmp_path / "out.onnx", with_postprocessing=True)
    assert outputs_of(tmp_path / "out.onnx", scores_in=np.zeros((2, 1, 2), "f"))["counts"].tolist() == [0, 0]
    found = outputs_of(tmp_path / "out.onnx", scores_in=np.float32([[[0.25, 0]], [[0, 0]], [[0.5, 0.75]]]))
    assert (found["counts"].tolist(), found["scores"].tolist()) == ([1, 0, 2], [0.25, 0.75, 0.5])
    assert found["boxes"][:, 0].tolist() == [0, 2, 0]


def test_verify_finds_wrong_weights_and_a_wrong_decoder(tmp_path):
    file = tmp_path / "out.onnx"
    canon.convert(MODEL, file, with_postprocessing=True)
    verification = canon.verify(MODEL, damaged(file, lambda array: array.size == 2880), feeds={"image": SEVEN})
    assert (verification.status, verification.agreement.value) == ("mismatch", 0) and verification.departure
    model, picture = STAND_INS["picodet"].saved(tmp_path)
    canon.convert(model, file, with_postprocessing=True)
    damaged(file, lambda array: array.ravel().tolist() == [-1, -1, 1, 1])
    (run,) = canon.verify(model, file, feeds={"image": picture}).runs
    assert "boxes" in [check.output for check in run.checks if check.status == "mismatch"]


def test_an_answer_is_named_or_refused_and_never_guessed(tmp_path):
    model, flags = with_side_file(tmp_path, None), ["-o", tmp_path / "out.onnx", "--with-postprocessing"]
    assert "--metadata canon.answer=NAME" in command("convert", model, *flags, status=1)
    assert "no answer named 'cats'" in command("convert", model, *flags, "--metadata", "canon.answer=cats", status=1)
    assert "cannot be read from" in command("convert", model, *flags, "--metadata", "canon.answer=mask", status=1)
    assert "classes: int32" in command("convert", model, *flags, "--metadata", "canon.answer=labels", "--verify")
    text, _ = STAND_INS["text"].saved(tmp_path)
    assert "character=@FILE" in command("convert", text, *flags, "--metadata", "character=", status=1)
    assert "--rename text=NEW" in command("convert", text, *flags, "--rename", "image=text", status=1)


def test_strides_that_do_not_suit_the_heads_are_refused(tmp_path):
    stand_in = STAND_INS["picodet"]
    model, picture = stand_in._replace(side_file=stand_in.side_file.replace("[16, 32]", "[8, 16]")).saved(tmp_path)
    assert "the stride 8" in command("run", model, "--input", f"image={picture}", status=1)
    assert "the stride 8" in command("convert", model, "-o", tmp_path / "out.onnx", "--with-postprocessing", status=1)


def test_the_first_slanet_gives_shares_of_the_picture(tmp_path):
    stand_in = STAND_INS["table"]
    model, picture = stand_in._replace(side_file=stand_in.side_file + "Global: {model_name: SLANet}").saved(tmp_path)
    assert printed(model, picture)[1:] == ["cell  [0, 0, 64, 32]", "cell  [64, 0, 192, 32]"]
    flags = ["-o", tmp_path / "out.onnx", "--with-postprocessing"]
    assert "add --with-preprocessing" in command("convert", model, *flags, status=1)


@pytest.mark.parametrize(
    ("target", "kind"),
    [("ncnn", "mask"), ("litert", "picodet"), ("openvino", "table"), ("mnn", "keypoints"), ("web", "arabic")],
)
def test_other_runtimes_give_the_answer_too(tmp_path, target, kind):
    runtime_of(target)
    (model, picture), file = STAND_INS[kind].saved(tmp_path), tmp_path / f"out{registry.targets[target].suffix}"
    size = ["--input-shape", "image=128,256,3"] if target == "litert" else []
    command("convert", model, "-o", file, "--target", target, *BOTH_ENDS, *size)
    assert printed(file, picture) == STAND_INS[kind].printed


@pytest.mark.parametrize("target", ["ncnn", "ipu"])
def test_a_target_that_lacks_the_decoders_ops_says_to_leave_it_out(tmp_path, target):
    model, _ = STAND_INS["lines"].saved(tmp_path)
    flags = ["-o", f"{tmp_path}/out/", "--target", target, "--with-postprocessing"]
    assert "leave out --with-postprocessing" in command("convert", model, *flags, status=1)


def test_the_web_gets_its_lists_as_files_and_loses_no_other(tmp_path):
    (model, _), file = STAND_INS["text"].saved(tmp_path), tmp_path / "site" / "rec.onnx"
    listed = file.with_name("rec.character.txt")
    canon.convert(model, file, target="web")
    assert listed.read_bytes() == "a\né\n字\n".encode()
    canon.convert(model, file, target="web", metadata={"character": "x\ny\nz"})
    assert listed.read_bytes() == b"x\ny\nz\n"
    listed.write_bytes(b"mine")
    with pytest.raises(canon.CanonError, match="already has that name"):
        canon.convert(model, file, target="web")
    assert listed.read_bytes() == b"mine"
