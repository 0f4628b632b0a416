"""What a benchmark found, as a table and as JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from canon.support.text import format_bytes, format_rows, format_table

_VERSION = 1


@dataclass
class Row:
    runtime: str
    precision: str | None = None
    # The target that canon converted for, and the further flags that it took; or else the file that was given.
    target: str | None = None
    flags: str | None = None
    file: str | None = None
    size: int | None = None
    seconds: float | None = None
    # None also where neither answer holds anything, such as a box.
    agreement: float | None = None
    # How many samples the agreement rests on. A file of fixed sizes takes only some.
    samples: int = 0
    why_not: str | None = None


@dataclass(frozen=True)
class Benchmark:
    threads: int
    # "processor" or "wall".
    clock: str
    # The types of the inputs that were timed, and where their sizes come from.
    inputs: Mapping[str, str]
    sizes_from: str
    # Whose answers count as right, by which measure, and on what.
    reference: str
    measure: str
    samples: int
    samples_from: str
    rows: Sequence[Row]

    def as_json(self) -> dict[str, Any]:
        return {"version": _VERSION, **asdict(self)}

    def __str__(self) -> str:
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        facts = [("input", f"{name}: {type_}") for name, type_ in self.inputs.items()]
        facts += [
            ("sizes", f"from {self.sizes_from}"),
            ("time", f"{self.clock} time of one run on {threads}; the files take turns"),
            ("agreement", f"{self.measure}, against {self.reference}, on {self.samples} {self.samples_from}"),
        ]
        heading = ("file" if self.rows[-1].file else "target", "precision", "size", "time, ms", "agreement", "")
        table = format_table([heading, *((*_cells(row), self._remark(row)) for row in self.rows)], "<<>>><")
        return f"{format_rows(facts, 11)}\n\n{table}"

    def _remark(self, row: Row) -> str:
        if row.why_not:
            return row.why_not
        remarks = ["the original"] if row.file and self.rows[-1].target else []
        if row.target is None or row.runtime.lower() != row.target:
            remarks.append(f"on {row.runtime}")
        if row.flags:
            remarks.append(f"with {row.flags}")
        if row.samples < self.samples:
            remarks.append(f"takes {row.samples} of the samples")
        if row.agreement is None:
            remarks.append("nothing found to compare")
        return "; ".join(remarks)


def _cells(row: Row) -> tuple[str, ...]:
    return (
        row.file or row.target or "",
        row.precision or "-",
        "-" if row.size is None else format_bytes(row.size),
        "-" if row.seconds is None else f"{row.seconds * 1000:.{3 if row.seconds < 0.001 else 2}f}",
        "-" if row.agreement is None else f"{row.agreement:.1%}",
    )
