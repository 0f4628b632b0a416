"""Set up the other converters, measure canon beside them, and say which targets hold.

Writes results.json, results.md and results.svg into the work folder, and exits with 1 if a target is missed.
Needs Linux or macOS, onnxruntime and matplotlib.
"""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from benchmarks.cases import matches
from benchmarks.measure import MODELS, ROWS, Plan, measure
from benchmarks.report import markdown
from benchmarks.tools import CHECKOUT, CONVERTERS
from benchmarks.verdicts import TARGETS, holds


def parse_arguments() -> Plan:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--cases", type=Path, required=True, help="holds GROUP/MODEL.FORMAT/case.json, beside tools/recipe.py")
    add(
        "--work",
        type=Path,
        default=CHECKOUT / "build" / "benchmarks",
        help="for the peers, files and results",
    )
    add("--models", nargs="+", default=MODELS, metavar="PATTERN", help=f"default: {' '.join(MODELS)}")
    add("--tools", nargs="+", default=list(CONVERTERS), choices=CONVERTERS, help="default: all")
    add("--rows", nargs="+", default=ROWS, choices=ROWS, help="default: all")
    add("--repeats", type=int, default=3, metavar="N", help="most rounds of each conversion (default: 3)")
    add(
        "--patience",
        type=float,
        default=20,
        metavar="SECONDS",
        help="a peer that took longer to write its kept file is not timed again (default: 20)",
    )
    arguments = parser.parse_args()

    cases = arguments.cases.resolve()
    if sys.platform == "win32":
        parser.error("measuring a command's peak memory needs Linux or macOS")
    if missing := [module for module in ("onnxruntime", "matplotlib") if not find_spec(module)]:
        parser.error(f"first run: pip install {' '.join(missing)}")
    if not (recipe := cases.parent / "tools" / "recipe.py").exists():
        parser.error(f"{recipe} is missing; it restores the cases' weights")
    names = [spec.parent.name for spec in cases.glob("*/*/case.json")]
    for pattern in arguments.models:
        if not any(matches(name, [pattern]) for name in names):
            parser.error(f"no case in {cases} matches {pattern!r}")
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    tools = [tool for name, tool in CONVERTERS.items() if name in arguments.tools]
    work = arguments.work.resolve()
    return Plan(cases, work, arguments.models, tools, arguments.rows, arguments.repeats, arguments.patience)


def main() -> int:
    plan = parse_arguments()
    from benchmarks.chart import draw

    results = measure(plan)
    (plan.work / "results.json").write_text(json.dumps(asdict(results), indent=1), encoding="utf-8")
    page = markdown(results)
    (plan.work / "results.md").write_text(page, encoding="utf-8")
    draw(results, plan.work / "results.svg")
    print(page)
    missed = any(holds(list(TARGETS[row].checks(results))) is False for row in plan.rows)
    return int(missed or bool(results.problems))


if __name__ == "__main__":
    sys.exit(main())
