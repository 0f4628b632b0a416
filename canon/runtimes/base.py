"""What every runtime's adapter has.

Each file is run by a new process, which imports the adapter. So an adapter imports the compiler only late.
"""

from __future__ import annotations

import importlib.util
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from canon.errors import RunError
from canon.formats.base import Format, Interface
from canon.ir.dtypes import Array
from canon.support.late import late

# A run of so many seconds needs no warm-up.
_OUTLASTS_CACHES, _OUTLASTS_SPINNING = 0.05, 0.2


def _onnx() -> Format[Any]:
    from canon.formats.onnx.format import Onnx

    return Onnx()


def clock_for(threads: int) -> str:
    """Other programs hardly disturb processor time. But it adds up the threads, and Windows counts it in 16 ms."""
    return "processor" if threads == 1 and sys.platform != "win32" else "wall"


class Runtime(ABC):
    """One file, loaded by the runtime that it was made for. An adapter imports that runtime only in `load`."""

    # What people call it, the module that `load` imports, and what to give `pip install`.
    name: ClassVar[str]
    module: ClassVar[str]
    requirement: ClassVar[str]
    # The version on which its target's rules were found.
    tested_on: ClassVar[str] = ""
    format: ClassVar[Format[Any]] = late(_onnx)
    # The finest arithmetic that it has.
    precision: ClassVar[str] = "float64"
    # True if it only shows what a file computes, and its speed says nothing.
    is_simulator: ClassVar[bool] = False

    def __init__(self, path: Path, interface: Interface | None = None) -> None:
        """`interface` is what `describe` gives, if that is at hand."""
        self.require()
        self.interface = interface or self.describe(path)
        self.load(path)

    @classmethod
    def is_installed(cls) -> bool:
        return importlib.util.find_spec(cls.module) is not None

    @classmethod
    def how_to_install(cls) -> str:
        return f"pip install {cls.requirement}"

    @classmethod
    def require(cls) -> None:
        if not cls.is_installed():
            raise RunError(f"running this file needs {cls.name}, which is not installed", cls.how_to_install())

    @staticmethod
    def threads() -> int | None:
        """How many threads to compute on, by `CANON_THREADS`. None leaves that to the runtime."""
        count = os.environ.get("CANON_THREADS", "")
        return int(count) if count.isdecimal() and int(count) > 0 else None

    @classmethod
    def describe(cls, path: Path) -> Interface:
        from canon.formats.manifests import is_ocr_folder

        if is_ocr_folder(path):
            from canon.formats.ocr_folder import describe_folder

            return describe_folder(path, cls.format)
        return cls.format.describe(path)

    @abstractmethod
    def load(self, path: Path) -> None:
        """Load the file to compute in its own precision, with telemetry off."""

    @abstractmethod
    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        """Give every output, in the order and with the dtypes of `self.interface`."""

    def in_order(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Give the feeds that the file takes, in the order of its inputs."""
        return {port.name: feeds[port.name] for port in self.interface.inputs}

    def time(self, feeds: Mapping[str, Array]) -> float:
        """Give the time of one run, in seconds."""
        # Whatever ran before has taken the caches, and its threads may still spin.
        first, long_enough = self._time_once(feeds), _OUTLASTS_CACHES if self.threads() == 1 else _OUTLASTS_SPINNING
        return first if first >= long_enough else self._time_once(feeds)

    def _time_once(self, feeds: Mapping[str, Array]) -> float:
        clock = time.process_time if clock_for(self.threads() or 1) == "processor" else time.perf_counter
        start = clock()
        self.run(feeds)
        return clock() - start
