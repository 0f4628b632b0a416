"""Text for a terminal."""

from __future__ import annotations

import sys

import click

from canon.text import printable


def say(text: str = "", *, err: bool = False) -> None:
    """Print text that may hold names from a model, on a terminal of any encoding."""
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    safe = "\n".join(map(printable, text.split("\n")))
    click.echo(safe.encode(encoding, "backslashreplace").decode(encoding), err=err)
