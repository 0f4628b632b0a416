from __future__ import annotations

import click

from canon.cli.terminal import say


@click.command("show")
@click.argument("model")
@click.option("--stage", type=click.Choice(["frontend", "canonical"]), default="canonical", show_default=True)
def command(model: str, stage: str) -> None:
    """Print a model's graph."""
    import canon

    graph = canon.load(model)
    say(str(graph if stage == "frontend" else canon.canonicalize(graph)))
