"""Text for a terminal."""

from __future__ import annotations

import errno
import re
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from canon.errors import OutputError
from canon.support.text import printable, shortened

_CANNOT_STORE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


class _StatusLine:
    """The terminal's last line, which another thread keeps rewriting."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._is_shown = False

    def show(self, text: str) -> None:
        """No text erases it."""
        with self.lock:
            if text or self._is_shown:
                width = shutil.get_terminal_size().columns - 1
                line = shortened(_encodable(text, err=True), width)
                click.echo(f"\r{' ' * width}\r{line}", err=True, nl=False)
            self._is_shown = bool(text)


status_line = _StatusLine()


def say(text: str = "", *, err: bool = False) -> None:
    """Print text that may hold names from a model, on a terminal of any encoding."""
    with status_line.lock:
        status_line.show("")
        click.echo(_encodable("\n".join(map(printable, text.split("\n"))), err=err), err=err)


def _encodable(text: str, *, err: bool) -> str:
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def complain(kind: str, message: object) -> None:
    """Print an error or a warning. Its further lines are indented, so that none can pass for another message."""
    say(re.sub(r"\n(?=\S)", "\n  ", f"{kind}: {message}"), err=True)


@contextmanager
def reporting_full_disk() -> Iterator[None]:
    """End with a refusal if what is printed cannot be stored."""
    try:
        try:
            yield
        finally:
            if sys.stdout is not None:
                sys.stdout.flush()
    except OSError as error:
        if error.errno not in _CANNOT_STORE:
            raise
        hint = "free some space, or send the output elsewhere"
        with suppress(OSError):
            complain("error", OutputError(f"cannot write {error.filename or 'the output'}: {error.strerror}", hint))
        with suppress(OSError):  # Or Python would try again as it exits, and print that failure.
            sys.stdout.close()
        sys.exit(1)
