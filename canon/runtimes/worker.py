"""A process that replies to requests, so that what crashes or hangs in it does not take canon with it."""

from __future__ import annotations

import contextlib
import pickle
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

# Seconds for one request.
PATIENCE = 600.0
# This line comes before each reply, since a Python may print as it starts.
REPLY_FOLLOWS = b"canon's reply\n"
# Paddle's Python may be older than ours.
_PICKLE_PROTOCOL = 4


class WorkerLost(Exception):
    """The process crashed or took too long."""


class Worker:
    """Requests and replies are pickled, on the process's standard input and output."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str] | None = None, folder: Path | None = None
    ) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, env=environment, cwd=folder
            )
        except OSError:
            self._log.close()
            raise

    def ask(self, request: Any, patience: float) -> Any:
        process, overdue = self._process, threading.Event()
        assert process.stdin is not None and process.stdout is not None

        def give_up() -> None:
            overdue.set()
            process.kill()

        timer = threading.Timer(patience, give_up)
        timer.start()
        try:
            pickle.dump(request, process.stdin, _PICKLE_PROTOCOL)
            process.stdin.flush()
            for line in process.stdout:
                if line.endswith(REPLY_FOLLOWS):
                    break
            return pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise WorkerLost(f"it timed out after {patience:g} s" if overdue.is_set() else self._crash()) from None
        finally:
            timer.cancel()

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError):  # A request may be left unsent.
            self._process.communicate()
        self._log.close()

    def _crash(self) -> str:
        crash = f"it crashed with status {self._process.wait()}"
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return f"{crash}, after printing {lines[-1]!r:.200}" if lines else crash
