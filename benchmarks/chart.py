"""The results as a chart: a line for each model, a dot for each tool."""

from __future__ import annotations

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from benchmarks.files import SLIMMED
from benchmarks.measure import Results
from benchmarks.report import FIGURES, UNITS
from benchmarks.tools import CANON, CONVERTERS
from benchmarks.verdicts import Figures, best_peer

# Colours that the colour-blind can tell apart, and a shape for each as well.
STYLES = dict(zip(CONVERTERS, [("#D55E00", "D"), ("#0072B2", "o"), ("#56B4E9", "s"), ("#009E73", "^")], strict=True))
# Each panel's title, and its unit, or None for a ratio to the best peer.
PANELS = {
    "time": ("Time to convert, s", "s"),
    "memory": ("Peak memory, MB", "MB"),
    "nodes": ("Nodes / best peer's", None),
    "latency": ("Latency / best peer's", None),
}


def draw(results: Results, path: Path) -> None:
    panels = {row: points for row in PANELS if row in results.rows and (points := _points(results, row))}
    if not panels:
        path.unlink(missing_ok=True)  # An earlier run's chart would pass for this one's.
        return
    models = list(results.models)
    figure = Figure(figsize=(2 + 2.5 * max(len(panels), 2), 1.5 + 0.3 * len(models)), layout="constrained")
    grid = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    legend = {}
    for axes, (row, points) in zip(grid, panels.items(), strict=True):
        title, unit = PANELS[row]
        for tool, by_model in points.items():
            colour, marker = STYLES[tool]
            lines = [models.index(model) for model in by_model]
            layer = 3 if tool == CANON.name else 2
            legend[tool] = axes.scatter(list(by_model.values()), lines, 30, colour, marker=marker, zorder=layer)
        if unit:
            axes.set_xscale("log")
            low, high = axes.get_xlim()
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high > 20 * low else (1, 2, 5)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter(NullFormatter())
        else:
            axes.locator_params(axis="x", nbins=4)
            axes.axvline(1, color="#888888", linewidth=1, zorder=1)
        axes.set_title(title, fontsize=10)
        axes.grid(color="#E8E8E8")
        axes.set_axisbelow(True)
        axes.tick_params(which="both", length=0, labelsize=9)
        axes.spines[:].set_visible(False)
    grid[0].set_yticks(range(len(models)), models)
    grid[0].set_ylim(len(models) - 0.5, -0.5)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=len(legend), frameon=False)
    figure.supxlabel("Left is better. A peer's nodes and latency are its best, with or without onnxslim.", fontsize=9)
    with matplotlib.rc_context({"svg.hashsalt": "canon", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def _points(results: Results, row: str) -> dict[str, Figures]:
    """Return each tool's figure on each model, in the panel's unit."""
    unit = PANELS[row][1]
    points: dict[str, dict[str, float]] = {tool: {} for tool in CONVERTERS}
    for name, model in results.models.items():
        figures = FIGURES[row](model)
        if unit:
            scale = UNITS[unit][0]
        elif best := best_peer(figures):
            scale = best[1]
        else:
            continue
        for tool in CONVERTERS:
            if own := [figures[file] for file in (tool, tool + SLIMMED) if file in figures]:
                points[tool][name] = min(own) / scale
    return {tool: by_model for tool, by_model in points.items() if by_model}
