from __future__ import annotations

from dataclasses import asdict
from typing import Any

import click

from canon.cli.flags import metadata_flag, model_flags, target_flags
from canon.cli.json_output import add_facts, json_flag
from canon.cli.progress import showing_progress
from canon.cli.terminal import say
from canon.options import Options


@click.command("inspect")
@json_flag
@model_flags
@metadata_flag
@target_flags
def command(model: str, as_json: bool, **flags: Any) -> None:
    """Show a model's inputs, outputs and unsupported ops.

    This says whether the model can be converted. It writes nothing, and works without the weights file.
    `--target all` prints one line for each target.
    """
    from canon.tools.inspection import inspect_model

    with showing_progress("inspecting", "checking which ops convert"):
        inspection = inspect_model(model, Options(**flags))
    if as_json:
        add_facts(**asdict(inspection))
    else:
        say(str(inspection))
