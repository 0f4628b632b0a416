import json

import pytest

from canon.files.source import File
from canon.importers.recognise import explain, is_legacy_program, is_pir_program
from tests.importers.file_samples import HTML, LEGACY, LFS_POINTER, PICKLE, PIR, WEIGHTS, YAML

# The first bytes of a safetensors file, some of which look like those of a pickle or an ONNX model.
LENGTHS = [(72, 0), (0x80, 3), (8, 1)]


def file(data, name="given"):
    return File(name, memoryview(data))


@pytest.mark.parametrize("data", [LEGACY, LEGACY[:4], b"\x0a\x7b\x08\x00", b"\x0a\xc3\x9a\x21\x08\x00\x10"])
def test_legacy_programs_whole_or_truncated(data):
    assert is_legacy_program(file(data))
    assert not is_pir_program(file(data))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("order", [("base_code", "program"), ("program", "base_code"), ("notes", "base_code")])
def test_pir_in_any_encoding_layout_and_order(encoding, order):
    parts = {
        "base_code": {"version": 1, "magic": "pir"},
        "program": {"regions": [0] * 9000},
        "notes": "x" * 50_000,
    }
    text = "\n" + json.dumps({key: parts[key] for key in order}, indent="\t").replace("\n", "\r\n")
    assert is_pir_program(file(text.encode(encoding)))
    assert not is_legacy_program(file(text.encode(encoding)))


def test_truncated_pir_is_left_for_the_parser_to_report():
    assert all(is_pir_program(file(PIR[:size])) for size in range(2, len(PIR)))
    assert is_pir_program(file(b'{"program": {"regions": [{"#": "reg'))


@pytest.mark.parametrize(
    ("data", "what", "next_step"),
    [
        (b"", "empty", "again"),
        (b" \r\n", "empty", "again"),
        (WEIGHTS, "weights without their model file", "--params"),
        (bytes(4) + b"\x01" + bytes(7) + b"\x10" + bytes(23), "weights without their model file", "--params"),
        *((bytes([low, high, 0, 0, 0, 0, 0, 0]) + b'{"w":{}}', "safetensors", ".pdiparams") for low, high in LENGTHS),
        (PICKLE, "checkpoint", "paddle.jit.save"),
        (b"\x02\0v2.12" + bytes(19), "Paddle-Lite", "inference model"),
        (b"\0\0c1a2b3d" + bytes(17), "Paddle-Lite", "inference model"),
        (LFS_POINTER, "Git LFS", "git lfs pull"),
        (b"\x08\x08\x12\x07pytorch", "ONNX", "as the model"),
        (b"\x08\x0a\x3a\x10", "ONNX", "as the model"),
        (b"\x14\0\0\0ORTM", ".ort", "ONNX file"),
        (HTML, "HTML", "direct link"),
        (b"\xef\xbb\xbf<!-- x -->\n<HTML lang=en>", "HTML", "direct link"),
        (b'<?xml version="1.0"?><Error><Code>NoSuchKey', "HTML", "direct link"),
        (YAML, "YAML", ".pdmodel"),
        (YAML.replace(b"\n", b"\r\n"), "YAML", ".pdmodel"),
        (b'{"magic": "pir", "program": "train.py"}', "JSON, but not", ".pdmodel"),
        (b'{"base_code": {"magic": "other"}}', "JSON, but not", ".pdmodel"),
        ("[1, 2]".encode("utf-16"), "JSON, but not", ".pdmodel"),
        (b"7z\xbc\xaf\x27\x1c", "archive", "unpack"),
        (bytes(500), "damaged", "again"),
        (b"\x0a\xc3", "damaged", "again"),
    ],
)
def test_everything_else_is_named_with_a_next_step(data, what, next_step):
    assert not is_legacy_program(file(data))
    assert not is_pir_program(file(data))
    error = explain(file(data))
    assert error.message.startswith("given is ")
    assert what in error.message
    assert next_step in error.hint


def test_the_info_file_is_not_called_a_checkpoint():
    assert "training names" in explain(file(PICKLE, "inference.pdiparams.info")).message
