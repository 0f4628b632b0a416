"""What `--int8` or `--fp16-samples` achieved."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Decimal
from typing import Any

from canon.answers import Agreement
from canon.errors import OptionError
from canon.ir.graph import Node, Origin
from canon.options import Int8Mode
from canon.support.text import format_bytes

# Timings of one file differ by about this much.
_NOTICEABLY_FASTER = 1.05
_MOST_NAMED = 5
_MODES: dict[Int8Mode, list[str]] = {
    "static": [],
    "dynamic": ["mode: dynamic, so activations are quantized at run time"],
    "weights": [
        "mode: weights, so layers compute in float; --int8-mode static asks for integers, where the target has them"
    ],
}
# Half of the 100 that the manual asks for, less a few copies.
_ENOUGH_SAMPLES = 45


class GoalMissed(OptionError):
    # The flag's value with which the same conversion succeeds.
    reachable: float

    @classmethod
    def of(cls, flag: str, best: Agreement, goal: float, in_float: Agreement) -> GoalMissed:
        reachable = float(Decimal(repr(best.value)).quantize(Decimal("0.001"), ROUND_FLOOR))
        message = f"{flag} misses its goal of {goal:.1%}: the best agreement is {reachable:.1%} ({best.name})"
        other_way = "more samples, or --fp16 in place of --int8" if flag == "int8" else "leave out --fp16"
        if round(in_float.value, 3) < goal:
            message += f". Even in float it is {in_float.value:.1%}, so the cause is the fixed shapes or the runtime"
            other_way = "an --input-shape that suits the images, or another target"
        error = cls(message, f"--{flag}-agreement {reachable:g} to accept that; or {other_way}")
        error.reachable = reachable
        return error


def origins_of(layers: Iterable[Node]) -> tuple[Origin, ...]:
    return tuple(node.origin or Origin(node.op.kind, node.id) for node in layers)


@dataclass(frozen=True)
class _Outcome:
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
    # What ran the trials.
    runtime: str

    @property
    def goal_met(self) -> bool:
        return self.agreement.value >= self.goal

    def _findings(self) -> list[str]:
        samples = (
            f"calibrated on {self.calibrated_on} samples, validated on {self.judged_on} others with {self.runtime}"
        )
        agreement = f"agreement with float: {self.agreement}, which meets the goal of {self.goal:.1%}"
        return [samples, agreement, *self._doubt()]

    def _data(self, *further: str) -> dict[str, Any]:
        copied = ("goal", "goal_met", "calibrated_on", "judged_on", "runtime", "layers", *further)
        return {
            "agreement": self.agreement.value,
            "measure": self.agreement.name,
            **{name: getattr(self, name) for name in copied},
            "float_layers": [{"op": o.op, "index": o.index, "layer": o.layer} for o in self.float_layers],
        }

    def _doubt(self) -> list[str]:
        if self.unseen >= _ENOUGH_SAMPLES:
            return []
        # A fault on this share of all inputs misses every sample in one case of twenty.
        share = 1 - 0.05 ** (1 / self.unseen)
        return [
            f"FEW SAMPLES: only {self.unseen} validated the file, so it could be wrong on {share:.0%} of all inputs "
            "and still pass; give about 100 different ones"
        ]

    def _layers(self, excused: int, reason: str) -> str:
        count = len(self.float_layers)
        if not count:
            return f"layers left in float: none of {self.layers}"
        names = [origin.label for origin in self.float_layers[:_MOST_NAMED]]
        more = f", and {count - _MOST_NAMED} more that --report lists" if count > _MOST_NAMED else ""
        why = f" ({excused} because {reason})" if excused else ""
        return f"layers left in float: {count} of {self.layers}{why}: {', '.join(names)}{more}"


@dataclass(frozen=True)
class Fp16Outcome(_Outcome):
    # How many of the layers in float, at their start, come too near to float16's largest number.
    out_of_range: int
    # The share of the arithmetic on the samples that is done in float16.
    share_of_work: float

    def lines(self) -> list[str]:
        layers = self._layers(self.out_of_range, "they could overflow")
        return [*self._findings(), layers, f"arithmetic in float16: {self.share_of_work:.1%}"]

    def as_data(self) -> dict[str, Any]:
        return self._data("out_of_range", "share_of_work")


@dataclass(frozen=True)
class Int8Outcome(_Outcome):
    mode: Int8Mode
    # How many of the layers in float, at their end, are there for speed and not for the agreement.
    faster_in_float: int
    # The toolchain that the runtime stood in for, if it did.
    stands_in_for: str | None
    size: int
    float_size: int
    # Processor time for one sample, on one thread. None if the runtime only stood in.
    seconds: float | None
    float_seconds: float | None

    @property
    def speedup(self) -> float | None:
        return self.float_seconds / self.seconds if self.seconds and self.float_seconds else None

    def lines(self) -> list[str]:
        layers = self._layers(self.faster_in_float, "they are faster in float")
        return [*self._findings(), *_MODES[self.mode], layers, self._size(), self._speed()]

    def as_data(self) -> dict[str, Any]:
        measured = ("size", "float_size", "seconds", "float_seconds", "speedup")
        return self._data("mode", "stands_in_for", "faster_in_float", *measured)

    def _size(self) -> str:
        size = f"size: {self.size / self.float_size:.2f} of the float file's {format_bytes(self.float_size)}"
        return f"{size}; what {self.stands_in_for} builds from it may shrink far less" if self.stands_in_for else size

    def _speed(self) -> str:
        if self.stands_in_for:
            return f"speed: not measured, since {self.runtime} was run instead of {self.stands_in_for}"
        if not (self.speedup and self.seconds and self.float_seconds):
            return "speed: not measured, since one run is too short for this machine's clock"
        times = f"{self.seconds * 1000:.3g} ms against {self.float_seconds * 1000:.3g} ms"
        verdict = "speed" if self.speedup >= _NOTICEABLY_FASTER or self.mode == "weights" else "NO FASTER"
        return f"{verdict}: {self.speedup:.2f} times float's ({times}, on one thread of this machine)"
