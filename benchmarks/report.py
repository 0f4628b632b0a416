"""The results as Markdown."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from benchmarks.measure import ModelResults, Results
from benchmarks.verdicts import TARGETS, Check, Figures, holds

UNITS = {"s": (1, ",.2f"), "ms": (1e-3, ",.2f"), "MB": (1e6, ",.0f"), "nodes": (1, ",.0f")}
VERDICTS = {True: "yes", False: "**no**", None: "nothing to compare"}
FIGURES: dict[str, Callable[[ModelResults], Figures]] = {
    "time": ModelResults.seconds,
    "memory": ModelResults.peak_bytes,
    "nodes": ModelResults.nodes,
    "latency": lambda model: model.latency,
}


def markdown(results: Results) -> str:
    return "\n\n".join(_blocks(results)) + "\n"


def _blocks(results: Results) -> Iterator[str]:
    yield "# Benchmarks"
    yield "{processor}, {cores} cores, {system}, Python {python}; load {load_at_start} at the start.".format(
        **results.machine
    )
    rows = {name: list(row.checks(results)) for name, row in TARGETS.items() if name in results.rows}
    yield _table(
        ["Measure", "Target", "Holds", "Missed on", "A peer is ahead on"],
        (
            [
                TARGETS[name].title,
                TARGETS[name].target,
                VERDICTS[holds(checks)],
                _subjects([check for check in checks if check.holds is False]),
                _subjects([check for check in checks if check.ahead]),
            ]
            for name, checks in rows.items()
        ),
    )
    for name, checks in rows.items():
        unit = TARGETS[name].unit
        yield f"## {TARGETS[name].title}" + ("" if unit == "nodes" else f" ({unit})")
        yield _table(
            ["", "canon", "Against", "Its figure", "Ratio", "Limit", "Holds", "Peer ahead"],
            (_cells(check, unit) for check in checks),
        )
        if name in FIGURES:
            yield _every_tool({case: FIGURES[name](model) for case, model in results.models.items()}, unit)

    if slow := [f"{tool} on {case}" for case, model in results.models.items() for tool in model.timed_earlier]:
        yield "## Timed only once"
        yield (
            "These were too slow to take turns. Their figure is the lower of the wall time and the processor "
            f"time of their first run, and only a lower bound where that was stopped: {'; '.join(slow)}."
        )
    wrong = [
        [case, tool, file["problem"]]
        for case, model in results.models.items()
        for tool, file in model.files.items()
        if file["problem"]
    ]
    if wrong:
        yield "## Files that do not count"
        yield _table(["Model", "Tool", "Why"], wrong)
    if results.problems:
        yield "## Steps that failed"
        yield "\n".join(f"- {problem}" for problem in results.problems)


def _subjects(checks: Sequence[Check]) -> str:
    return "; ".join(check.subject for check in checks)


def _cells(check: Check, unit: str) -> list[str]:
    return [
        check.subject,
        _amount(check.ours, unit),
        check.against,
        _amount(check.reference, unit),
        "-" if check.ratio is None else f"{check.ratio:.3f}",
        f"{check.limit:g}",
        VERDICTS[check.holds],
        f"{check.ahead[0]}, {_amount(check.ahead[1], unit)}" if check.ahead else "",
    ]


def _every_tool(figures: dict[str, Figures], unit: str) -> str:
    tools = sorted({tool for by_tool in figures.values() for tool in by_tool})
    lines = ([case, *(_amount(by_tool.get(tool), unit) for tool in tools)] for case, by_tool in figures.items())
    return _table(["Every tool", *tools], lines)


def _amount(value: float | None, unit: str) -> str:
    size, form = UNITS[unit]
    return "-" if value is None else format(value / size, form)


def _table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    rows = [header, ["---"] * len(header), *lines]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows)
