from __future__ import annotations

import json
import textwrap

import click

from canon.cli.terminal import say


@click.command("ops")
@click.option(
    "--json", "as_json", is_flag=True, help="Print a JSON list with each op's name, dialect, family and handler."
)
def command(as_json: bool) -> None:
    """List the supported Paddle and ONNX ops."""
    from canon.frontend.catalogue import ops_by_family, supported_ops

    if as_json:
        say(json.dumps(supported_ops(), indent=1))
        return
    for family, dialects in ops_by_family().items():
        say(family)
        for dialect, names in dialects.items():
            if names:
                say(textwrap.fill(" ".join(names), 100, initial_indent=f"  {dialect:<8}", subsequent_indent=" " * 10))
