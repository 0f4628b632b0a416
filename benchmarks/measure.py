"""Take the measurements. What they mean is decided in `verdicts`."""

from __future__ import annotations

import os
import platform
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import probes
from benchmarks.cases import Case, find_cases
from benchmarks.files import File, produce
from benchmarks.large_model import large_case
from benchmarks.process import Command, Failed, Usage, apart, timed
from benchmarks.tools import CANON, ONNXSLIM, Converter

ROWS = ("time", "memory", "growth", "large", "nodes", "latency", "startup", "run")
MODELS = ("ppocr*", "resnet50", "bert_base", "encoder_deep")
HEAVY_MODEL = "bert_base"
INTERPRETED_MODELS = ("resnet50", "ppocrv4_rec")
SHALLOW, DEEP = "encoder_shallow", "encoder_deep"

# A tool that has spent this long on a model sits out the remaining rounds: long runs vary the least.
SECONDS_FOR_A_TOOL = 4.0
SECONDS_FOR_LATENCY = 3.0
STARTUP_ROUNDS = 15


@dataclass(frozen=True)
class Plan:
    cases: Path
    work: Path
    models: Sequence[str]
    tools: Sequence[Converter]
    rows: Sequence[str]
    repeats: int
    patience: float


@dataclass
class ModelResults:
    """Times are in seconds. A file that is wrong has no `runs` and no `latency`."""

    weights_bytes: int
    files: dict[str, File] = field(default_factory=dict)
    runs: dict[str, list[Usage]] = field(default_factory=dict)
    timed_earlier: list[str] = field(default_factory=list)
    latency: dict[str, float] = field(default_factory=dict)
    interpreter: dict[str, float] = field(default_factory=dict)

    def right_files(self) -> dict[str, File]:
        return {name: file for name, file in self.files.items() if file["problem"] is None}

    def seconds(self) -> dict[str, float]:
        return {name: min(run["seconds"] for run in runs) for name, runs in self.runs.items()}

    def peak_bytes(self) -> dict[str, float]:
        return {name: max(run["peak_bytes"] for run in runs) for name, runs in self.runs.items()}

    def nodes(self) -> dict[str, float]:
        return {name: sum(file["ops"].values()) for name, file in self.right_files().items()}


@dataclass
class Results:
    machine: dict[str, Any]
    rows: Sequence[str]
    packages: dict[str, list[str]] = field(default_factory=dict)
    models: dict[str, ModelResults] = field(default_factory=dict)
    growth: dict[str, dict[str, float]] = field(default_factory=dict)
    large: Usage | None = None
    startup: dict[str, float] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        """Note a failure and go on, so that one broken step does not cost the other measurements."""
        print(title, file=sys.stderr, flush=True)
        try:
            yield
        except Failed as failure:
            print(f"  failed: {failure}", file=sys.stderr)
            self.problems.append(f"{title}: {failure}")


def measure(plan: Plan) -> Results:
    plan.work.mkdir(parents=True, exist_ok=True)
    results = Results(_machine(), plan.rows)
    for tool in [*plan.tools, *([ONNXSLIM] if set(plan.tools) - {CANON} else [])]:
        with results.step(f"installing {tool.name}"):
            results.packages[tool.name] = tool.install(plan.work)
    tools = [tool for tool in plan.tools if tool.name in results.packages]
    for case in find_cases(plan.cases, plan.models, plan.work / "models"):
        _measure_model(plan, case, [tool for tool in tools if case.format in tool.formats], results)
    if CANON in tools:
        _measure_canon_alone(plan, results)
    return results


def _measure_model(plan: Plan, case: Case, tools: Sequence[Converter], results: Results) -> None:
    rows = set(plan.rows)
    if case.folder.stem != HEAVY_MODEL:
        rows.discard("memory")
    if case.folder.stem not in INTERPRETED_MODELS:
        rows.discard("run")
    if not rows & {"time", "memory", "nodes", "latency", "run"}:
        return

    model = results.models[case.name] = ModelResults(case.weights.stat().st_size)
    for tool in tools:
        model.files |= produce(plan.work, case, tool)
    right = {name: Path(file["path"]) for name, file in model.right_files().items()}

    if rows & {"time", "memory"}:
        with results.step(f"{case.name}: wall time and memory"):
            _time_conversions(plan, case, tools, model)
    if "latency" in rows and right:
        with results.step(f"{case.name}: latency"):
            model.latency = apart(probes.latencies, case, right, SECONDS_FOR_LATENCY)
    if "run" in rows and CANON.name in right:
        with results.step(f"{case.name}: canon.run"):
            model.interpreter = apart(probes.interpreter_times, case, right[CANON.name], SECONDS_FOR_LATENCY)


def _time_conversions(plan: Plan, case: Case, tools: Sequence[Converter], model: ModelResults) -> None:
    output = plan.work / "timed.onnx"
    commands = {}
    for tool in tools:
        file = model.files[tool.name]
        # A peer that was stopped might have been right, so it counts with the time that it had used.
        stopped = file["unfinished"] and tool is not CANON
        first = file["usage"]
        if first is None or (file["problem"] and not stopped):
            continue
        # The machine may have been busy then, so the peer gets the lower of the two clocks.
        seconds = min(first["seconds"], first["cpu_seconds"])
        if stopped or (tool is not CANON and seconds > plan.patience):
            model.runs[tool.name] = [{**first, "seconds": seconds}]
            model.timed_earlier.append(tool.name)
        else:
            commands[tool.name] = tool.command(plan.work, case, output)
    model.runs |= _take_turns(commands, plan.work, plan.repeats, output)


def _measure_canon_alone(plan: Plan, results: Results) -> None:
    if "startup" in plan.rows:
        with results.step("canon --help"):
            commands: dict[str, Command] = {
                "canon": [CANON.path(plan.work), "--help"],
                "python": [CANON.python(plan.work), "-c", "pass"],
            }
            runs = _take_turns(commands, plan.work, STARTUP_ROUNDS)
            results.startup = {name: min(run["seconds"] for run in runs[name]) for name in runs}
    if "growth" in plan.rows:
        encoders = find_cases(plan.cases, [SHALLOW, DEEP], plan.work / "models")
        for dialect in CANON.formats:
            with results.step(f"growth, {dialect}"), tempfile.TemporaryDirectory(dir=plan.work) as folder:
                found = {case.folder.stem: case.model for case in encoders if case.format == dialect}
                if len(found) != 2:
                    raise Failed(f"it needs the cases {SHALLOW}.{dialect} and {DEEP}.{dialect}")
                models = {name: found[name] for name in (SHALLOW, DEEP)}
                output = Path(folder, "model.onnx")
                results.growth[dialect] = apart(probes.compile_times, models, output, plan.repeats)
    if "large" in plan.rows:
        with results.step("3 GB of weights"), tempfile.TemporaryDirectory(dir=plan.work) as folder:
            case, output = large_case(plan.work), Path(folder, "model.onnx")
            usage = timed(CANON.command(plan.work, case, output), plan.work)
            if mistake := apart(probes.examine, case, output)[1]:
                raise Failed(mistake)
            results.large = usage


def _take_turns(
    commands: Mapping[str, Command], work: Path, rounds: int, output: Path | None = None
) -> dict[str, list[Usage]]:
    runs: dict[str, list[Usage]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            if sum(run["seconds"] for run in runs[name]) < SECONDS_FOR_A_TOOL:
                runs[name].append(timed(command, work))
                if output:
                    output.unlink(missing_ok=True)  # Or the next tool would pay for removing it.
    return runs


def _machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text(encoding="utf-8").splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "processor": names[0] if names else platform.machine(),
        "cores": os.cpu_count(),
        "system": platform.system(),
        "python": platform.python_version(),
        "load_at_start": round(os.getloadavg()[0], 2),
    }
