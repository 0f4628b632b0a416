"""What `canon verify` and `canon convert --verify` share."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from canon.cli.flags import input_flag, text_flags, together
from canon.cli.terminal import say
from canon.ocr.model import Ocr
from canon.options import Options

VERIFYING_FLAGS = ("input_files", "against", "paddle_python", "rtol", "atol", "strict")
# Seconds between two looks at the current step, and until one that goes on is told again.
_GLANCE, _REMINDER = 1.0, 10.0


verifying_flags = together(
    input_flag,
    text_flags,
    click.option(
        "--against",
        type=click.Choice(["interpreter", "onnxruntime", "paddle"]),
        help="What runs the model.  [default: onnxruntime for an ONNX model, or else the interpreter]",
    ),
    click.option("--paddle-python", metavar="PATH", help="A Python that has Paddle.  [default: this one]"),
    click.option("--rtol", type=click.FloatRange(0), help="The relative tolerance.  [default: by dtype]"),
    click.option("--atol", type=click.FloatRange(0), help="The absolute tolerance.  [default: by dtype]"),
    click.option("--strict", is_flag=True, default=None, help="Exit with 1 if an output could not be judged."),
)


def verify_and_say(model: str | Ocr, converted: Path, options: Options, flags: Mapping[str, Any]) -> None:
    """`flags` holds the values of `VERIFYING_FLAGS`."""
    from canon.samples import read_inputs
    from canon.tools.verification.driver import Checking, verify_with

    against = flags["against"] or ("paddle" if flags["paddle_python"] else None)
    feeds = read_inputs(flags["input_files"])
    checking = Checking(feeds, against, flags["paddle_python"], flags["rtol"], flags["atol"])
    with _progress_lines() as progress:
        verification = verify_with(options, checking, model, converted, progress)
    say(str(verification))
    if verification.status == "mismatch" or (flags["strict"] and verification.status == "unchecked"):
        click.get_current_context().exit(1)


@contextmanager
def _progress_lines() -> Iterator[Callable[[str], None]]:
    """Give a function that hears each step. Slow work tells them on stderr, in lines that suit a log as well."""
    steps = ["starting"]
    start, done = time.monotonic(), threading.Event()

    # One step can take minutes, so another thread does the telling.
    def tell() -> None:
        told, told_at = None, start
        while not done.wait(_GLANCE):
            step, now = steps[-1], time.monotonic()
            if step != told or now - told_at >= _REMINDER:
                say(f"verifying, {now - start:.0f} s: {step}", err=True)
                told, told_at = step, now

    teller = threading.Thread(target=tell, daemon=True)
    teller.start()
    try:
        yield steps.append
    finally:
        done.set()
        teller.join()
