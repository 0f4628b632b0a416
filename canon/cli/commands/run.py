from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from canon.cli.flags import input_flag, metadata_flag, model_flags, output_file, target_flags, text_flags
from canon.cli.terminal import say
from canon.files.inputs import noted_inputs
from canon.ocr.model import Ocr
from canon.options import Options

# What a file that is already converted can still be told.
_FLAGS_FOR_FILES = ("target", "preprocess", "metadata")


@click.command("run")
@input_flag
@text_flags
@click.option(
    "-o",
    "--output",
    callback=output_file("outputs.npz"),
    metavar="OUT.npz",
    help="Save the outputs, under their names.",
)
@click.option("--draw", callback=output_file("answer.png"), metavar="OUT.png", help="Paint the answer on the picture.")
@model_flags
@metadata_flag
@target_flags
def command(
    model: str | Ocr, input_files: dict[str, Path], output: Path | None, draw: Path | None, **flags: Any
) -> None:
    """Run a model with numpy, or a file on its target's runtime.

    An ONNX file runs as it is, unless a flag changes it or names a target of another format.

    For a picture or a text it prints the answer: text, labels, boxes, keypoints, a table, or the classes of a mask.
    """
    from canon.cli.answering import draw_answer, reader_for, say_arrays, write_arrays
    from canon.files.atomic_write import check_apart
    from canon.samples import one_sample, read_inputs, split_inputs
    from canon.tools.converted import is_converted, is_onnx_file
    from canon.tools.running import open_runnable

    (feeds, given), options = split_inputs(read_inputs(input_files)), Options(**flags)
    picture = given and given.picture
    if picture is not None and picture.is_dir():
        raise click.UsageError(f"{picture} is a folder, and run takes one picture")
    if draw is not None and picture is None:
        raise click.UsageError("--draw needs a picture to draw on, as in --input x=photo.jpg")
    is_shaped = options.nms != "exact" or any(flags[name] for name in flags if name not in ("nms", *_FLAGS_FOR_FILES))
    if is_shaped and isinstance(model, str) and is_converted(Path(model)) and not is_onnx_file(Path(model)):
        raise click.UsageError(
            "this model is already compiled, so it takes only --input, --text, --output, --draw, --target, "
            "--preprocess and --metadata"
        )
    if output is not None and draw is not None:
        check_apart(output, [draw])
    with open_runnable(model, options, is_shaped=is_shaped) as runnable:
        if given is None:
            arrays = runnable.run(feeds)
        else:
            result = runnable.result(one_sample(given, feeds, runnable.metadata, runnable.inputs))
            arrays = result.outputs
    sources = [*runnable.files, *(file for file in input_files.values() if isinstance(file, Path)), *noted_inputs()]
    if given is not None:
        reader = reader_for(runnable, result)
        answer = reader.read(arrays)
        if draw is not None and picture is not None:
            draw_answer(reader, answer, picture, draw, sources)
    if output is not None:
        write_arrays(output, zip(runnable.output_names, arrays, strict=True), sources)
    if given is not None and (lines := reader.describe(answer)):
        say("\n".join(lines))
    else:
        say_arrays(runnable.output_names, arrays)
