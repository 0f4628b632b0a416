"""Text for a terminal."""

from __future__ import annotations

import errno
import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import click

from canon.errors import OutputError
from canon.support.progress import StageProgress
from canon.support.text import printable

# Seconds of work before a progress bar is worth showing.
_PATIENCE = 0.5
_CANNOT_STORE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


def say(text: str = "", *, err: bool = False) -> None:
    """Print text that may hold names from a model, on a terminal of any encoding."""
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    safe = "\n".join(map(printable, text.split("\n")))
    click.echo(safe.encode(encoding, "backslashreplace").decode(encoding), err=err)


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


@contextmanager
def progress_bar() -> Iterator[StageProgress]:
    """Long work shows a bar on a terminal."""
    start = time.monotonic()
    with ExitStack() as stack:
        bar = None

        def advance(stage: str, share: float) -> None:
            nonlocal bar
            if bar is None and time.monotonic() - start >= _PATIENCE and sys.stderr.isatty():
                bar = stack.enter_context(click.progressbar(length=100, show_eta=False, file=sys.stderr))
            if bar is not None:
                bar.label = f"{stage:<18}"
                bar.update(max(round(share * 100) - bar.pos, 0))

        yield advance
        if bar is not None:
            advance("done", 1)
