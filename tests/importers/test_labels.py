import onnx
import pytest

import canon
from canon.importers.labels import collect_metadata
from canon.importers.loading import open_source
from canon.pictures.preprocessing import Preprocessing
from canon.primitives.base import as_tuple
from canon.primitives.nms import MultiClassNms
from canon.primitives.reduce import ArgReduce
from tests.pictures.test_commands import command
from tests.support.cases import DIGITS
from tests.support.programs import linear_model


def metadata_with(tmp_path, side_file, **options):
    (linear_model(tmp_path) / "inference.yml").write_bytes(side_file)
    canon.convert(tmp_path, tmp_path / "out.onnx", **options)
    return {entry.key: entry.value for entry in onnx.load(tmp_path / "out.onnx").metadata_props}


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_characters_stay_text(tmp_path, encoding, newline):
    items = ["''''", "0", "no", "~", "\u3000", "字", "' '"]
    text = newline.join(["PostProcess:", "  name: CTCLabelDecode", "  character_dict:", *(f"  - {i}" for i in items)])
    assert metadata_with(tmp_path, text.encode(encoding)) == {"character": "'\n0\nno\n~\n\u3000\n字\n "}


def test_labels_and_the_users_own_entries(tmp_path):
    side_file = b"PostProcess:\n  Topk:\n    label_list: [cat, dog]\ncharacter_dict: [a]\n"
    got = metadata_with(tmp_path, side_file, metadata={"character": "mine", "owner": "me"})
    assert got == {"labels": "cat\ndog", "character": "mine", "owner": "me"}


@pytest.mark.parametrize(("content", "fault"), [(b"label_list: [cat, 'dog", "not valid YAML"), (b"", "empty")])
def test_a_damaged_side_file_is_named(tmp_path, content, fault):
    with pytest.warns(canon.CanonWarning, match=rf"inference\.yml is {fault}"):
        assert metadata_with(tmp_path, content) == {}


def test_metadata_must_be_text(tmp_path):
    with pytest.raises(canon.CanonError, match="'epoch' is not text"):
        metadata_with(tmp_path, b"a: 1", metadata={"epoch": 3})


def model_named(folder, stem):
    linear_model(folder)
    for path in folder.glob("inference.*"):
        path.rename(path.with_stem(stem))
    return folder / f"{stem}.json"


def labels_of(model):
    return collect_metadata(open_source(model), {}).get("labels")


@pytest.mark.parametrize(
    ("stem", "side_file"),
    [
        ("INFERENCE", "INFERENCE.YML"),
        ("inference (1)", "inference (1).yml"),
        ("inference", "inference - Copy.yml"),
        ("inference", "inference.yml.txt"),
        ("model", "Infer_Cfg.yaml"),
        ("det", "det.yaml"),
    ],
)
def test_the_side_file_is_found_under_any_spelling(tmp_path, stem, side_file):
    model = model_named(tmp_path, stem)
    (tmp_path / side_file).write_bytes(b"label_list: [no, 0]")
    assert labels_of(model) == "no\n0"


def test_another_models_labels_are_named_and_not_taken(tmp_path):
    second = model_named(tmp_path, "inference (1)")
    (linear_model(tmp_path) / "inference.yml").write_bytes(b"label_list: [first]")
    with pytest.warns(canon.CanonWarning, match=r"name it inference \(1\)\.yml"):
        assert labels_of(second) is None
    (tmp_path / "inference (1).yml").write_bytes(b"label_list: [second]")
    assert (labels_of(tmp_path / "inference.json"), labels_of(second)) == ("first", "second")


@pytest.mark.parametrize(
    "side_file",
    [
        b"classes: &all [no, 0]\nlabel_list: *all",
        b"first: &first no\nlabel_list: [*first, 0]",
        b"keys: [label_list, [x]]\nlabel_list: null\nTopk: {label_list: !!python/tuple [no, 0]}",
    ],
)
def test_aliases_and_look_alikes(tmp_path, side_file):
    assert metadata_with(tmp_path, side_file) == {"labels": "no\n0"}


@pytest.mark.parametrize("value", [b"[a, [b], c]", b"{0: a}", b"a.txt", b"*absent", b'["a\\nb", c]', b"[\xb2\xe2]"])
def test_labels_that_cannot_be_taken_whole_are_left_out_with_a_warning(tmp_path, value):
    with pytest.warns(canon.CanonWarning, match="left out of the metadata"):
        assert metadata_with(tmp_path, b"label_list: " + value) == {}


def scores(*shape, then=lambda b, x: x):
    with canon.Builder() as b:
        b.output("y", then(b, b.relu(b.input("x", "float32", shape))))
    return b.graph


def stored(graph, tmp_path, **metadata):
    canon.convert(graph, tmp_path / "out.onnx", metadata=metadata)
    return {entry.key: entry.value for entry in onnx.load(tmp_path / "out.onnx").metadata_props}


@pytest.mark.parametrize("text", ["\na\nb\n", "a\nb\n\n", "a \nb\t\n", "\ufeff\r\n\r\na\r\nb\r\n\t\r\n"])
def test_blank_lines_round_a_list_are_dropped(tmp_path, text):
    assert stored(scores(1, 9, 4), tmp_path, character=text) == {"character": "a\nb\n"}
    assert stored(scores(1, 2), tmp_path, labels=text) == {"labels": "a\nb\n"}


@pytest.mark.parametrize("text", ["a\nb\nc", "a\nb\n ", " \na", "\u3000\na", ""])
def test_characters_fit_with_a_class_for_the_space_or_without(tmp_path, text):
    assert stored(scores(1, 9, 4), tmp_path, character=text) == {"character": text}


@pytest.mark.parametrize(
    ("shape", "metadata", "words"),
    [
        ((1, 9, 4), {"character": "a"}, "has 1 lines.* 4 classes need 2"),
        ((1, 9, 4), {"character": "a\nb\nc\nd"}, "has 4 lines"),
        ((1, 9, 4), {"character": " \na\nb"}, "line 1 of the list of characters is ' '"),
        ((1, 9, 4), {"character": "keys\na\nb"}, "line 1 of the list of characters is 'keys'"),
        ((1, 9, 4), {"character": "a\n\nb"}, "line 2 of the list of characters is ''"),
        ((1, 6), {"labels": "a\nb"}, "has 2 lines.* 6 classes"),
        ((1, 2), {"labels": "a\n\nb"}, "has 3 lines.* 2 classes; line 2 is blank"),
    ],
)
def test_a_list_that_does_not_fit_is_refused(tmp_path, shape, metadata, words):
    with pytest.raises(canon.CanonError, match=words):
        stored(scores(*shape), tmp_path, **metadata)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("nms", ["exact", "fixed", "none"])
def test_a_detectors_labels_are_held_against_its_nms(tmp_path, nms):
    with canon.Builder() as b:
        op = MultiClassNms(score_threshold=0.1, nms_top_k=5, keep_top_k=3, nms_threshold=0.5)
        rows, _, counts = as_tuple(
            b.create_base_op(op, [b.input("b", "float32", [1, 5, 4]), b.input("s", "float32", [1, 2, 5])])
        )
        b.output("rows", rows)
        b.output("counts", counts)
    canon.convert(b.graph, tmp_path / "out.onnx", nms=nms, metadata={"labels": "a\nb"})
    with pytest.raises(canon.CanonError, match="has 2 classes"):
        canon.convert(b.graph, tmp_path / "out.onnx", nms=nms, metadata={"labels": "a\nb\nc"})


def test_a_segmenters_labels_are_held_against_its_scores(tmp_path):
    graph = scores(1, 3, 4, 4, then=lambda b, x: b.create_base_op(ArgReduce, [x], how="max", axis=1))
    graph.metadata |= Preprocessing(answer="mask").as_metadata()
    assert stored(graph, tmp_path, labels="a\nb\nc")["labels"] == "a\nb\nc"
    with pytest.raises(canon.CanonError, match="has 3 classes"):
        stored(graph, tmp_path, labels="a\nb")


def test_run_reads_no_answer_with_a_list_that_does_not_fit(tmp_path):
    file = canon.convert(DIGITS / "model", tmp_path / "out.onnx").output
    for model in (DIGITS / "model", file):
        flags = ["--input", f"image={DIGITS / 'seven.png'}", "--metadata"]
        assert "has 10 classes" in command("run", model, *flags, "labels=a\nb", status=1)
        assert "class 7" in command("run", model, *flags, "labels=")
