"""What the benchmark must know of one runtime, and of its usual converter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.cases import Feeds, Runner
from benchmarks.process import Usage
from benchmarks.tools import Tool

PEER_SECONDS = 600

# Has the peer's program convert an ONNX file, for these inputs, to the given path, and says what that took.
Attempt = Callable[[Path, Path, Feeds, Path], Usage]


@dataclass(frozen=True)
class Route:
    target: str
    suffix: str
    peer: Tool
    # The ways to call the peer. The first that gives a right file counts.
    attempts: Sequence[Attempt]
    # Loads a file of the peer's on one thread, with the options that canon's files get.
    load: Callable[[Path], Runner]
    # Whether both sides convert for the sizes of the first run. Otherwise one file must serve every run.
    fixes_sizes: bool = True
    # How many times faster than the peer canon must convert.
    conversion_target: float = 0
