"""Runs a runtime in a process of its own, so that one which crashes or hangs does not take canon with it."""

from __future__ import annotations

import contextlib
import importlib
import operator
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from canon import registry
from canon.errors import CanonError, RunError
from canon.formats.interface import Interface
from canon.ir.dtypes import Array
from canon.runtimes.base import Runtime

# Seconds for one load or one run.
PATIENCE = 600.0
# The worker looks for modules where this process does, and never in the working folder first.
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"

# A result, or else why there is none.
_Answer = tuple[Any, str | None]


class Isolated:
    """Stands for a `Runtime`, and can load one file after another. Whatever goes wrong becomes a `RunError`."""

    def __init__(self, runtime: type[Runtime], patience: float = PATIENCE, *, threads: int | None = None) -> None:
        runtime.require()
        self.runtime, self.patience = runtime, patience
        self._environment = None if threads is None else {**os.environ, "CANON_THREADS": str(threads)}
        self._worker: subprocess.Popen[bytes] | None = None
        self._path = Path()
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
        interface = self.runtime.describe(path)
        self._path = path
        self._ask("load", path)
        return interface

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        if self._host is None and self._worker is None:  # It crashed on the last run.
            self._ask("load", self._path)
        outputs: list[Array] = self._ask("run", dict(feeds))
        return outputs

    def time(self, feeds: Mapping[str, Array]) -> float:
        seconds: float = self._ask("time", dict(feeds))
        return seconds

    def close(self) -> None:
        if self._worker is not None:
            self._worker.kill()
            with contextlib.suppress(OSError):  # A request may be left unsent.
                self._worker.communicate()
            self._log.close()
            self._worker = None

    def _ask(self, verb: str, argument: Any) -> Any:
        result, failure = (self._host.answer if self._host else self._ask_worker)(verb, argument)
        if failure is not None:
            hint = f"check that the file was converted for {self.runtime.name}, and that the inputs suit the model"
            raise RunError(f"{self.runtime.name} cannot {verb} {self._path}: {failure}", hint)
        return result

    def _ask_worker(self, verb: str, argument: Any) -> _Answer:
        worker = self._worker or self._start()
        assert worker.stdin is not None and worker.stdout is not None
        overdue = threading.Event()

        def give_up() -> None:
            overdue.set()
            worker.kill()

        timer = threading.Timer(self.patience, give_up)
        timer.start()
        try:
            _send(worker.stdin, (verb, argument))
            answer: _Answer = pickle.load(worker.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            answer = None, f"it gave no answer in {self.patience:g} s" if overdue.is_set() else self._last_words(worker)
            self.close()
        finally:
            timer.cancel()
        return answer

    def _start(self) -> subprocess.Popen[bytes]:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        command = [sys.executable, "-c", _START, *map(str, sys.path)]
        self._worker = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, env=self._environment
        )
        assert self._worker.stdin is not None
        _send(self._worker.stdin, (self.runtime.__module__, self._source, self.runtime.__qualname__))
        return self._worker

    def _last_words(self, worker: subprocess.Popen[bytes]) -> str:
        crash = f"it crashed with status {worker.wait()}"
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return f"{crash}, after printing {lines[-1]!r:.200}" if lines else crash


class _Host:
    """Holds the file that is loaded."""

    def __init__(self, runtime: type[Runtime]) -> None:
        self._runtime = runtime
        self._loaded: Any = None

    def answer(self, verb: str, argument: Any) -> _Answer:
        try:
            if verb != "load":
                return getattr(self._loaded, verb)(argument), None
            self._loaded = None  # The last file's memory is freed first.
            self._loaded = self._runtime(argument)
        except Exception as error:  # Runtimes' errors share no other base.
            reason = error.message if isinstance(error, CanonError) else str(error) or type(error).__name__
            return None, " ".join(reason.split())
        return None, None


def serve() -> None:
    """Answer requests until there are no more. This is the worker's whole life."""
    # Runtimes print as they please, so the answers get a channel of their own.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    requests = _requests(sys.stdin.buffer)
    host = _Host(_find_class(*next(requests)))
    for verb, argument in requests:
        _send(answers, host.answer(verb, argument))


def _requests(channel: IO[bytes]) -> Iterator[Any]:
    with contextlib.suppress(EOFError):
        while True:
            yield pickle.load(channel)


def _find_class(module: str, file: str, name: str) -> Any:
    if "@" in module:  # A plugin that was given as a file.
        registry.load_plugin(Path(file))
    return operator.attrgetter(name)(importlib.import_module(module))


def _send(channel: IO[bytes], message: Any) -> None:
    pickle.dump(message, channel)
    channel.flush()
