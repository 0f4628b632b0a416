from __future__ import annotations

from pathlib import Path

import click

from canon.cli.terminal import say
from canon.options import Options
from canon.version import __version__


@click.command("paddle2onnx", add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...]) -> None:
    """Convert with paddle2onnx's flags."""
    from canon.compat.paddle2onnx_flags import parse_flags

    if not arguments:
        say("Use `canon paddle2onnx -h` to see the flags, or `canon convert MODEL -o OUT.onnx`.")
        return
    flags = parse_flags(arguments, __version__)

    from canon.compat.paddle2onnx import convert_as_paddle2onnx

    folder, names = Path(flags["model_dir"]), flags.get("output_names")
    options = Options(
        params=folder / flags["params_filename"] if flags.get("params_filename") else None,
        input_shapes=flags.get("input_shape_dict") or {},
        outputs=names if isinstance(names, list) else (),
        rename=names if isinstance(names, dict) else {},
    )
    report = convert_as_paddle2onnx(folder / flags.get("model_filename", ""), flags["save_file"], flags, options)
    if flags.get("verbose"):
        say(report.explanation)
    say(str(report))
