"""The command group, and how it ends: 0 for success, 1 for a refusal, 2 for wrong usage."""

from __future__ import annotations

import atexit
import functools
import gc
import importlib
import os
import pkgutil
import warnings
from pathlib import Path
from typing import Any

import click

from canon.cli import commands
from canon.cli.json_output import expect_json, printing_json
from canon.cli.terminal import complain, reporting_full_disk
from canon.errors import CanonError, CanonWarning
from canon.files.inputs import as_input, recording_inputs
from canon.support.garbage import OBJECTS_BETWEEN_ROUNDS
from canon.version import __version__


def _load_plugins(context: click.Context, parameter: click.Parameter, files: tuple[Path, ...]) -> None:
    for file in files:
        from canon.registry import load_plugin

        load_plugin(as_input(file))


_PLUGIN = click.Option(
    ["--plugin"],
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE.py",
    expose_value=False,
    callback=_load_plugins,
    help="Load handlers, patterns, targets or importers from this Python file.",
)


class _Commands(click.Group):
    """Each module of `canon.cli.commands` holds one sub-command, as `command`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name.replace('-', '_')}").command
        if _PLUGIN not in command.params:
            command.params.append(_PLUGIN)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        expect_json(ctx, args)
        with printing_json(ctx):
            return super().parse_args(ctx, args)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        with warnings.catch_warnings(), recording_inputs(), reporting_full_disk():
            warnings.simplefilter("default", CanonWarning)
            warn_once = functools.cache(lambda text: complain("warning", text))  # A command may convert many times.
            warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
            return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with printing_json(ctx):
                return super().invoke(ctx)
        except CanonError as error:
            complain("error", error)
            ctx.exit(1)


@click.group(cls=_Commands, params=[_PLUGIN], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="canon")
def main() -> None:
    """Convert PaddlePaddle and ONNX models to ONNX, ncnn and LiteRT, without their frameworks."""
    # onnxruntime starts a telemetry uploader when it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    # Or else pydantic searches every installed package for plugins of its own.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Imports leave little garbage, and at exit there is no need to look for any.
    gc.set_threshold(OBJECTS_BETWEEN_ROUNDS)
    atexit.register(gc.freeze)
