from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from canon.cli.flags import metadata_flag, model_flags, runtime_flag
from canon.cli.json_output import json_flag
from canon.cli.verifying import VERIFYING_FLAGS, verify_and_say, verifying_flags
from canon.ocr.model import Ocr
from canon.options import Options


@click.command("verify")
@model_flags
@click.argument("converted", metavar="FILE", type=Path, required=False)
@metadata_flag
@runtime_flag
@verifying_flags
@json_flag
def command(model: str | Ocr, converted: Path | None, as_json: bool, **flags: Any) -> None:
    """Check that a converted file matches the original model.

    Both run on the same inputs, and their outputs are compared. FILE runs on its target's runtime. It may also be an
    ONNX file from another converter, or a folder that canon wrote. The exit status is 1 if the outputs differ.
    """
    if converted is None:
        if not isinstance(model, Ocr) or model.file is None:
            raise click.UsageError("Missing argument 'FILE'.")
        converted, model = Path(model.file), replace(model, file=None)
    checking = {name: flags.pop(name) for name in VERIFYING_FLAGS}
    verify_and_say(model, converted, Options(**flags), checking, as_json)
