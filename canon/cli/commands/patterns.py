from __future__ import annotations

import click

from canon.cli.terminal import say
from canon.support.text import format_table


@click.command("patterns")
def command() -> None:
    """List the graph optimization patterns."""
    import inspect

    from canon import registry

    rows = []
    for name, pattern in sorted(registry.patterns.items()):
        state = "mandatory" if pattern.mandatory else "on" if pattern.default else "off"
        rows.append((name, state, (inspect.getdoc(pattern.function) or "").partition("\n")[0]))
    say(format_table(rows, "<<<"))
