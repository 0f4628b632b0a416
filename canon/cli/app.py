"""The command group, and how it ends: 0 for success, 1 for a refusal, 2 for wrong usage."""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import pkgutil
from typing import Any

import click

from canon import __version__
from canon.cli import commands
from canon.cli.terminal import say
from canon.errors import CanonError


class _Commands(click.Group):
    """Each module of `canon.cli.commands` holds one sub-command, as `command`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name.replace('-', '_')}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CanonError as error:
            say(f"error: {error}", err=True)
            ctx.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="canon")
def main() -> None:
    """Convert PaddlePaddle models to ONNX, without Paddle."""
    # onnxruntime starts a telemetry uploader when it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    # Imports and graphs make many objects and little garbage, so the collector's usual rounds only cost time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
