from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from canon.cli.flags import conversion_flags, output_file
from canon.cli.progress import showing_progress
from canon.cli.terminal import say
from canon.errors import CompileError
from canon.options import Options
from canon.support.text import printable

if TYPE_CHECKING:
    from canon.pipeline.stages import Model

_STAGES = ("frontend", "canonical", "optimized", "fitted")


@click.command("show")
@click.option(
    "--stage",
    type=click.Choice(_STAGES),
    help="The original graph, in canon's own ops, after optimization, or as it would be written for the target.  "
    "[default: canonical; optimized with --html; a later stage if other flags need it]",
)
@click.option(
    "--html",
    callback=output_file("graph.html"),
    metavar="OUT.html",
    help="Write a web page that shows the original graph next to the graph of this stage.",
)
@conversion_flags
def command(model: Model, stage: str | None, html: Path | None, **flags: Any) -> None:
    """Print a model's graph, or draw it in a web page."""
    from canon.pipeline.stages import compile_graph, load_shaped
    from canon.tools.viewer.pipelines import with_fitted_networks
    from canon.tools.viewer.tensor_types import work_out_types

    options = Options(**flags)
    stage = _choose_stage(stage, "optimized" if html else "canonical", options)
    frontend, done, refusal = load_shaped(model, options), None, None
    try:
        with showing_progress("converting") as progress:
            done = None if stage == "frontend" else compile_graph(frontend, options, progress, last=stage)
    except CompileError as error:
        refusal = error
    if done is not None and frontend.provenance.is_pipeline:
        done = with_fitted_networks(done)
    if html is not None:  # The model's side alone still shows where to cut a model that is refused.
        from canon.tools.viewer import write_page
        from canon.tools.viewer.content import Page

        is_cut = options.inputs or options.outputs or options.rename
        whole = load_shaped(model, Options(params=options.params, metadata=options.metadata)) if is_cut else frontend
        write_page(html, Page(whole, frontend, options, done, stage, refusal.problems if refusal else ()))
        say(printable(f"wrote {html}, with only the original graph" if refusal else f"wrote {html}"))
    if refusal:
        raise refusal
    if html is None:
        if done is None:
            work_out_types(frontend)
        say(str(done.graph if done else frontend))


def _choose_stage(asked: str | None, usual: str, options: Options) -> str:
    """A flag is never ignored: it moves the default on, and is an error with a stage that comes before it."""
    if options.target or options.opset or options.target_options:
        earliest, cause = "fitted", "any target or opset"
    elif options.asks_for_fp16 or options.asks_for_int8 or options.with_preprocessing or options.with_postprocessing:
        earliest, cause = "fitted", "--fp16, --int8 and --with-preprocessing"
    elif options.enable_patterns or options.disable_patterns or not options.optimize:
        earliest, cause = "optimized", "the patterns"
    else:
        return asked or usual
    if asked and _STAGES.index(asked) < _STAGES.index(earliest):
        raise click.UsageError(f"the stage {asked!r} comes before {cause}; use --stage {earliest}")
    return asked or earliest
