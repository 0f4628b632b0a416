from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from canon.cli.flags import input_flag, metadata_flag, model_flags, target_flags, text_flags
from canon.cli.json_output import json_flag
from canon.cli.progress import showing_progress
from canon.ocr.model import Ocr
from canon.options import Options

# What a file that is already converted can still be told.
_FLAGS_FOR_FILES = ("target", "preprocess", "metadata")


@click.command("run")
@input_flag
@text_flags
@click.option("-o", "--output", metavar="OUT.npz", help="Save the output arrays. For many inputs, give a folder.")
@click.option("--draw", metavar="OUT.png", help="Draw the result on the image. For many inputs, give a folder.")
@json_flag
@model_flags
@metadata_flag
@target_flags
def command(
    model: str | Ocr, input_files: dict[str, Path], output: str | None, draw: str | None, as_json: bool, **flags: Any
) -> None:
    """Run a model, or a converted file, and print the result.

    For an image or a text, the result is text, labels, boxes, keypoints, a table, or the classes of a mask.

    With a folder of images, or a .txt file with one text on each line, the model is loaded once and runs on each. If
    one input fails, the others still run, and the exit status is 1.

    A Paddle model runs on canon's numpy interpreter, and a converted file on its target's runtime. An ONNX file runs
    as it is, unless a flag changes it or names a target of another format.
    """
    from canon.cli.running import Runner, jobs_for
    from canon.samples import read_inputs, split_inputs
    from canon.tools.converted import is_converted, is_onnx_file
    from canon.tools.running import open_runnable

    (feeds, given), options = split_inputs(read_inputs(input_files)), Options(**flags)
    is_shaped = options.nms != "exact" or any(flags[name] for name in flags if name not in ("nms", *_FLAGS_FOR_FILES))
    if is_shaped and isinstance(model, str) and is_converted(Path(model)) and not is_onnx_file(Path(model)):
        raise click.UsageError(
            "this model is already converted, so it takes only --input, --text, --output, --draw, --json, --target, "
            "--preprocess and --metadata"
        )
    jobs = jobs_for(given, feeds, output, draw)
    with showing_progress("running") as progress, open_runnable(model, options, is_shaped=is_shaped) as runnable:
        Runner(runnable, given, as_json).run(jobs, progress)
