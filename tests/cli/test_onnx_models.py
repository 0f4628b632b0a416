"""Each command, with an ONNX file as the model."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import canon
from canon.runtimes.onnxruntime import AsWritten
from tests.cli.test_commands import canon_command
from tests.support.cases import DIGITS
from tests.support.onnx_models import original, parse

SEVEN = DIGITS / "seven.png"
COLOURS = {"0": "red", "1": "green", "2": "blue"}
STEPS = {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 8}, "crop_pct": 0.8}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def said(*arguments, status=0):
    result = canon_command(*arguments)
    assert result.exit_code == status, result.output
    return result.output


def save(model, path, data=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=data is not None, location=data, size_threshold=0)
    return path


def classifier(shape="n, 3, h, w", first="Identity"):
    """It tells a picture's strongest colour."""
    graph = f"""(float[{shape}] pixels) => (float[n, 3] logits) {{
        planes = {first}(pixels)
        features = Conv(planes, kernel)
        pooled = GlobalAveragePool(features)
        logits = Flatten(pooled)
    }}"""
    return parse(graph, kernel=np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1))


def repository(folder="colours", model=None, steps=STEPS, labels=COLOURS):
    """Lay the files out as Hugging Face's hub does."""
    save(model or classifier(), f"{folder}/onnx/model.onnx", "model.onnx_data")
    config = {"architectures": ["ResNetForImageClassification"], "id2label": labels}
    Path(folder, "config.json").write_text(json.dumps(config))
    Path(folder, "preprocessor_config.json").write_text(json.dumps(steps))
    return folder


def picture(path="green.png", colour=1, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 100, (20, 30, 3), np.uint8)
    pixels[..., colour] += 150
    Path(path).parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def top_label(*arguments):
    return said("run", *arguments, "--input", f"pixels={picture()}").split()[1]


def metadata(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def with_unknown_op():
    """onnxruntime has this op, and canon has no handler for it."""
    graph = "(float[2] x) => (float[2] y) { a = Neg(x)  y = ai.onnx.ml.Binarizer(a) }"
    model = parse(graph)
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    return model


@pytest.mark.parametrize("given", ["colours", "colours/onnx", "colours/onnx/model.onnx", "colours.zip"])
def test_a_repository_gives_its_model_steps_labels_and_name(given):
    repository()
    save(with_unknown_op(), "colours/onnx/model_quantized.onnx")
    with zipfile.ZipFile("colours.zip", "w") as archive:
        for path in contents("colours"):
            archive.write(path)
    assert top_label(given) == "green"
    assert "the original on onnxruntime" in said("convert", given, "-o", "out/", "--verify")
    assert top_label("out/colours.onnx") == "green"


def test_a_snapshot_in_the_hubs_cache_is_read_through_its_links():
    cache = Path("models--someone--colours")
    (cache / "blobs").mkdir(parents=True)
    for number, path in enumerate(contents(repository("files"))):
        link = cache / "snapshots" / "0123abc" / path.relative_to("files")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path.rename(cache / "blobs" / str(number)).resolve())
    assert "the original on onnxruntime" in said("convert", cache, "-o", "out/", "--verify")
    assert top_label("out/colours.onnx") == "green"


def test_of_several_models_in_a_folder_none_is_guessed():
    for name in ("encoder", "decoder"):
        save(classifier(), f"both/{name}.onnx")
    assert "holds 2 models" in said("inspect", "both", status=1)


def test_pictures_are_all_that_int8_for_litert_needs():
    pytest.importorskip("ai_edge_litert")
    for number in range(12):
        picture(f"photos/{number}.png", number % 3, number)
    output = said("convert", repository(), "-o", "model.tflite", "--int8", "photos", "--verify")
    assert "pixels: float32[1, 3, 8, 8]" in output and "100.0% (same top label)" in output
    assert top_label("model.tflite") == "green"


def test_an_input_with_its_channels_last_takes_a_picture():
    repository(model=classifier("n, h, w, 3", "Transpose<perm = [0, 3, 1, 2]>"))
    assert top_label("colours/onnx/model.onnx") == "green"
    said("convert", "colours", "-o", "inside.onnx", "--with-preprocessing", "--verify")
    assert top_label("inside.onnx") == "green"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_side_files_may_come_from_an_editor_on_windows(encoding):
    repository(labels={"2": "青", "0": "紅", "1": "綠"})
    for path in Path("colours").glob("*.json"):
        text = json.dumps(json.loads(path.read_bytes()), indent=2, ensure_ascii=False)
        path.write_text(text, encoding=encoding, newline="\r\n")
    assert top_label("colours") == "綠"


@pytest.mark.parametrize(
    ("labels", "warning"),
    [
        ({"0": "cat", "1": "dog"}, "the model has 3 classes"),
        (COLOURS | {"1": "two\nlines"}, "line break"),
        (COLOURS | {"1": "\ud800"}, "not valid text"),
        ({"red": 0}, "id2label"),
    ],
)
def test_labels_that_cannot_be_the_models_are_left_out_with_a_warning(labels, warning):
    assert warning in said("convert", repository(labels=labels), "-o", "out.onnx")
    assert top_label("out.onnx") == "class"


def test_steps_that_canon_lacks_matter_only_for_a_picture():
    repository(steps={"image_processor_type": "DonutImageProcessor"})
    said("convert", "colours", "-o", "out.onnx")
    assert "DonutImageProcessor" in said("run", "out.onnx", "--input", f"pixels={picture()}", status=1)


def test_a_toolkits_yaml_file_beside_the_model_is_read():
    canon.convert(DIGITS / "model", "digits/inference.onnx")
    model = onnx.load("digits/inference.onnx")
    del model.metadata_props[:]
    model.producer_name = "another"
    save(model, "digits/inference.onnx")
    shutil.copy(DIGITS / "model" / "inference.yml", "digits")
    for given in ("digits", "digits/inference.onnx"):
        assert said("run", given, "--input", f"image={SEVEN}").split()[1] == "seven"


def test_a_recogniser_is_read_by_the_characters_in_its_metadata():
    graph = """(float[1, 3, 48, w] x) => (float[1, 4, 4] y) {
        mean = ReduceMean<keepdims = 0>(x)
        y = Add(steps, mean)
    }"""
    model = parse(graph, steps=np.eye(4, dtype=np.float32)[None, [2, 0, 3, 1]])
    model.metadata_props.add(key="character", value="a\nb")
    flags = ["--input", f"x={picture()}"]
    assert said("run", save(model, "rec.onnx"), "--preprocess", "ppocr-rec", *flags) == "b a\n"
    said("convert", "rec.onnx", "-o", "out.onnx", "--preprocess", "ppocr-rec")
    assert said("run", "out.onnx", *flags) == "b a\n"


@pytest.mark.parametrize(
    "arguments",
    [
        ["convert", "-o", "own/model.onnx"],
        ["convert", "-o", "own/"],
        ["convert", "-o", "own"],
        ["convert", "-o", "own/weights.bin"],
        ["convert", "-o", "own/weights.param", "--input-shape", "pixels=1,3,8,8"],
        ["convert", "-o", "out.onnx", "--report", "own/weights.bin"],
        ["convert", "-o", "out.onnx", "--report", "own/config.json"],
        ["show", "--html", "own/weights.bin"],
        ["run", "--input", "pixels=x.npy", "-o", "own/weights.bin"],
        ["run", "--input", "pixels=x.npy", "-o", "own/model.onnx"],
    ],
    ids=" ".join,
)
def test_no_output_replaces_a_file_of_the_model(arguments):
    save(classifier(), "own/model.onnx", "weights.bin")
    Path("own/config.json").write_text("{}")
    np.save("x.npy", np.ones((1, 3, 2, 2), np.float32))
    before = contents(".")
    assert re.search("one of the inputs|is a folder", said(arguments[0], "own/model.onnx", *arguments[1:], status=1))
    assert contents(".") == before


def test_a_bundle_in_the_models_folder_leaves_the_model_whole():
    save(classifier(), "own/model.onnx", "model.onnx.data")
    before = contents("own")
    canon_command("convert", "own/model.onnx", "-o", "own", "--target", "npu", "--input-shape", "pixels=1,3,8,8")
    assert contents("own").items() >= before.items()


def test_a_cut_is_verified_against_the_same_part_of_the_original():
    flags = ["--inputs", "planes", "--outputs", "pooled", "--rename", "pooled=y", "--input-shape", "planes=2,3,4,5"]
    output = said(
        "convert", repository(), "-o", "cut.onnx", *flags, "--fp16", "--explain", "--report", "./", "--verify"
    )
    assert "the original on onnxruntime" in output and "y: float32[2, 3, 1, 1]" in output
    assert json.loads(Path("colours.report.json").read_bytes())["target"] == "onnxruntime"


def test_a_size_that_was_saved_fixed_is_verified_at_others():
    save(classifier("1, 3, 4, 4"), "fixed.onnx")
    output = said("convert", "fixed.onnx", "-o", "out.onnx", "--input-shape", "pixels=1,3,-1,-1", "--verify")
    assert "the original on onnxruntime" in output and "float32[1, 3, 96, 160]" in output


def test_weights_that_lie_elsewhere_reach_the_original_too():
    save(classifier(), "model.onnx", "weights")
    Path("weights").rename("moved")
    assert "not read" in said("inspect", "model.onnx")
    assert "the original on onnxruntime" in said(
        "convert", "model.onnx", "--params", "moved", "-o", "a.onnx", "--verify"
    )


def test_a_mismatch_is_traced_to_an_op_of_the_original():
    save(parse("(float[4] x) => (float[4] y) { a = Sin(x)  y = Exp(a) }"), "model.onnx")
    canon.convert(parse("(float[4] x) => (float[4] y) { a = Cos(x)  y = Exp(a) }").SerializeToString(), "wrong.onnx")
    assert re.search("differs +first at op 0, Sin", said("verify", "model.onnx", "wrong.onnx", status=1))
    assert not canon.verify(Path("model.onnx").read_bytes(), "wrong.onnx")


def test_the_interpreter_stands_in_where_onnxruntime_cannot_load_the_original():
    save(parse("(double[4] x) => (double[4] y) { y = Softsign(x) }"), "model.onnx")
    output = said("convert", "model.onnx", "-o", "out.onnx", "--verify")
    assert re.search("canon's interpreter.*onnxruntime cannot load the original", output)
    assert "--against interpreter" in said("verify", "model.onnx", "out.onnx", "--against", "onnxruntime", status=1)
    np.save("x.npy", np.array([0.0, 1, 3, -1]))
    assert re.search(r"(?s)canon's interpreter runs it.*0\.75", said("run", "model.onnx", "--input", "x=x.npy"))


def test_the_interpreter_stands_in_where_onnxruntime_is_not_installed(monkeypatch):
    monkeypatch.setattr(AsWritten, "is_installed", lambda: False)
    output = said("convert", repository(), "-o", "out.onnx", "--verify")
    assert re.search("canon's interpreter.*onnxruntime is not installed", output)


def test_a_reference_must_suit_the_model():
    said("convert", DIGITS / "model", "-o", "digits.onnx")
    assert "not ONNX" in said("verify", DIGITS / "model", "digits.onnx", "--against", "onnxruntime", status=1)
    assert "does not read" in said("verify", "digits.onnx", "digits.onnx", "--against", "paddle", status=1)
    assert "canon's interpreter" in said("verify", "digits.onnx", "digits.onnx", "--against", "interpreter")


def test_the_originals_own_rounding_sets_the_tolerance_too():
    graph = "(float[64] x) => (float[64] y) {{ a = Cast<to = {}>(x)  y = Cast<to = 1>(a) }}"
    for name, code in (("half.onnx", 10), ("full.onnx", 1)):
        save(parse(graph.format(code)), name)
    assert "rtol 0.01" in said("verify", "half.onnx", "full.onnx")


def test_inputs_are_generated_for_a_model_of_sound_with_a_state():
    graph = """(float[batch, samples] sound, float[2, rows, 4] state, int64 sr) => (float[1, batch, 4] y) {
        frame = Gather<axis = 1>(sound, places)
        rate = Sub(sr, usual)
        layer = Gather(state, rate)
        y = Add(frame, layer)
    }"""
    save(parse(graph, places=np.array([0, 1, 2, 500]), usual=np.array([16000])), "vad.onnx")
    assert re.search(r"sound: float32\[\d, 512\], state: float32\[2, \d, 4\]", said("verify", "vad.onnx", "vad.onnx"))


def test_a_file_that_canon_cannot_convert_is_still_run_checked_timed_and_drawn():
    save(with_unknown_op(), "model.onnx")
    np.save("x.npy", np.array([-1, 1], np.float32))
    assert "[1. 0.]" in said("run", "model.onnx", "--input", "x=x.npy")
    assert "every output agrees" in said("verify", "model.onnx", "model.onnx")
    assert re.search(r"(?s)measured only as it is.*model.onnx +float32", said("bench", "model.onnx"))
    assert json.loads(said("inspect", "model.onnx", "--json"))["convertible"] is False
    assert "%a: float32[2] = onnx.Neg" in said("show", "model.onnx", "--stage", "frontend")
    assert "only the original graph" in said("show", "model.onnx", "--html", "page.html", status=1)


@pytest.mark.parametrize("command", ["run", "bench", "inspect"])
def test_a_failed_download_is_named(command):
    Path("model.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in said(command, "model.onnx", status=1)


@pytest.mark.parametrize(
    "flags", [["--outputs", "logits"], ["--target", "ncnn"], ["--target", "litert", "--input-shape", "pixels=1,3,8,8"]]
)
def test_run_takes_a_file_as_a_model_where_the_flags_need_that(flags):
    assert top_label(f"{repository()}/onnx/model.onnx", *flags) == "green"


def bench_rows(*arguments):
    rows = json.loads(said("bench", *arguments, "--json"))["rows"]
    assert [row["agreement"] for row in rows] == [1] * len(rows)
    return [row["file"] or row["target"] for row in rows]


def test_bench_shows_the_original_beside_its_conversion():
    model, flags = Path(repository(), "onnx", "model.onnx"), ["--input", f"pixels={picture()}"]
    assert bench_rows(model, "--target", "onnxruntime", *flags) == [str(model), "onnxruntime", "onnxruntime"]
    said("convert", model, "-o", "out.onnx")
    assert bench_rows(model, "out.onnx", *flags) == [str(model), "out.onnx"]
    assert bench_rows("out.onnx") == ["out.onnx"]
    assert bench_rows("out.onnx", "--target", "onnxruntime", "--precision", "float16") == ["out.onnx", "onnxruntime"]


def test_inspect_counts_the_weights_in_branches():
    graph = """(bool flag) => (float[3] y) { y = If(flag) <
        then_branch = yes () => (float[3] a) { a = Constant<value = float[3] {1, 2, 3}>() },
        else_branch = no () => (float[3] b) { b = Constant<value = float[3] {4, 5, 6}>() }> }"""
    assert json.loads(said("inspect", save(parse(graph), "model.onnx"), "--json"))["parameters"] == 6


def test_nothing_speaks_of_paddle():
    repository()
    said("show", "colours", "--html", "page.html")
    texts = [said("inspect", "colours"), said("convert", "colours", "-o", "out.onnx", "--verify", "--explain")]
    assert [text for text in (*texts, Path("page.html").read_text("utf-8")) if "paddle" in text.lower()] == []


def test_canons_own_file_keeps_what_it_recorded_but_for_its_target():
    said("convert", DIGITS / "model", "-o", "first.onnx", "--target", "standard", "--metadata", "author=us")
    said("convert", "first.onnx", "-o", "second.onnx")
    first = metadata("first.onnx")
    assert first.pop("canon.target") == "standard"
    assert metadata("second.onnx") == first
    said("convert", "second.onnx", "-o", "third.onnx", "--with-preprocessing", "--rename", "image=x", "--verify")
    assert said("run", "third.onnx", "--input", f"x={SEVEN}").split()[1] == "seven"


def test_a_file_that_holds_its_steps_is_a_model_too():
    said("convert", DIGITS / "model", "-o", "inside.onnx", "--with-preprocessing")
    flags = ["--verify", "--input", f"image={SEVEN}"]
    said("convert", "inside.onnx", "-o", "again.onnx", "--rename", "image=x", *flags)
    assert said("run", "again.onnx", "--input", f"x={SEVEN}").split()[1] == "seven"
    output = said("convert", "inside.onnx", "-o", "small.onnx", "--input-shape", "image=28,28,3", *flags, status=1)
    assert "uint8[28, 28, 3]" in output.partition("error:")[2]
    for flag in (["--with-preprocessing"], ["--preprocess", "imagenet"], ["--fp16"]):
        assert "already contains its preprocessing" in said("convert", "inside.onnx", "-o", "no.onnx", *flag, status=1)


def test_ncnn_does_not_take_a_pictures_height_for_a_batch():
    pytest.importorskip("ncnn")
    said("convert", DIGITS / "model", "-o", "inside.onnx", "--with-preprocessing")
    output = said("convert", "inside.onnx", "-o", "inside.param", "--verify", "--input", f"image={SEVEN}")
    assert "image: uint8[height, width, 3]" in output


BOXES = np.array([[[10, 10, 20, 20], [10, 10, 20, 21], [40, 40, 44, 46]]], np.float32)
SCORES = np.array([[[0.9, 0.8, 0.1], [0.1, 0.1, 0.7]]], np.float32)


def detector(centred=0, picked="boxes_in"):
    graph = f"""(float[1, 3, 4] boxes_in, float[1, 2, 3] scores_in, float[1, 3, 4] masks) => (float[1, ?, 4] boxes) {{
        kept = NonMaxSuppression<center_point_box = {centred}>(boxes_in, scores_in, most, overlap, least)
        places = Gather<axis = 1>(kept, last)
        boxes = Gather<axis = 1>({picked}, places)
    }}"""
    overlap, least = np.array([[0.5], [0.25]], np.float32)
    return parse(graph, most=np.array([5]), overlap=overlap, least=least, last=np.array(2))


@pytest.mark.parametrize("centred", [0, 1])
def test_nms_none_ends_a_model_before_its_nms(centred):
    output = said("convert", save(detector(centred), "model.onnx"), "-o", "out.onnx", "--nms", "none", "--verify")
    assert "no form like that of --nms none" in output
    boxes, scores = original(onnx.load("out.onnx"), {"boxes_in": BOXES, "scores_in": SCORES, "masks": BOXES})
    np.testing.assert_array_equal(boxes[0, 2], [18, 17, 62, 63] if centred else BOXES[0, 2])
    np.testing.assert_array_equal(scores, SCORES)
    assert metadata("out.onnx").items() >= {"nms.nms_threshold": "0.5", "nms.score_threshold": "0.25"}.items()
    said("convert", "out.onnx", "-o", "again.onnx", "--nms", "none", "--verify")
    assert metadata("again.onnx") == metadata("out.onnx")


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("seed", range(3))
def test_nms_fixed_gives_the_best_of_the_boxes_that_the_original_keeps(centred, seed):
    random = np.random.default_rng(seed)
    boxes, scores = random.random((2, 30, 4), np.float32) + centred, random.random((2, 3, 30), np.float32)
    graph = f"""(float[2, 30, 4] boxes, float[2, 3, 30] scores) => (int64[?, 3] kept) {{
        kept = NonMaxSuppression<center_point_box = {centred}>(boxes, scores, most, overlap, least)
    }}"""
    model = parse(graph, most=np.array([8]), overlap=np.float32([0.3]), least=np.float32([0.6 + 0.15 * seed]))
    said("convert", save(model, "model.onnx"), "-o", "out.onnx", "--nms", "fixed", "--verify")
    (kept,) = original(model, {"boxes": boxes, "scores": scores})
    rows, counts = original(onnx.load("out.onnx"), {"boxes": boxes, "scores": scores})
    assert rows.shape == (16, 6)
    for image, own in enumerate(np.split(rows, 2)):
        wanted = sorted(((scores[tuple(pick)], pick[1]) for pick in kept if pick[0] == image), reverse=True)[:8]
        assert sorted(map(tuple, own[: counts[image], 1::-1]), reverse=True) == wanted
        assert (own[counts[image] :, 0] == -1).all()


def test_nms_fixed_has_as_many_rows_as_a_later_top_k_keeps():
    graph = """(float[1, 3000, 4] boxes, float[1, 1, 3000] scores) => (float[?] best) {
        kept = NonMaxSuppression(boxes, scores, most, overlap)
        sure = GatherND(scores, kept) count = Shape(sure) k = Min(count, top) best, places = TopK(sure, k)
    }"""
    model = parse(graph, most=np.array([2000]), overlap=np.float32([0.5]), top=np.array([4]))
    assert "float32[4, 6]" in said("convert", save(model, "model.onnx"), "-o", "out.onnx", "--nms", "fixed")


def test_forms_of_nms_that_would_lose_something_are_refused():
    save(detector(picked="masks"), "model.onnx")
    arguments = ["convert", "model.onnx", "-o", "out.onnx", "--nms"]
    for mode in ("none", "fixed"):
        assert "--outputs boxes_in,scores_in,masks" in said(*arguments, mode, status=1)
