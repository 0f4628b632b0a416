from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from canon.cli.flags import conversion_flags
from canon.cli.json_output import add_facts, json_flag
from canon.cli.progress import showing_progress
from canon.cli.terminal import say
from canon.cli.verifying import VERIFYING_FLAGS, verify_and_say, verifying_flags
from canon.files.inputs import as_input
from canon.options import Options

if TYPE_CHECKING:
    from canon.pipeline.conversion import Report


@click.command("convert")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT.onnx",
    help="The output file (.onnx, .param, .tflite), or a folder: OUT/",
)
@conversion_flags
@click.option(
    "--explain", is_flag=True, help="Print which optimization patterns were applied, and why others were not."
)
@click.option("--report", "report_path", metavar="FILE.json", help="Write the target's report to this file.")
@json_flag
@click.option("--verify", is_flag=True, help="Check the result, as `canon verify` does, with the flags below.")
@verifying_flags
def command(
    model: str, output: str, explain: bool, verify: bool, report_path: str | None, as_json: bool, **flags: Any
) -> None:
    """Convert a Paddle or ONNX model to ONNX, ncnn or LiteRT.

    MODEL is an .onnx file, a Paddle inference model (its .json, .pdmodel or .pdiparams file, or their common prefix),
    or a folder, .tar, .tar.gz or .zip with one model in it.
    """
    from canon.pipeline.choice import choose_target, with_target_for
    from canon.pipeline.conversion import convert_with

    checking = {name: flags.pop(name) for name in VERIFYING_FLAGS}
    if not verify and any(value not in (None, {}) for value in checking.values()):
        raise click.UsageError("--input, --text, --against, --paddle-python, --rtol, --atol and --strict need --verify")
    options = with_target_for(output, Options(**flags))
    if verify:
        choose_target(options).require_runtime()
        for file in checking["input_files"].values():
            if isinstance(file, Path):
                as_input(file)
    with showing_progress("converting") as progress:
        report = convert_with(options, model, output, report_path, progress)
    if as_json:
        add_facts(conversion=_report_data(report, explain))
    else:
        say(f"{report.explanation}\n{report}" if explain else str(report))
    if verify:
        if (samples := flags["int8"] or flags["fp16_samples"]) and not checking["input_files"]:
            checking["input_files"] = {"": Path(samples)}
        verify_and_say(model, report.output, options, checking, as_json)


def _report_data(report: Report, explain: bool) -> dict[str, Any]:
    written = ("output", "files", "size", "seconds", "target", "opset")
    model = ("inputs", "outputs", "ties", "ops_before", "ops_after", "notes", "target_report")
    return {
        **{name: getattr(report, name) for name in (*written, *model)},
        "int8": report.int8.as_data() if report.int8 else None,
        "fp16": report.fp16.as_data() if report.fp16 else None,
        "explanation": report.explanation if explain else None,
    }
