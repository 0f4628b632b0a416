"""onnxruntime, and onnxslim."""

from __future__ import annotations

from pathlib import Path

from benchmarks.cases import Feeds
from benchmarks.mobile.route import PEER_SECONDS, Route
from benchmarks.probes import onnx_runner
from benchmarks.process import Usage, timed
from benchmarks.tools import ONNXSLIM


def convert(program: Path, onnx: Path, feeds: Feeds, output: Path) -> Usage:
    return timed([program, onnx, output], output.parent, PEER_SECONDS)


ROUTE = Route("onnxruntime", ".onnx", ONNXSLIM, attempts=(convert,), load=onnx_runner, fixes_sizes=False)
