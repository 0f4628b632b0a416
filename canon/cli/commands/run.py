from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from canon.cli.flags import input_flag, model_flags, target_flags
from canon.cli.terminal import say


@click.command("run")
@input_flag
@click.option("-o", "--output", type=Path, metavar="OUT.npz", help="Save the outputs, under their names.")
@model_flags
@target_flags
def command(model: str, input_files: dict[str, Path], output: Path | None, **flags: Any) -> None:
    """Run a Paddle model with numpy, or a bundle part by part."""
    import numpy as np

    import canon
    from canon.cli.arrays import read_feeds, write_arrays
    from canon.options import Options
    from canon.pipeline import compile_graph, load_shaped

    feeds, options = read_feeds(input_files), Options(**flags)
    frontend = load_shaped(model, options)
    graph = canon.canonicalize(frontend) if options.target is None else compile_graph(frontend, options).graph
    results = list(zip(graph.output_names, canon.run(graph, feeds), strict=True))
    if output is not None:
        write_arrays(output, results, [*graph.provenance.paths, *input_files.values()])
    for name, array in results:
        say(f"{name}: {array.dtype.name}{list(array.shape)}")
        say(np.array2string(array, precision=4, suppress_small=True, threshold=32, edgeitems=2))
