"""A bundle's `manifest.json`. A stored format: every later release must read version 1."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field, model_validator

from canon.errors import InvalidOp
from canon.formats.base import Port
from canon.formats.manifests import BaseManifest, Entry
from canon.ir import sizes
from canon.ir.dtypes import as_dtype
from canon.ir.graph import Graph
from canon.ir.types import TensorType

CONVERT_AGAIN = "convert the model again with --target npu"

Device = Literal["npu", "host"]
# A plain name, so that it cannot lead out of the folder on any platform.
FileName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*\.(onnx|data)$")]


def _known_dtype(name: str) -> str:
    try:
        return as_dtype(name).name
    except InvalidOp as error:
        raise ValueError(error.message) from None


class Input(Entry):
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


class Output(Entry):
    name: str
    # Another name than the output's where two outputs are one tensor.
    tensor: str


class PartEntry(Entry):
    file: FileName
    device: Device
    inputs: list[str]
    outputs: list[str]
    # The file has dynamic sizes, and is built anew for each set of input shapes.
    rebuilt: bool = False
    # The inputs that hold sizes. They are constants in a build.
    sizes: list[str] = []  # noqa: RUF012
    # The files that hold weights past ONNX's limit.
    data: list[FileName] = []  # noqa: RUF012


class Manifest(BaseManifest):
    noun: ClassVar = "a bundle"
    remedy: ClassVar = CONVERT_AGAIN

    format: Literal["canon-bundle"]
    version: Literal[1]
    inputs: list[Input]
    outputs: list[Output]
    parts: list[PartEntry]
    metadata: dict[str, str] = {}  # noqa: RUF012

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
