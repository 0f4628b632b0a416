"""What a file is, told by its first bytes. Nothing is parsed, and nothing is unpickled."""

from __future__ import annotations

import itertools
import json
import re
from enum import Enum

from canon.errors import ModelError
from canon.files.protobuf import fields
from canon.files.source import File

_WINDOW = 16 << 10

_GIVE_A_MODEL = "give an ONNX file, a Paddle inference model's .json, .pdmodel or __model__ file, or their folder"
_DOWNLOAD_AGAIN = "download or copy it again"
_CONVERTED = "give the Paddle or ONNX model from which it was made; `canon run` takes this file as it is"


class Kind(Enum):
    """What users give in place of a program, and what to do about it. The most telling come first."""

    LFS_POINTER = (
        "a Git LFS pointer, not the file that it stands for",
        "run `git lfs pull` in its repository",
    )
    WEB_PAGE = (
        "an HTML page, as a failed download leaves",
        "download it again from a direct link to the file, not from the page that shows it",
    )
    WEIGHTS = (
        "weights without their model file",
        "give the .json, .pdmodel or __model__ file that was saved with them, and name them with --params",
    )
    PICKLE = (
        "a pickle, such as a training checkpoint, which holds no graph",
        "export an inference model first: paddle.jit.save, torch.onnx.export, or your toolkit's export script",
    )
    SAFETENSORS = (
        "a safetensors file, which holds weights and no graph",
        "get the model as ONNX, or in Paddle's inference format: inference.json or .pdmodel with its .pdiparams",
    )
    PADDLE_LITE = (
        "a Paddle-Lite model, compiled for a device",
        "give the inference model from which the .nb file was made",
    )
    ORT = (
        "a model in onnxruntime's own .ort format",
        "give the ONNX file from which it was made",
    )
    TAR = ("a tar archive", "give the archive's own path, or unpack it")
    GZIP = ("a gzip archive", "give the archive's own path, or unpack it")
    ZIP = ("a zip archive", "give the archive's own path, or unpack it")
    OTHER_ARCHIVE = ("an archive other than .tar, .tar.gz or .zip", "unpack it, and give the folder")
    ONNX = ("an ONNX model", "give it as the model")
    NCNN = ("an ncnn model already", _CONVERTED)
    LITERT = ("a LiteRT model already", _CONVERTED)
    YAML = ("a YAML configuration, which holds no graph", _GIVE_A_MODEL)
    JSON = ("JSON, but not a Paddle program", _GIVE_A_MODEL)
    EMPTY = ("empty", _DOWNLOAD_AGAIN)
    UNKNOWN = (
        "damaged, or in no format that canon knows",
        f"{_GIVE_A_MODEL}; if it is one, {_DOWNLOAD_AGAIN}",
    )

    def __init__(self, description: str, hint: str) -> None:
        self.description = description
        self.hint = hint


_SIGNATURES = {
    # The length of a JSON header, and its start. This goes first, since a length may look like another signature.
    Kind.SAFETENSORS: rb'.{4}\0{4}\{\s*["}]',
    # The offset of a flatbuffer's root, and its identifier.
    Kind.LITERT: rb".{4}TFL3",
    Kind.ORT: rb".{4}ORTM",
    Kind.NCNN: rb"7767517\s",
    # Version 0, then either some LoD levels, or none and the start of a tensor's description.
    Kind.WEIGHTS: rb"\0{4}([\x01-\x08]\0{7}|\0{12}[^\0].\0\0\x08)",
    Kind.TAR: rb".{257}ustar(\x0000|  \0)",
    Kind.LFS_POINTER: rb"version https://git-lfs",
    Kind.PICKLE: rb"\x80[\x02-\x05]",
    Kind.PADDLE_LITE: rb"[\0-\x02]\0[ -~]{3}[ -~\0]{13}",
    Kind.GZIP: rb"\x1f\x8b",
    Kind.ZIP: rb"PK(\x03\x04|\x05\x06)",
    Kind.OTHER_ARCHIVE: rb"BZh[1-9]|\xfd7zXZ|7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd",
    # The IR version, then another field of ModelProto.
    Kind.ONNX: rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]",
}
_TEXT_SIGNATURES = {
    Kind.WEB_PAGE: r"(?is)\s*(?=<).*?<(!doctype html|html|head|body|script|error)\b",
    Kind.JSON: r"\s*[{\[]",
    Kind.YAML: r"(?:(?:#.*|---.*|[ \t\r]*)\n)*[\w.-]+:\s",
}

# The first block, its length, and its index 0.
_LEGACY_START = re.compile(rb"\x0a[\x80-\xff]{0,4}[\0-\x7f]\x08\0")

_ONNX_FIELDS, _GRAPH_AND_OPSET = {*range(1, 9), 14, 20, 25, 26}, {7, 8}
_MOST_ONNX_FIELDS = 4096

_PIR_START = b'{"base_code":{"magic":"pir"'
_PIR_MARK = re.compile(rb'"base_code":\{[^{}]*"magic":"pir"|"program":\{"regions":')


def is_legacy_program(file: File) -> bool:
    """Whether a file starts as a protobuf `ProgramDesc` does."""
    return _LEGACY_START.match(bytes(file.data[:8])) is not None


def is_pir_program(file: File) -> bool:
    """Whether a file is a PIR program in any encoding and layout, or the start of one."""
    head = _compact(file.data[:_WINDOW])
    if not head.startswith(b'{"'):
        return False
    if _PIR_START.startswith(head) or _PIR_MARK.search(head):
        return True
    return _PIR_MARK.search(_compact(file.data[-_WINDOW:])) is not None


def is_onnx_model(file: File) -> bool:
    return identify(file) is Kind.ONNX


def _compact(text: memoryview) -> bytes:
    """Drop white space, byte-order marks, and the zeros with which UTF-16 and UTF-32 pad ASCII."""
    return bytes(text).translate(None, b" \t\r\n\0\xef\xbb\xbf\xfe\xff")


def identify(file: File) -> Kind:
    """Tell what a file that is not a program is instead."""
    head = bytes(file.data[:1024])
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return kind
    if _has_onnx_fields(file.data):
        return Kind.ONNX
    text = head.decode(json.detect_encoding(head), errors="replace")
    for kind, pattern in _TEXT_SIGNATURES.items():
        if re.match(pattern, text):
            return kind
    return Kind.UNKNOWN if text.strip() else Kind.EMPTY


def _has_onnx_fields(data: memoryview) -> bool:
    """Protobuf lets a writer put the fields in any order, so not every model starts with its IR version."""
    numbers = set()
    try:
        for field in itertools.islice(fields(data, 0, len(data)), _MOST_ONNX_FIELDS):
            if field.number not in _ONNX_FIELDS:
                return False
            numbers.add(field.number)
    except ValueError:
        return False
    return numbers >= _GRAPH_AND_OPSET


def explain(file: File) -> ModelError:
    """Return the error for a file that was given as a program and is not one."""
    kind = identify(file)
    if kind is Kind.PICKLE and file.name.lower().endswith(".info"):
        return ModelError(f"{file.name} is a pickle of training names, which holds no graph", _GIVE_A_MODEL)
    return ModelError(f"{file.name} is {kind.description}", kind.hint)
