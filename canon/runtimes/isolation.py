"""Runs a runtime in a process of its own, where it can crash, hang or print without harm."""

from __future__ import annotations

import contextlib
import importlib
import operator
import os
import pickle
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from canon.errors import CanonError, RuntimeFailure
from canon.formats.base import Interface
from canon.ir.dtypes import Array
from canon.runtimes.base import Runtime
from canon.runtimes.worker import PATIENCE, REPLY_FOLLOWS, Worker, WorkerLost

# The worker looks for modules where this process does, and never in the working folder first.
_START = f"import sys; sys.path[:] = sys.argv[4:]; from {__name__} import serve; serve(*sys.argv[1:4])"

# A result, or else why there is none.
_Reply = tuple[Any, str | None]


class _File(NamedTuple):
    """What the worker is told of a file, so that it need not import the formats."""

    path: Path
    interface: Interface
    is_ocr_folder: bool


class Isolated:
    """Stands for a `Runtime`, and can load one file after another. Whatever goes wrong becomes a `RuntimeFailure`."""

    def __init__(self, runtime: type[Runtime], patience: float = PATIENCE, *, threads: int | None = None) -> None:
        runtime.require()
        self.runtime, self.patience = runtime, patience
        self._environment = None if threads is None else {**os.environ, "CANON_THREADS": str(threads)}
        self._worker: Worker | None = None
        self._file = _File(Path(), Interface((), (), {}), False)
        # No other process can import a class that a script or a function defines, so that one runs here.
        module = sys.modules.get(runtime.__module__)
        self._source = getattr(module, "__file__", None)
        is_importable = self._source and runtime.__module__ != "__main__" and "<locals>" not in runtime.__qualname__
        self._host = None if is_importable else _Host(runtime)

    def __enter__(self) -> Isolated:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def load(self, path: Path) -> Interface:
        from canon.formats.manifests import is_ocr_folder

        self._file = _File(path, self.runtime.describe(path), is_ocr_folder(path))
        self._ask("load", self._file)
        return self._file.interface

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        if self._host is None and self._worker is None:  # It crashed on the last run.
            self._ask("load", self._file)
        outputs: list[Array] = self._ask("run", dict(feeds))
        return outputs

    def time(self, feeds: Mapping[str, Array]) -> float:
        seconds: float = self._ask("time", dict(feeds))
        return seconds

    def inner_tensors(self, feeds: Mapping[str, Array], names: Collection[str]) -> dict[str, Array]:
        tensors: dict[str, Array] = self._ask("inner_tensors", dict(feeds), list(names))
        return tensors

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()
            self._worker = None

    def _ask(self, verb: str, *arguments: Any) -> Any:
        result, failure = (self._host.reply if self._host else self._ask_worker)(verb, *arguments)
        if failure is not None:
            hint = f"check that the file was converted for {self.runtime.name}, and that the inputs suit the model"
            raise RuntimeFailure(f"{self.runtime.name} cannot {verb} {self._file.path}: {failure}", hint)
        return result

    def _ask_worker(self, verb: str, *arguments: Any) -> _Reply:
        if self._worker is None:
            where = [self.runtime.__module__, str(self._source), self.runtime.__qualname__, *map(str, sys.path)]
            self._worker = Worker([sys.executable, "-c", _START, *where], self._environment)
        try:
            reply: _Reply = self._worker.ask((verb, *arguments), self.patience)
        except WorkerLost as lost:
            self.close()
            return None, str(lost)
        return reply


class _Host:
    """Holds the file that is loaded."""

    def __init__(self, runtime: type[Runtime]) -> None:
        self._runtime = runtime
        self._loaded: Any = None

    def reply(self, verb: str, *arguments: Any) -> _Reply:
        try:
            if verb != "load":
                return getattr(self._loaded, verb)(*arguments), None
            self._loaded = None  # The last file's memory is freed first.
            self._loaded = self._open(*arguments)
        except Exception as error:  # Runtimes' errors share no other base.
            reason = error.message if isinstance(error, CanonError) else str(error) or type(error).__name__
            return None, " ".join(reason.split())
        return None, None

    def _open(self, file: _File) -> Runtime:
        if file.is_ocr_folder:
            from canon.runtimes.ocr_folder import OcrFolder

            return OcrFolder(self._runtime, file.path)
        return self._runtime(file.path, file.interface)


def serve(module: str, file: str, name: str) -> None:
    """Reply to requests until there are no more. This is the worker's whole life."""
    # Runtimes print as they please, so the replies get a channel of their own.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    if "@" in module:  # A plugin that was given as a file.
        from canon.registry import load_plugin

        load_plugin(Path(file))
    host = _Host(operator.attrgetter(name)(importlib.import_module(module)))
    with contextlib.suppress(EOFError):
        while True:
            reply = host.reply(*pickle.load(sys.stdin.buffer))
            replies.write(REPLY_FOLLOWS)
            pickle.dump(reply, replies)
            replies.flush()
