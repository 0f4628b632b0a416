from __future__ import annotations

import click

from canon.cli.terminal import say


@click.command("targets")
@click.argument("name", required=False)
def command(name: str | None) -> None:
    """List the runtimes and devices to convert for.

    For each target, this says what it was tested on, and whether its runtime is installed.

    With a NAME, print that target's options, workarounds and passes.
    """
    from canon.pipeline.catalogue import describe_target, listed_targets

    if name is not None:
        say(describe_target(name))
        return
    entries = listed_targets()
    width = max(len(entry.name) for entry in entries)
    for entry in entries:
        say(f"{entry.name:<{width}}  {entry.summary}".rstrip())
        if entry.runtime is not None:
            state = "installed" if entry.runtime.is_installed() else f"not installed: {entry.runtime.how_to_install()}"
            tested = f"tested on {entry.tested_on}" if entry.tested_on else f"runs on {entry.runtime.name}"
            say(f"{'':<{width}}  {tested}; {state}")
    say("\nChoose one with `canon convert --target NAME`, or describe a device in a profile: --target FILE.toml")
    say("`canon targets NAME` prints what a target does.")
