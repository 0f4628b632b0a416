"""A bundle's folder, as a format. It is written whole or not at all.

A part's file is named after its content, and the manifest goes in last, by one rename. So an older bundle in the
folder stays whole until the new one is, and its files are removed only then.
"""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from canon.bundles.manifest import Device, Manifest, PartEntry
from canon.errors import ModelError, OutputError
from canon.files import PathLike
from canon.files.atomic_write import Draft, drafting, reporting
from canon.files.checksum import crc32_of
from canon.formats.base import Format, Interface, Progress
from canon.formats.manifests import MANIFEST, is_bundle, manifest_path
from canon.formats.onnx.assembly import Assembly
from canon.formats.onnx.format import Onnx
from canon.formats.onnx.reading import read_onnx_interface
from canon.formats.onnx.streaming import write_with_data
from canon.formats.onnx.writer import OnnxWriter
from canon.ir.graph import Graph

_OURS = re.compile(r"\d+-(npu|host)\.(onnx\.)?[0-9a-f]{8}\.(onnx|data)")
_ELSEWHERE = "give a new or empty folder as the output"


class Piece(NamedTuple):
    """A graph that is to be one part. The manifest's entry explains `rebuilt` and `sizes`."""

    graph: Graph
    device: Device
    writer: type[OnnxWriter]
    opset: int
    rebuilt: bool
    sizes: list[str]


class Contents(NamedTuple):
    whole: Graph
    pieces: list[Piece]
    # The tensor that holds each output.
    results: list[str]


class Folder(Format[Contents]):
    """A target that has it cuts the graph, and gives a fit with `pieces` and `results`."""

    suffix = ""
    has_opset = computes_in_half = True
    probe = Onnx().probe

    def lower(self, graph: Graph, target: Any, fit: Any) -> Contents:
        return Contents(graph, fit.pieces, fit.results)

    def save(self, program: Contents, output: Path, inputs: frozenset[Path], progress: Progress | None) -> list[Path]:
        _check_folder(output, inputs)
        with drafting(output / MANIFEST, inputs) as draft:
            # Going by name, not by the old manifest, also clears what a killed conversion left, and spares all else.
            draft.supersedes = _OURS
            entries = []
            for number, piece in enumerate(program.pieces):
                entries.append(_write_part(draft, number, piece))
                if progress:
                    progress(number + 1, len(program.pieces))
            manifest = Manifest.of(program.whole, entries, program.results)
            draft.file.write(manifest.to_bytes())
        return [output / name for name in (*manifest.files, MANIFEST)]

    def describe(self, path: Path) -> Interface:
        manifest = Manifest.read(path)
        parts = [read_onnx_interface(file) for file in part_files(path)]
        results = {port.name: port for part in parts for port in part.outputs}
        return Interface(
            inputs=[entry.port for entry in manifest.inputs],
            outputs=[replace(results[entry.tensor], name=entry.name) for entry in manifest.outputs],
            metadata=manifest.metadata,
            precisions=frozenset(name for part in parts for name in part.precisions),
            is_random=any(part.is_random for part in parts),
            tensor_names=frozenset(name for part in parts for name in part.tensor_names),
        )

    def recognizes(self, path: Path) -> bool:
        return is_bundle(path)

    def files(self, path: Path) -> list[Path]:
        manifest = manifest_path(path)
        return [manifest, *map(manifest.with_name, Manifest.read(manifest).files)]

    def place(self, output: PathLike, stem: str, inputs: frozenset[Path]) -> tuple[Path, Path]:
        _check_folder(Path(output), inputs)
        return Path(output), Path(output, MANIFEST)


def part_files(path: Path) -> list[Path]:
    manifest = manifest_path(path)
    return [manifest.with_name(part.file) for part in Manifest.read(manifest).parts]


def _write_part(manifest: Draft, number: int, piece: Piece) -> PartEntry:
    stem, graph = f"{number:02}-{piece.device}", piece.graph
    with manifest.beside(f"{stem}.onnx") as part:
        data = write_with_data(Assembly(graph, piece.writer(piece.opset)), part.file, manifest, part.path.name)
        part.name_by_content(f"{stem}.{crc32_of(part.file):08x}.onnx")
    return PartEntry(
        file=part.path.name,
        device=piece.device,
        inputs=graph.input_names,
        outputs=graph.output_names,
        rebuilt=piece.rebuilt,
        sizes=piece.sizes,
        data=[path.name for path in data],
    )


def _check_folder(folder: Path, model_files: frozenset[Path]) -> None:
    """Refuse a folder that is used for something else than a bundle."""
    with reporting(folder):
        if not folder.exists():
            return
        if not folder.is_dir():
            raise OutputError(f"the output {folder} is a file, and a bundle is a folder", _ELSEWHERE)
        if any(folder.resolve() == path.resolve().parent for path in model_files):
            raise OutputError(f"the output {folder} holds the model's own files", _ELSEWHERE)
        names = {path.name for path in folder.iterdir() if not path.name.startswith(".")}
    if MANIFEST in names and (folder / MANIFEST).is_file():
        try:
            Manifest.read(folder / MANIFEST)
        except ModelError as error:
            raise OutputError(f"canon will not replace {folder}, because {error.message}", _ELSEWHERE) from None
    elif not all(map(_OURS.fullmatch, names)):
        raise OutputError(f"the output {folder} is not empty, and is not a bundle", _ELSEWHERE)
