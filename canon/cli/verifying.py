"""What `canon verify` and `canon convert --verify` share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from canon.cli.flags import input_flag, text_flags, together
from canon.cli.json_output import add_facts
from canon.cli.progress import showing_progress
from canon.cli.terminal import say
from canon.ocr.model import Ocr
from canon.options import Options

if TYPE_CHECKING:
    from canon.tools.verification.results import Verification

VERIFYING_FLAGS = ("input_files", "against", "paddle_python", "rtol", "atol", "strict")

verifying_flags = together(
    input_flag,
    text_flags,
    click.option(
        "--against",
        type=click.Choice(["interpreter", "onnxruntime", "paddle"]),
        help="What runs the original model.  [default: onnxruntime for ONNX, otherwise canon's interpreter]",
    ),
    click.option("--paddle-python", metavar="PATH", help="A Python with paddlepaddle installed.  [default: this one]"),
    click.option("--rtol", type=click.FloatRange(0), help="The relative tolerance.  [default: by dtype]"),
    click.option("--atol", type=click.FloatRange(0), help="The absolute tolerance.  [default: by dtype]"),
    click.option(
        "--strict", is_flag=True, default=None, help="Also exit with status 1 if an output could not be checked."
    ),
)


def verify_and_say(
    model: str | Ocr, converted: Path, options: Options, flags: Mapping[str, Any], as_json: bool
) -> None:
    """`flags` holds the values of `VERIFYING_FLAGS`."""
    from canon.samples import read_inputs
    from canon.tools.verification.driver import Checking, verify_with

    against = flags["against"] or ("paddle" if flags["paddle_python"] else None)
    feeds = read_inputs(flags["input_files"])
    checking = Checking(feeds, against, flags["paddle_python"], flags["rtol"], flags["atol"])
    with showing_progress("verifying") as progress:
        verification = verify_with(options, checking, model, converted, progress)
    if as_json:
        add_facts(verification=_verification_data(verification))
    else:
        say(str(verification))
    if verification.status == "mismatch" or (flags["strict"] and verification.status == "unchecked"):
        click.get_current_context().exit(1)


def _verification_data(found: Verification) -> dict[str, Any]:
    copied = ("status", "reference", "runtime", "tolerances", "goal", "resized_goal", "unchecked", "departure", "loss")
    agreement = found.agreement
    return {
        **{name: getattr(found, name) for name in copied},
        "agreement": agreement.value if agreement and agreement.weight else None,
        "measure": agreement.name if agreement else None,
        "notes": found.notes,
        "runs": [{"status": run.status, **asdict(run)} for run in found.runs],
    }
