from __future__ import annotations

import click

from canon.cli.terminal import say


@click.command("patterns")
def command() -> None:
    """List the patterns that clean a graph."""
    import inspect

    from canon import registry

    width = max(map(len, registry.patterns))
    for name, pattern in sorted(registry.patterns.items()):
        state = "mandatory" if pattern.mandatory else "on" if pattern.default else "off"
        summary = (inspect.getdoc(pattern.function) or "").partition("\n")[0]
        say(f"{name:<{width}}  {state:<9}  {summary}".rstrip())
