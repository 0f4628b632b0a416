"""The whole way from a model's files to an ONNX file."""

from __future__ import annotations

import time
from dataclasses import dataclass
from pathlib import Path

from canon.errors import OptionError
from canon.exporter.assembly import Assembly
from canon.exporter.signatures import OPSETS
from canon.exporter.streaming import save
from canon.ir.graph import Graph
from canon.loading import PathLike, load
from canon.lowering import canonicalize
from canon.targets.base import fit_opset


@dataclass(frozen=True)
class Report:
    opset: int
    files: list[Path]
    seconds: float


def export(graph: Graph, output: PathLike, opset: int | None = None) -> Report:
    """Write a canonical graph as ONNX. The graph is left unchanged."""
    return _export(graph.clone(), Path(output), opset)


def convert(model: PathLike | bytes, output: PathLike, opset: int | None = None) -> Report:
    return _export(canonicalize(load(model)), Path(output), opset)


def _export(graph: Graph, output: Path, opset: int | None) -> Report:
    start = time.perf_counter()
    if opset is not None and opset not in OPSETS:
        raise OptionError(f"canon does not write opset {opset}", f"choose one from {OPSETS[0]} to {OPSETS[-1]}")
    opset = fit_opset(graph, opset)
    return Report(opset, save(Assembly(graph, opset), output, graph.provenance.paths), time.perf_counter() - start)
