"""A bundle's `manifest.json`. A stored format: every later release must read version 1."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from canon.errors import InvalidOp, ModelError
from canon.files import PathLike
from canon.formats.base import Port
from canon.ir import sizes
from canon.ir.dtypes import as_dtype
from canon.ir.graph import Graph
from canon.ir.types import TensorType
from canon.support.text import printable

MANIFEST = "manifest.json"
FORMAT = "canon-bundle"
VERSION = 1
CONVERT_AGAIN = "convert the model again with --target npu"

Device = Literal["npu", "host"]
# A plain name, so that it cannot lead out of the folder on any platform.
FileName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*\.(onnx|data)$")]


def _known_dtype(name: str) -> str:
    try:
        return as_dtype(name).name
    except InvalidOp as error:
        raise ValueError(error.message) from None


class _Entry(BaseModel):
    # An unknown key is let through: a later release may add some without raising the version.
    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)


class Input(_Entry):
    name: str
    dtype: Annotated[str, AfterValidator(_known_dtype)]
    # A string names a dynamic size.
    shape: list[int | str]

    @property
    def type(self) -> TensorType:
        return TensorType(as_dtype(self.dtype), tuple(n if isinstance(n, int) else sizes.symbol(n) for n in self.shape))

    @property
    def port(self) -> Port:
        shape = tuple(size if isinstance(size, int) else None for size in self.shape)
        names = tuple(size if isinstance(size, str) else "" for size in self.shape)
        return Port(self.name, as_dtype(self.dtype), shape, names)


class Output(_Entry):
    name: str
    # Another name than the output's where two outputs are one tensor.
    tensor: str


class PartEntry(_Entry):
    file: FileName
    device: Device
    inputs: list[str]
    outputs: list[str]
    # The file has dynamic sizes, and is built anew for each set of input shapes.
    rebuilt: bool = False
    # The inputs that hold sizes. They are constants in a build.
    sizes: list[str] = []
    # The files that hold weights past ONNX's limit.
    data: list[FileName] = []


class Manifest(_Entry):
    format: Literal["canon-bundle"]
    version: Literal[1]
    inputs: list[Input]
    outputs: list[Output]
    parts: list[PartEntry]
    metadata: dict[str, str] = {}

    @classmethod
    def of(cls, graph: Graph, parts: list[PartEntry], results: Sequence[str]) -> Manifest:
        inputs = [
            Input(name=name, dtype=value.dtype.name, shape=_spelt(name, value.type))
            for name, value in zip(graph.input_names, graph.inputs, strict=True)
        ]
        outputs = [Output(name=name, tensor=tensor) for name, tensor in zip(graph.output_names, results, strict=True)]
        return cls(
            format="canon-bundle", version=1, inputs=inputs, outputs=outputs, parts=parts, metadata=graph.metadata
        )

    @model_validator(mode="after")
    def _is_in_running_order(self) -> Manifest:
        known = {entry.name for entry in self.inputs}
        for part in self.parts:
            if missing := [name for name in part.inputs if name not in known]:
                raise ValueError(f"{part.file} reads {missing[0]!r}, which no earlier part gives")
            if not set(part.sizes) <= set(part.inputs):
                raise ValueError(f"the sizes of {part.file} are not among its inputs")
            known.update(part.outputs)
        if missing := [entry.name for entry in self.outputs if entry.tensor not in known]:
            raise ValueError(f"no part gives the output {missing[0]!r}")
        return self

    @property
    def files(self) -> list[str]:
        return [name for part in self.parts for name in (part.file, *part.data)]

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=2, exclude_defaults=True).encode() + b"\n"


def _spelt(name: str, type_: TensorType) -> list[int | str]:
    return [
        size if isinstance(size, int) else f"{name}_dim{axis}" if "?" in str(size) else str(size)
        for axis, size in enumerate(type_.shape)
    ]


def manifest_path(path: PathLike) -> Path:
    given = Path(path)
    return given if given.name == MANIFEST and not given.is_dir() else given / MANIFEST


def is_bundle(path: PathLike) -> bool:
    """Tell whether this is a bundle's folder or its manifest, of any version and in any state of repair."""
    try:
        return manifest_path(path).is_file() and FORMAT.encode() in manifest_path(path).read_bytes()
    except (OSError, ValueError):
        return False


def read_manifest(path: Path) -> Manifest:
    try:
        content: Any = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        hint = "the folder that `canon convert --target npu` wrote"
        raise ModelError(f"{path.parent} is not a bundle: it has no {MANIFEST}", hint) from None
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror or error}", "check its permissions") from None
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON: {error}", CONVERT_AGAIN) from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ModelError(f"{path} is not the manifest of a bundle", CONVERT_AGAIN)
    if type(version := content.get("version")) is int and version > VERSION:
        raise ModelError(
            f"{path} is of version {version}, and this canon reads up to version {VERSION}", "upgrade canon"
        )
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
    key = printable(".".join(map(str, fault["loc"])))
    if fault["type"] == "string_pattern_mismatch":
        raise ModelError(f"{path} is damaged: {key} is {fault['input']!r:.80}, not a file in its folder", CONVERT_AGAIN)
    raise ModelError(
        f"{path} is damaged: {key + ': ' if key else ''}{fault['msg'].removeprefix('Value error, ')}", CONVERT_AGAIN
    )
