from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any

import click

from canon.cli.flags import metadata_flag, model_flags, target_flags
from canon.cli.terminal import say
from canon.options import Options


@click.command("inspect")
@click.option("--json", "as_json", is_flag=True, help="Give the same facts as one JSON object.")
@model_flags
@metadata_flag
@target_flags
def command(model: str, as_json: bool, **flags: Any) -> None:
    """Describe a model, and say whether it converts.

    This writes nothing, and works without the weights file. `--target all` gives one line for each target.
    """
    from canon.tools.inspection import inspect_model

    inspection = inspect_model(model, Options(**flags))
    say(json.dumps(asdict(inspection), indent=2) if as_json else str(inspection))
