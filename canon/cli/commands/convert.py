from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from canon.cli.flags import conversion_flags
from canon.cli.terminal import progress_bar, say


@click.command("convert")
@click.option("-o", "--output", required=True, type=Path, metavar="OUT.onnx", help="The file to write.")
@conversion_flags
@click.option("--explain", is_flag=True, help="Say which patterns fired, and why near misses declined.")
@click.option("--report", "report_path", type=Path, metavar="FILE.json", help="Write the target's report.")
def command(model: str, output: Path, explain: bool, report_path: Path | None, **flags: Any) -> None:
    """Convert a Paddle model to ONNX.

    MODEL is its folder, its program or weights file, their common prefix, or a .tar, .tar.gz or .zip.
    """
    from canon.conversion import convert_with
    from canon.options import Options

    with progress_bar() as progress:
        report = convert_with(Options(**flags), model, output, report_path, progress)
    if explain:
        say(report.explanation)
    say(str(report))
