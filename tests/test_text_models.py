"""Models that take text."""

import json
import shutil
import sys

import numpy as np
import onnx
import pytest

import canon
from canon.options import Options
from canon.pipeline.stages import load_shaped
from canon.samples import Sample, feeds_of, open_samples
from canon.samples.tokenizer import Tokenizer
from tests.pictures.test_commands import command
from tests.support.onnx_models import parse
from tests.support.programs import Pir

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "dog", "##s", "sat", ".", "cafe", "中", "文"]
PAD, UNK, CLS, SEP, MASK, THE, CAT, DOG, S, SAT, STOP, CAFE, ZHONG, WEN = range(len(WORDS))
USUAL = "int64[N, L] input_ids, int64[N, L] attention_mask, int64[N, L] token_type_ids"
LINES = [f"{first} {second} sat." for first in WORDS[5:8] for second in WORDS[5:8]]
# As a sentence encoder is published: with padding and truncation that transformers does not apply.
DEFINITION = {
    "version": "1.0",
    "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
    "padding": {"strategy": {"Fixed": 9}, "direction": "Right", "pad_id": 1, "pad_type_id": 0, "pad_token": "_"},
    "added_tokens": [],
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "unk_token": "?", "vocab": {"?": 0, "_": 1, "cat": 2, "dog": 3}},
}


def save(folder, inputs=USUAL, words=WORDS, **documents):
    """Save a classifier that reads `input_ids`, and these files."""
    rng = np.random.default_rng(0)
    weights = {"table": rng.normal(size=(20, 64)), "head": rng.normal(size=(64, 2))}
    body = "x = Gather(table, input_ids) y = ReduceMean<axes = [1], keepdims = 0>(x) logits = MatMul(y, head)"
    model = parse(f"({inputs}) => (float[N, 2] logits) {{ {body} }}", **{k: np.float32(w) for k, w in weights.items()})
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    if words:
        (folder / "vocab.txt").write_text("\n".join(words) + "\n", encoding="utf-8")
    for name, document in documents.items():
        (folder / f"{name}.json").write_text(json.dumps(document), encoding="utf-8")
    return folder / "model.onnx"


def rows(model, text, **options):
    (feeds,) = feeds_of(Sample("the text", text=text), load_shaped(model, Options(**options)))
    return {name: array[0].tolist() for name, array in feeds.items()}


def lines_file(folder):
    (folder / "lines.txt").write_text("\n".join(LINES), encoding="utf-8")
    return folder / "lines.txt"


def test_a_pair_gets_its_tokens_types_mask_and_positions(tmp_path):
    assert rows(save(tmp_path, f"{USUAL}, int32[N, L] position_ids"), ("The CATS sat.", "Café 中文 [MASK] bird")) == {
        "input_ids": [CLS, THE, CAT, S, SAT, STOP, SEP, CAFE, ZHONG, WEN, MASK, UNK, SEP],
        "attention_mask": [1] * 13,
        "token_type_ids": [0] * 7 + [1] * 6,
        "position_ids": list(range(13)),
    }


@pytest.mark.parametrize(
    ("words", "documents", "tokens"),
    [
        (WORDS, {"tokenizer_config": {"do_lower_case": False}}, [UNK, UNK]),
        (WORDS, {"tokenizer_config": {"strip_accents": False}}, [CAT, UNK]),
        ([*WORDS, "Cat"], {}, [14, UNK]),
        ([*WORDS, "Cat"], {"tokenizer_config": {"do_lower_case": True}}, [CAT, CAFE]),
        ([f"{word}\t{number}" for number, word in enumerate(WORDS)][::-1], {}, [CAT, CAFE]),
        ([f"{word}\r" for word in WORDS], {}, [CAT, CAFE]),
        (WORDS, {"added_tokens": {"cat cafe": 14}}, [14]),
        (
            WORDS,
            {"tokenizer_config": {"added_tokens_decoder": {"14": {"content": "Cat", "special": True}}}},
            [14, CAFE],
        ),
    ],
)
def test_what_the_files_say_is_honoured(tmp_path, words, documents, tokens):
    assert rows(save(tmp_path, words=words, **documents), "Cat café")["input_ids"] == [CLS, *tokens, SEP]


def test_tokenizer_json_comes_first_and_neither_cuts_nor_pads(tmp_path):
    model = save(tmp_path, tokenizer=DEFINITION)
    assert rows(model, "dog cat cow")["input_ids"] == [3, 2, 0]
    assert rows(model, "dog cat cow", input_shapes={"input_ids": [1, 4]})["input_ids"] == [3, 2, 0, 1]
    assert rows(model, "dog", preprocess=tmp_path / "vocab.txt")["input_ids"] == [CLS, DOG, SEP]


def test_robertas_positions_start_after_its_padding_token(tmp_path):
    config = {"model_type": "xlm-roberta", "max_position_embeddings": 4}
    model = save(tmp_path, "int64[N, L] input_ids, int64[N, L] position_ids", tokenizer=DEFINITION, config=config)
    assert rows(model, "dog cat")["position_ids"] == [2, 3]
    with pytest.raises(canon.CanonError, match="3 tokens, and the model takes 2"):
        rows(model, "dog cat dog")


@pytest.mark.parametrize(
    ("side", "tokens"), [("right", [CLS, CAT, SEP, PAD, PAD]), ("left", [PAD, PAD, CLS, CAT, SEP])]
)
def test_fixed_shapes_are_filled(tmp_path, side, tokens):
    model = save(tmp_path, USUAL.replace("N, L", "2, 5"), tokenizer_config={"padding_side": side})
    got = rows(model, "cat")
    assert (got["input_ids"], got["attention_mask"]) == (tokens, [int(token != PAD) for token in tokens])
    with pytest.raises(canon.CanonError, match="6 tokens, and the input's length is fixed at 5"):
        rows(model, "the cats sat")


def test_a_paddle_model_with_ernies_first_names(tmp_path):
    model = Pir()
    for name, dtype in [("src_ids", "int64"), ("sent_ids", "int64"), ("pos_ids", "int64"), ("input_mask", "float32")]:
        model.output(model.input(name, [-1, 4, 1], dtype), f"same_{name}")
    model.save(tmp_path)
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS), encoding="utf-8")
    got = {name: np.ravel(row).tolist() for name, row in rows(tmp_path, "中").items()}
    assert list(got.values()) == [[CLS, ZHONG, SEP, PAD], [0] * 4, [0, 1, 2, 0], [1, 1, 1, 0]]


def test_it_is_found_above_a_folder_onnx_and_in_an_archive(tmp_path):
    model = save(tmp_path / "hub")
    (tmp_path / "hub" / "onnx").mkdir()
    moved = model.rename(tmp_path / "hub" / "onnx" / "model.onnx")
    for path in (moved, shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "hub")):
        assert rows(path, "dogs")["input_ids"] == [CLS, DOG, S, SEP]


def test_a_model_that_takes_no_tokens_does_not_carry_a_tokenizer(tmp_path):
    save(tmp_path)
    onnx.save(parse("(float[2] x) => (float[2] y) { y = Neg(x) }"), tmp_path / "model.onnx")
    assert Tokenizer.key not in canon.load(tmp_path / "model.onnx").metadata
    with pytest.raises(canon.CanonError, match="takes no text"):
        rows(tmp_path / "model.onnx", "cat", preprocess=tmp_path / "vocab.txt")


def test_a_converted_file_takes_text_by_itself_under_new_names(tmp_path):
    model, first, second = save(tmp_path / "model"), tmp_path / "first.onnx", tmp_path / "second.onnx"
    canon.convert(model, first, rename={"input_ids": "ids", "attention_mask": "input_ids"})
    assert canon.verify(model, first, rename={"input_ids": "ids", "attention_mask": "input_ids"}, feeds={"": ["cat"]})
    shutil.rmtree(tmp_path / "model")
    canon.convert(first, second, rename={"ids": "tokens"})
    assert rows(second, "cat") == {"tokens": [CLS, CAT, SEP], "input_ids": [1] * 3, "token_type_ids": [0] * 3}


def test_lines_are_samples_for_int8_verify_and_bench(tmp_path):
    model, file, lines = save(tmp_path / "model"), tmp_path / "out.onnx", lines_file(tmp_path)
    assert "9 of 9" in command("convert", model, "-o", file, "--int8", lines, "--int8-agreement", 0, "--verify")
    canon.convert(model, file)
    assert "9 of 9 are ok" in command("verify", model, file, "--input", f"input_ids={lines}")
    assert "int64[1, 5]" in command("verify", model, file, "--text", "cat", "--text-pair", "dog")
    assert "on 2 samples from the given text" in command("bench", file, "--text", "cat", "--text", "dog")
    assert "try: --input input_ids=FILE" in command("verify", model, file, "--input", f"x={lines}", status=1)


def test_python_takes_lists_of_texts(tmp_path):
    model, file = save(tmp_path / "model"), tmp_path / "out.onnx"
    canon.convert(model, file, int8=LINES, int8_agreement=0)
    canon.convert(model, file)
    verification = canon.verify(model, file, feeds={"input_ids": ["cat", ("the", "dog")]})
    assert verification
    assert [run.inputs["input_ids"] for run in verification.runs] == ["int64[1, 3]", "int64[1, 5]"]


def test_a_file_of_lines_as_an_editor_saves_it(tmp_path):
    (tmp_path / "lines.TXT").write_bytes("\ufeffcat \r\n\r\nthe\tdog\t\r\n".encode())
    samples = open_samples(tmp_path / "lines.TXT")
    assert [(sample.name[:6], sample.text) for sample in samples] == [("line 1", "cat"), ("line 3", ("the", "dog"))]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n \n", "holds no text"),
        ("cat".encode("utf-16"), "not in UTF-8"),
        ("cat".encode("utf-16-le"), "zero byte"),
        (b"cat\n1\tcat\tdog", "line 2 of .* has 3 columns"),
    ],
)
def test_a_bad_file_of_lines_is_refused(tmp_path, content, message):
    (tmp_path / "lines.txt").write_bytes(content)
    with pytest.raises(canon.CanonError, match=message):
        open_samples(tmp_path / "lines.txt")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"words": None}, "the tokenizer of this model is unknown"),
        ({"words": ["a", "b"]}, r"lacks \[UNK\]"),
        ({"words": [*WORDS, "▁cat"]}, "for SentencePiece"),
        ({"tokenizer_config": {"tokenizer_class": "BertJapaneseTokenizer"}}, "for BertJapaneseTokenizer"),
        ({"tokenizer_config": {"model_max_length": 3.0}}, "4 tokens, and the model takes 3"),
        ({"tokenizer_config": []}, "not a JSON object"),
        ({"tokenizer": {}}, "is no tokenizer"),
        ({"tokenizer": DEFINITION | {"normalizer": {"type": "Shout"}}}, "cannot load the model's tokenizer"),
        ({"inputs": "int64[N, L] input_ids, float[N, 1, L, L] attention_mask"}, r"text gives \[batch, tokens\]"),
        ({"inputs": "int64[1, 9] input_ids", "tokenizer": DEFINITION | {"padding": None}}, "nor a mask for padding"),
    ],
)
def test_what_cannot_be_followed_is_refused_once_a_text_is_given(tmp_path, files, message):
    model = save(tmp_path, **files)
    canon.convert(model, tmp_path / "out.onnx")
    with pytest.raises(canon.CanonError, match=message):
        rows(tmp_path / "out.onnx", "the cat")


def test_without_the_library_a_model_converts_and_text_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    canon.convert(save(tmp_path, words=[*WORDS, "uncached"]), tmp_path / "out.onnx")
    with pytest.raises(canon.CanonError, match="pip install tokenizers"):
        rows(tmp_path / "out.onnx", "cat")


def test_version_1_of_the_record_is_read_and_a_later_one_is_refused():
    entry = (
        '{"version":1,"longest":8,"pad_side":"right","first_position":0,"own_names":{},"definition":"eJwlyjEKgDAQ'
        'RNG7TB3EtDmDvYWIRHcLUbOSxIBI7u6K3cznPSgc0yoBDrZpYeCJmKYsG4cEN4wGhxDvcA/yfbK6XiJ1XLQZXGH7rXavv8ji5896uNZAp621vqlmIHg="}'
    )
    inputs = {"input_ids": canon.TensorType(np.dtype("int64"), (1, 1))}
    assert Tokenizer.required_in({"canon.tokenizer": entry}).feeds("b", inputs)["input_ids"].tolist() == [[1]]
    with pytest.raises(canon.CanonError, match="version 2"):
        Tokenizer.required_in({"canon.tokenizer": entry.replace(":1,", ":2,")})


def test_run_prints_the_labels_of_a_text(tmp_path):
    model, file = save(tmp_path / "model", config={"id2label": {"0": "calm", "1": "wild"}}), tmp_path / "out.onnx"
    feeds = {name: np.int64([row]) for name, row in rows(model, "the dog").items()}
    (scores,) = canon.run(canon.canonicalize(canon.load(model)), feeds)
    canon.convert(model, file)
    for path in (model, file):
        best = command("run", path, "--text", "The dog").split()[:2]
        assert best == [f"{scores.max():.4f}", ["calm", "wild"][scores.argmax()]]
    assert "one --text-pair for each" in command("run", file, "--text-pair", "dog", status=2)


def test_a_file_without_a_tokenizer_is_told_one_or_gets_its_models(tmp_path):
    model, file = save(tmp_path / "model"), tmp_path / "out.onnx"
    canon.convert(model, file, metadata={"canon.tokenizer": ""})
    assert "tokenizer of this model is unknown" in command("run", file, "--text", "cat", status=1)
    named = command("run", file, "--text", "cat", "--preprocess", model.with_name("vocab.txt"))
    assert named.splitlines()[0] == "logits: float32[1, 2]"
    assert "100.0%" in command("bench", model.parent, file, "--text", "cat")


def test_prepare_text(tmp_path):
    model = save(tmp_path)
    assert canon.prepare_text(model, ("cat", "dog"))["input_ids"].tolist() == [[CLS, CAT, SEP, DOG, SEP]]
    with pytest.raises(canon.CanonError, match="the text is a list"):
        canon.prepare_text(model, ["cat", "dog"])
