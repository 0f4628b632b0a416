"""Each tool's ONNX file for a case, and whether it is right. The peers' files are kept between runs."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TypedDict, cast

from benchmarks import probes
from benchmarks.cases import Case
from benchmarks.process import Command, Failed, Unfinished, Usage, apart, timed
from benchmarks.tools import CANON, ONNXSLIM, Converter

SLIMMED = "+onnxslim"


class File(TypedDict):
    path: str
    problem: str | None  # None where the file gives Paddle's answers.
    ops: dict[str, int]
    usage: Usage | None  # Of the one step that wrote the file, or None if that failed.
    unfinished: bool  # The step was stopped, so `usage` is a lower bound.


def file_path(work: Path, case: Case, name: str) -> Path:
    return work / "files" / case.name / f"{name}.onnx"


def produce(work: Path, case: Case, tool: Converter) -> dict[str, File]:
    """Return a tool's file by the tool's name, and for a peer also what onnxslim makes of it."""
    path = file_path(work, case, tool.name)
    if tool is CANON:
        return {tool.name: _make(work, case, tool.command(work, case, path), path)}

    key = [case.digest(), *tool.requirements]
    files = {tool.name: _cached(work, case, tool.command(work, case, path), path, key)}
    if path.exists():  # Even a wrong file is passed on: onnxslim may mend it.
        slim = file_path(work, case, tool.name + SLIMMED)
        command = [ONNXSLIM.path(work), path, slim]
        files[tool.name + SLIMMED] = _cached(work, case, command, slim, [*key, *ONNXSLIM.requirements])
    return files


def _cached(work: Path, case: Case, command: Command, path: Path, key: list[str]) -> File:
    record = path.with_suffix(".json")
    if record.exists():
        kept = json.loads(record.read_bytes())
        if kept["key"] == key and (kept["file"]["problem"] or path.exists()):
            return cast(File, kept["file"] | {"path": str(path)})
    file = _make(work, case, command, path)
    if Path(command[0]).exists():  # A tool that is not installed has not been tried.
        record.write_text(json.dumps({"key": key, "file": file}, indent=1), encoding="utf-8")
    return file


def _make(work: Path, case: Case, command: Command, path: Path) -> File:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    file = File(path=str(path), problem=None, ops={}, usage=None, unfinished=False)
    try:
        file["usage"] = timed(command, work)
        file["ops"], file["problem"] = apart(probes.examine, case, path)
    except Unfinished as stop:
        file["problem"], file["usage"], file["unfinished"] = str(stop), stop.usage, True
        path.unlink(missing_ok=True)
    except Failed as failure:
        file["problem"] = str(failure)
    print(f"{case.name}: {path.stem}: {file['problem'] or 'right'}", file=sys.stderr, flush=True)
    return file
