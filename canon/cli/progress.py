"""Long work tells on stderr how far it is: in one changing line on a terminal, and in a few plain lines in a log."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from canon.cli.terminal import say, status_line
from canon.support.text import printable

# All in seconds. Each pause in a log is twice the one before, up to the longest.
_FIRST_PAUSE, _LONGEST_PAUSE = 10.0, 60.0
_BEFORE_THE_BAR, _BETWEEN_BARS = 0.5, 0.2
_BAR_WIDTH = 20


class Progress:
    """Hears each step, and the share of the work that is done if that is known."""

    def __init__(self, activity: str, step: str) -> None:
        self._activity, self._start = activity, time.monotonic()
        self._latest: tuple[str, float | None] = (step, None)
        self.done = threading.Event()

    def __call__(self, step: str, share: float | None = None) -> None:
        self._latest = (step, share)

    def tell(self) -> None:
        with suppress(OSError):  # The work goes on, though nobody can be told of it.
            if sys.stderr.isatty():
                self._draw_bar()
            else:
                self._write_log()

    def _draw_bar(self) -> None:
        pause = _BEFORE_THE_BAR
        while not self.done.wait(pause):
            share, pause = self._latest[1], _BETWEEN_BARS
            bar = "" if share is None else f"[{'#' * round(share * _BAR_WIDTH):-<{_BAR_WIDTH}}] "
            status_line.show(bar + self._line())
        status_line.show("")

    def _write_log(self) -> None:
        pause = _FIRST_PAUSE
        while not self.done.wait(pause):
            say(self._line(), err=True)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _line(self) -> str:
        step, share = self._latest
        percent = "" if share is None else f", {share:.0%}"
        return f"{self._activity}, {time.monotonic() - self._start:.0f} s{percent}: {printable(step)}"


@contextmanager
def showing_progress(activity: str, first_step: str = "loading the model") -> Iterator[Progress]:
    """One step can take minutes, so another thread does the telling."""
    progress = Progress(activity, first_step)
    teller = threading.Thread(target=progress.tell, daemon=True)
    if sys.stderr is not None:
        teller.start()
    try:
        yield progress
    finally:
        progress.done.set()
        if teller.is_alive():
            teller.join()
