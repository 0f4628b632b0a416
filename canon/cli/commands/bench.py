from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from canon.cli.flags import input_flag, metadata_flag, model_flags, text_flags
from canon.cli.json_output import add_facts, json_flag
from canon.cli.progress import showing_progress
from canon.cli.terminal import say
from canon.ocr.model import Ocr
from canon.options import Options

# What files that come without their model can still be told.
_FLAGS_FOR_FILES = ("input_shapes", "preprocess")


@click.command("bench")
@model_flags
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path))
@metadata_flag
@input_flag
@text_flags
@click.option("--int8", metavar="SAMPLES", help="Also measure int8, calibrated on this folder of samples or .txt file.")
@click.option(
    "--target", "targets", multiple=True, metavar="NAME", help="Only this target; may be repeated.  [default: all]"
)
@click.option(
    "--precision",
    "precisions",
    multiple=True,
    type=click.Choice(["float32", "float16", "int8"]),
    help="Only this precision; may be repeated.",
)
@click.option("--threads", type=click.IntRange(1, 1024), default=1, show_default=True, help="Threads for each runtime.")
@json_flag
def command(
    model: str | Ocr,
    files: tuple[Path, ...],
    input_files: dict[str, Path],
    targets: tuple[str, ...],
    precisions: tuple[str, ...],
    threads: int,
    as_json: bool,
    **flags: Any,
) -> None:
    """Compare size, speed and accuracy on each installed runtime.

    MODEL is converted for each runtime, in a temporary folder. An original ONNX file is measured too. Accuracy is shown
    as the agreement with the results of MODEL.

    Converted FILES are measured as they are. Without a MODEL, they are compared with the first file.
    """
    from canon.samples import read_inputs
    from canon.tools.bench.driver import Request, bench, is_to_be_converted
    from canon.tools.converted import is_converted, is_onnx_file

    if isinstance(model, Ocr) and model.file is not None and is_converted(Path(model.file)):
        files, model = (Path(model.file), *files), replace(model, file=None)
    is_shaped = flags["nms"] != "exact" or any(flags[name] for name in flags if name not in ("nms", *_FLAGS_FOR_FILES))
    if isinstance(model, Ocr):
        has_model = True
    elif is_onnx_file(first := Path(model)):
        has_model = is_shaped or (not files and (bool(precisions) or is_to_be_converted(first, targets)))
    else:
        has_model = not is_converted(first)
    paths = files if has_model else (first, *files)
    if any(path.is_dir() and not is_converted(path) for path in files):
        raise click.UsageError("give only one model, before the converted files")
    if paths and (precisions or flags["int8"] is not None):
        raise click.UsageError(
            "the precision of a converted file cannot be changed; give samples with --input NAME=FOLDER"
        )
    if precisions and ("int8" in precisions) != (flags["int8"] is not None):
        raise click.UsageError("--precision int8 and --int8 SAMPLES must be used together")
    if is_shaped and not has_model:
        raise click.UsageError("--params, --inputs, --outputs, --rename, --nms and --metadata need the model")
    request = Request(
        model=model if has_model else None,
        files=paths,
        options=Options(**flags),
        targets=list(dict.fromkeys(targets)),
        precisions=list(dict.fromkeys(precisions)),
        inputs=read_inputs(input_files),
        threads=threads,
    )
    with showing_progress("benchmarking") as progress:
        found = bench(request, progress)
    if as_json:
        add_facts(**found.as_json())
    else:
        say(str(found))
    if all(row.why_not for row in found.rows):
        raise SystemExit(1)
