from __future__ import annotations

import click

from canon.cli.terminal import say


@click.command("targets")
def command() -> None:
    """List the targets that a model can be fitted to."""
    import inspect

    from canon import registry

    width = max(map(len, registry.targets), default=0)
    for name, factory in sorted(registry.targets.items()):
        summary = (inspect.getdoc(factory) or "").partition("\n")[0]
        say(f"{name:<{width}}  {summary}".rstrip())
    say("\nChoose one with `canon convert --target NAME`, or describe a device in a profile: --target FILE.toml")
