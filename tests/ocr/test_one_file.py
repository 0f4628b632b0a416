import shutil

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import canon
from canon.cli.app import main
from canon.errors import ModelError, OptionError
from tests.ocr.pages import CLS, DET, FLAGS, LINES, PAGE, PIPELINE, REC, TILT, WITH_CLS, page, read, save_pages, texts
from tests.support.graphs import onnx_runner


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return canon.convert(PIPELINE, tmp_path_factory.mktemp("ocr") / "ocr.onnx").output


def command(*words):
    done = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    return done.exit_code, done.output


def test_the_file_has_the_documented_interface(file):
    onnx.checker.check_model(file, full_check=True)
    text, boxes, scores = onnx_runner(file)({"image": page()})
    assert (text.dtype, boxes.dtype, scores.dtype) == (np.uint8, np.float32, np.float32)
    assert [row.tobytes() for row in text] == [line.encode().ljust(len(LINES[-1]), b"\0") for line in LINES]
    assert boxes.shape == (5, 4, 2) and ((scores > 0.8) & (scores <= 1)).all()


@pytest.mark.parametrize("scale", [0.8, 1.3])
def test_boxes_lie_in_the_pictures_own_pixels(file, scale):
    """The large ground makes the detector see the picture at another size."""
    picture = np.pad(page(-TILT, scale * 1.25), [(700, 0), (300, 0), (0, 0)], constant_values=255)
    (lines,) = read(file, picture)
    assert texts(lines) == LINES
    is_ink, is_boxed = picture[..., 0] < 100, np.zeros(picture.shape[:2], bool)
    for line in lines:
        (left, top), (right, bottom) = line.corners.min(0).astype(int), line.corners.max(0).astype(int)
        is_boxed[top:bottom, left:right] = True
        assert bottom - top < 40 * scale * 1.25
    assert is_boxed[is_ink].mean() > 0.99


@pytest.mark.parametrize("degrees", [-40, -20, 20, 38, -90])
def test_tilted_and_upright_lines_are_read(file, degrees):
    assert sorted(texts(read(file, page(degrees))[0])) == sorted(LINES)


def test_lines_that_are_upside_down_need_the_classifier(file, tmp_path):
    turning = canon.convert(WITH_CLS, tmp_path / "ocr.onnx").output
    upright, turned, sideways = map(texts, read(turning, page(), page(180), page(90)))
    assert (upright, turned, sorted(sideways)) == (LINES, LINES[::-1], sorted(LINES))
    assert not set(texts(read(file, page(180))[0])) & set(LINES)


@pytest.mark.parametrize("size", [(1, 1), (3, 500), (100, 130), (2000, 5)])
def test_an_empty_page_gives_no_lines(file, size):
    """PaddleOCR lays a tiny picture on black, where a white one would not be empty."""
    text, boxes, scores = onnx_runner(file)({"image": np.full((*size, 3), 255 if sum(size) > 64 else 0, np.uint8)})
    assert (len(text), boxes.shape, scores.shape) == (0, (0, 4, 2), (0,))


def test_a_line_that_is_too_long_for_the_recogniser_is_read_in_pieces(tmp_path):
    narrow = canon.convert(PIPELINE, tmp_path / "ocr.onnx", input_shapes={"rec": (1, 3, 48, 192)}).output
    assert texts(read(narrow, page())[0]) == LINES


@pytest.mark.parametrize("options", [{"fp16": True}, {"opset": 11}, {"optimize": False}, {"target": "standard"}])
def test_options_change_no_line(tmp_path, options):
    written = canon.convert(WITH_CLS, tmp_path / "ocr.onnx", **options).output
    assert texts(read(written, page(180))[0]) == LINES[::-1]


def test_a_file_for_one_size_is_verified_at_that_size(tmp_path):
    written = canon.convert(PIPELINE, tmp_path / "ocr.onnx", input_shapes={"image": (288, 320, 3)}).output
    verification = canon.verify(PIPELINE, written)
    assert verification and verification.runs[0].inputs == {"image": "uint8[288, 320, 3]"}


def test_the_file_converts_again(file, tmp_path):
    assert texts(read(canon.convert(file, tmp_path / "again.onnx").output, page())[0]) == LINES


def test_int8_is_judged_by_the_lines_that_are_read(tmp_path):
    report = canon.convert(WITH_CLS, tmp_path / "ocr.onnx", int8=save_pages(tmp_path / "pages", 6))
    assert (report.int8.agreement.name, report.int8.agreement.weight) == ("same lines", 15)
    assert report.int8.layers > len(report.int8.float_layers) and report.int8.size < report.int8.float_size
    assert texts(read(report.output, page(1))[0]) == LINES
    assert canon.verify(WITH_CLS, report.output, feeds={"image": tmp_path / "pages"}).goal == 0.96


def test_int8_refuses_pages_without_text(tmp_path):
    shades = [{"image": np.tile(np.uint8([[[250]], [[251 + number]]]), (40, 90, 3))} for number in range(4)]
    with pytest.raises(OptionError, match="finds no text"):
        canon.convert(PIPELINE, tmp_path / "ocr.onnx", int8=shades)


def test_every_command_takes_the_models(file, tmp_path):
    assert command("run", *FLAGS, "--input", f"image={PAGE}") == (0, "\n".join(LINES) + "\n")
    assert command("run", *FLAGS, "--input-shape", "rec=1,3,48,320", "--input", f"image={PAGE}")[0] == 0
    assert command("run", file, "--input", f"image={PAGE}") == (0, "\n".join(LINES) + "\n")
    assert "result     ok" in command("verify", *FLAGS, file, "--input", f"image={PAGE}")[1]
    assert "result     ok" in command("convert", *FLAGS, "-o", tmp_path / "ocr.onnx", "--verify")[1]
    assert "100.0%" in command("bench", *FLAGS, file, "--input", f"image={PAGE}")[1]
    assert "same lines" in command("bench", *FLAGS, "--target", "onnxruntime", "--precision", "float32")[1]
    assert "ncnn: fits" in command("inspect", *FLAGS, "--target", "ncnn")[1]


def test_verify_notices_other_text_and_other_boxes(tmp_path):
    shifted = canon.convert(PIPELINE, tmp_path / "a.onnx", metadata={"character": "\n".join("1023456789.-€")}).output
    assert canon.verify(PIPELINE, shifted, feeds={"image": PAGE}).status == "mismatch"
    model = onnx.load(canon.convert(PIPELINE, tmp_path / "b.onnx").output)
    (last,) = (node for node in model.graph.node if "boxes" in node.output)
    last.output[0] = "right"
    model.graph.node.append(onnx.helper.make_node("Add", ["right", "right"], ["boxes"]))
    onnx.save(model, tmp_path / "b.onnx")
    assert canon.verify(PIPELINE, tmp_path / "b.onnx", feeds={"image": PAGE}).status == "mismatch"


def test_a_recogniser_without_characters_needs_them_only_to_convert(tmp_path):
    model = onnx.load(REC)
    characters = model.metadata_props.pop().value
    onnx.save(model, tmp_path / "rec.onnx")
    pipeline = canon.Ocr(DET, tmp_path / "rec.onnx")
    with pytest.raises(OptionError, match="character=@FILE"):
        canon.convert(pipeline, tmp_path / "ocr.onnx")
    with pytest.raises(OptionError, match="15 classes"):
        canon.convert(pipeline, tmp_path / "ocr.onnx", metadata={"character": "a\nb"})
    canon.convert(pipeline, tmp_path / "ocr.onnx", metadata={"character": characters})
    assert canon.verify(pipeline, tmp_path / "ocr.onnx", feeds={"image": PAGE})


@pytest.mark.parametrize(
    ("models", "message"),
    [((REC, DET), "which model goes with which"), ((DET, REC, DET), "which model goes"), ((DET,), "add --rec")],
)
def test_models_in_the_wrong_roles_are_refused(tmp_path, models, message):
    with pytest.raises(OptionError, match=message):
        canon.convert(canon.Ocr(*models), tmp_path / "ocr.onnx")


PIPELINE_FILE = """
pipeline_name: OCR
text_type: general
use_doc_preprocessor: False
use_textline_orientation: True
SubModules:
  TextDetection: {module_name: text_detection, model_name: finder, model_dir: null, limit_side_len: 64, limit_type: min,
                  thresh: 0.3, box_thresh: 0.6, unclip_ratio: 2}
  TextLineOrientation: {module_name: textline_orientation, model_dir: turner, batch_size: 6}
  TextRecognition: {module_name: text_recognition, model_name: reader, score_thresh: 0.0}
"""


@pytest.fixture
def pipeline_file(tmp_path):
    for folder, model in {"finder": DET, "reader": REC, "turner": CLS}.items():
        (tmp_path / folder).mkdir()
        shutil.copy(model, tmp_path / folder / "inference.onnx")

    def write(old="", new=""):
        (tmp_path / "OCR.yaml").write_text(PIPELINE_FILE.replace(old, new), encoding="utf-8")
        return tmp_path / "OCR.yaml"

    return write


def test_paddlexs_pipeline_file_names_the_models_and_its_thresholds_count(pipeline_file, tmp_path):
    def lines(*change):
        return read(canon.convert(pipeline_file(*change), tmp_path / "ocr.onnx").output, page(180))[0]

    usual = lines()
    assert texts(usual) == LINES[::-1]
    assert lines("box_thresh: 0.6", "box_thresh: 1") == []
    middle = sorted(line.score for line in usual)[2] - 1e-5
    assert len(lines("score_thresh: 0.0", f"score_thresh: {middle}")) == 3
    assert np.ptp(lines("unclip_ratio: 2", "unclip_ratio: 3")[0].corners[:, 1]) > np.ptp(usual[0].corners[:, 1]) + 5


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        (
            "use_doc_preprocessor: False",
            "use_doc_preprocessor: True",
            "DocOrientationClassify and the module DocUnwarp",
        ),
        ("SubModules:", "SubModules:\n  LayoutDetection: {model_name: x}", "LayoutDetection"),
        ("text_type: general", "text_type: seal", "seal"),
        ("pipeline_name: OCR", "pipeline_name: PP-StructureV3", "PP-StructureV3"),
        ("model_name: reader", "model_name: absent", "--rec MODEL"),
        ("thresh: 0.3", "thresh: many", "thresh"),
    ],
)
def test_what_canon_does_not_build_is_refused_by_name(pipeline_file, tmp_path, old, new, named):
    with pytest.raises(ModelError, match=named):
        canon.convert(pipeline_file(old, new), tmp_path / "ocr.onnx")
