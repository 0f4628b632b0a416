from __future__ import annotations

import click

from canon.cli.terminal import say


@click.command("new-handler")
@click.argument("model")
@click.argument("op")
def command(model: str, op: str) -> None:
    """Print a handler template for an unsupported or custom op.

    Save it as a file, write its body, and pass the file with --plugin.
    """
    from dataclasses import replace

    from canon.frontend.template import starting_handler
    from canon.importers.loading import open_source, read

    say(starting_handler(read(replace(open_source(model), placeholders=True)), op))
