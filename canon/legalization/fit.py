"""What a conversion learns of how a graph lies on a target."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from canon.errors import Cause
from canon.ir.graph import Node, Origin


class Objection(str):
    """Why a target does not take an op. A plain string serves too, for an op that is unsupported."""

    cause: Cause
    hint: str | None

    def __new__(cls, reason: str, cause: Cause = Cause.UNSUPPORTED, hint: str | None = None) -> Objection:
        objection = super().__new__(cls, reason)
        objection.cause, objection.hint = cause, hint
        return objection

    @classmethod
    def of(cls, reason: str) -> Objection:
        return reason if isinstance(reason, cls) else cls(reason)

    def with_detail(self, detail: str) -> Objection:
        return Objection(f"{self}; {detail}", self.cause, self.hint) if detail else self


@dataclass
class Fit:
    """How a graph came to lie on a target."""

    # The ops that the target does not take, with the reasons.
    illegal: dict[Node, str] = field(default_factory=dict)
    # For a target that splits the model, the name of each op's part, such as "npu 0" or "host 1".
    parts: dict[Node, str] = field(default_factory=dict)
    # A few lines for the terminal, and what `--report` writes as JSON.
    summary: list[str] = field(default_factory=list)
    report: dict[str, Any] = field(default_factory=dict)
    # More lines, on why ops are left to the host.
    reasons: list[str] = field(default_factory=list)
    # The opset that the graph was fitted to. None means the target's own.
    opset: int | None = None
    # The model's ops that were rewritten for the target, each with the first objection to it.
    bridged: dict[Origin, str] = field(default_factory=dict)
    # For a target with a device, why each op that is left to the host is there.
    on_host: dict[Node, str] = field(default_factory=dict)
    # Whether the file is to store its weights as float16, though the graph computes in float32.
    half_weights: bool = False
    # With that, the model's ops that may compute in float16 too.
    in_half: frozenset[Origin] = frozenset()
    # Whether the model had quantizers, which the passes may since have spelt in floats.
    was_quantized: bool = False
    # For a format that also stores a number for each dynamic size of the inputs, those numbers by name.
    usual_sizes: dict[str, int] = field(default_factory=dict)
    # What the format made of the graph, if the pass `lower` has run.
    program: Any = None
    # Gives a last line for the terminal, such as the command that takes the written file further.
    next_step: Callable[[Path], str] | None = None

    def notes(self, output: Path | None = None) -> tuple[str, ...]:
        """Give all the lines for the terminal."""
        last = [self.next_step(output)] if self.next_step and output else []
        return (*self.summary, *self.reasons, *last)
