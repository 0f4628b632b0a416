"""What `--int8` achieved."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import ROUND_FLOOR, Decimal
from typing import Any

from canon.answers import Agreement
from canon.errors import OptionError
from canon.ir.graph import Origin
from canon.support.text import format_bytes

# Timings of one file differ by about this much.
_NOTICEABLY_FASTER = 1.05
_MOST_NAMED = 5
# Half of the 100 that the manual asks for, less a few copies.
_ENOUGH_SAMPLES = 45


class GoalMissed(OptionError):
    # The flag's value with which the same conversion succeeds.
    reachable: float

    @classmethod
    def of(cls, best: Agreement, goal: float, in_float: Agreement) -> GoalMissed:
        reachable = float(Decimal(repr(best.value)).quantize(Decimal("0.001"), ROUND_FLOOR))
        message = f"int8 misses its goal of {goal:.1%}: the best agreement is {reachable:.1%} ({best.name})"
        other_way = "more samples, or --fp16 in place of --int8"
        if round(in_float.value, 3) < goal:
            message += f". Even in float it is {in_float.value:.1%}, so the cause is the fixed sizes or the runtime"
            other_way = "an --input-shape that suits the pictures, or another target"
        error = cls(message, f"--int8-agreement {reachable:g} to accept that; or {other_way}")
        error.reachable = reachable
        return error


@dataclass(frozen=True)
class Int8Outcome:
    # With the model, on the samples that were held out, and what was asked for.
    agreement: Agreement
    goal: float
    calibrated_on: int
    judged_on: int
    # How many of those were no copy of another sample. Of pages, each line counts.
    unseen: int
    # How many layers could be quantized, and those that were not, the most sensitive first.
    layers: int
    float_layers: tuple[Origin, ...]
    # How many of those, at their end, are there for speed and not for the agreement.
    faster_in_float: int
    # What ran the files, and the toolchain that it stood in for, if it did.
    runtime: str
    stands_in_for: str | None
    size: int
    float_size: int
    # Processor time for one sample, on one thread. None if the runtime only stood in.
    seconds: float | None
    float_seconds: float | None

    @property
    def goal_met(self) -> bool:
        return self.agreement.value >= self.goal

    @property
    def speedup(self) -> float | None:
        return self.float_seconds / self.seconds if self.seconds and self.float_seconds else None

    def lines(self) -> list[str]:
        samples = f"calibrated on {self.calibrated_on} samples, and judged on {self.judged_on} others by {self.runtime}"
        agreement = f"agreement with float: {self.agreement}, which meets the goal of {self.goal:.1%}"
        return [samples, agreement, *self._doubt(), self._layers(), self._size(), self._speed()]

    def as_data(self) -> dict[str, Any]:
        copied = ("goal", "goal_met", "calibrated_on", "judged_on", "runtime", "stands_in_for", "layers")
        measured = ("faster_in_float", "size", "float_size", "seconds", "float_seconds", "speedup")
        return {
            "agreement": self.agreement.value,
            "measure": self.agreement.name,
            **{name: getattr(self, name) for name in (*copied, *measured)},
            "float_layers": [{"op": o.op, "index": o.index, "layer": o.layer} for o in self.float_layers],
        }

    def _doubt(self) -> list[str]:
        if self.unseen >= _ENOUGH_SAMPLES:
            return []
        # A fault on this share of all inputs misses every sample in one case of twenty.
        share = 1 - 0.05 ** (1 / self.unseen)
        return [
            f"FEW SAMPLES: only {self.unseen} judged the file, so it could be wrong on {share:.0%} of all inputs "
            "and still pass; give about 100 different ones"
        ]

    def _layers(self) -> str:
        count = len(self.float_layers)
        if not count:
            return f"layers left in float: none of {self.layers}"
        names = [origin.label for origin in self.float_layers[:_MOST_NAMED]]
        more = f", and {count - _MOST_NAMED} more that --report lists" if count > _MOST_NAMED else ""
        why = f" ({self.faster_in_float} because they are faster so)" if self.faster_in_float else ""
        return f"layers left in float: {count} of {self.layers}{why}: {', '.join(names)}{more}"

    def _size(self) -> str:
        size = f"size: {self.size / self.float_size:.2f} of the float file's {format_bytes(self.float_size)}"
        return f"{size}; what {self.stands_in_for} builds from it may shrink far less" if self.stands_in_for else size

    def _speed(self) -> str:
        if self.stands_in_for:
            return f"speed: not measured, since {self.runtime} only stands in for {self.stands_in_for}"
        if not (self.speedup and self.seconds and self.float_seconds):
            return "speed: not measured, since one run is too short for this machine's clock"
        times = f"{self.seconds * 1000:.3g} ms against {self.float_seconds * 1000:.3g} ms"
        verdict = "speed" if self.speedup >= _NOTICEABLY_FASTER else "NO FASTER"
        return f"{verdict}: {self.speedup:.2f} times float's ({times}, on one thread of this machine)"
