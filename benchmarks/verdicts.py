"""The targets, and whether the measurements meet them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from benchmarks.measure import DEEP, HEAVY_MODEL, INTERPRETED_MODELS, SHALLOW, Results
from benchmarks.tools import CANON

Figures = Mapping[str, float]


@dataclass(frozen=True)
class Check:
    """canon's figure, held against `limit` times a reference. A figure that could not be had is None."""

    subject: str
    ours: float | None
    against: str
    reference: float | None
    limit: float
    strict: bool = False
    # The best peer and its figure, where that is better than canon's. A target can hold even so.
    ahead: tuple[str, float] | None = None

    @property
    def ratio(self) -> float | None:
        return None if self.ours is None or not self.reference else self.ours / self.reference

    @property
    def holds(self) -> bool | None:
        """Having no figure is a miss for canon. With nothing to compare against there is no verdict."""
        if self.ours is None:
            return False
        if self.ratio is None:
            return None
        return self.ratio < self.limit if self.strict else self.ratio <= self.limit


@dataclass(frozen=True)
class Row:
    title: str
    target: str
    unit: str
    checks: Callable[[Results], Iterator[Check]]


def holds(checks: list[Check]) -> bool | None:
    verdicts = [check.holds for check in checks if check.holds is not None]
    return all(verdicts) if verdicts else None


def best_peer(figures: Figures, prefix: str = "") -> tuple[str, float] | None:
    peers = [(name, value) for name, value in figures.items() if name != CANON.name and name.startswith(prefix)]
    return min(peers, key=lambda peer: peer[1], default=None)


def _peer_ahead(figures: Figures) -> tuple[str, float] | None:
    best, ours = best_peer(figures), figures.get(CANON.name)
    return best if best and (ours is None or best[1] < ours) else None


def _versus(subject: str, figures: Figures, limit: float, prefix: str = "", strict: bool = False) -> Check:
    name, reference = best_peer(figures, prefix) or (f"no {prefix or 'peer'} is right", None)
    return Check(subject, figures.get(CANON.name), name, reference, limit, strict, _peer_ahead(figures))


def _time(results: Results) -> Iterator[Check]:
    for name, model in results.models.items():
        yield _versus(name, model.seconds(), 0.5, prefix="paddle2onnx")
        if Path(name).stem == HEAVY_MODEL:
            yield _versus(f"{name}, every peer", model.seconds(), 1, strict=True)


def _memory(results: Results) -> Iterator[Check]:
    for name, model in results.models.items():
        if Path(name).stem == HEAVY_MODEL:
            peaks = model.peak_bytes()
            ours, ahead = peaks.get(CANON.name), _peer_ahead(peaks)
            yield Check(name, ours, "the weights file", model.weights_bytes, 0.5, strict=True, ahead=ahead)


def _growth(results: Results) -> Iterator[Check]:
    for dialect in CANON.formats:
        times = results.growth.get(dialect, {})
        yield Check(f"{DEEP}.{dialect}", times.get(DEEP), SHALLOW, times.get(SHALLOW), 12)


def _large(results: Results) -> Iterator[Check]:
    peak = results.large["peak_bytes"] if results.large else None
    yield Check("48 matrices of 4096 x 4096", peak, "the limit", 500e6, 1, strict=True)


def _nodes(results: Results) -> Iterator[Check]:
    for name, model in results.models.items():
        yield _versus(name, model.nodes(), 1)


def _latency(results: Results) -> Iterator[Check]:
    checks = [_versus(name, model.latency, 1.05) for name, model in results.models.items()]
    yield from checks
    if pairs := [(check.ours, check.reference) for check in checks if check.ours and check.reference]:
        ours, best = (geometric_mean(column) for column in zip(*pairs, strict=True))
        yield Check(f"geometric mean of {len(pairs)}", ours, "each model's best", best, 1)


def _startup(results: Results) -> Iterator[Check]:
    times = results.startup
    extra = times["canon"] - times["python"] if times else None
    yield Check("beyond starting Python", extra, "the limit", 0.15, 1)


def _run(results: Results) -> Iterator[Check]:
    for name, model in results.models.items():
        if Path(name).stem in INTERPRETED_MODELS:
            yield Check(name, model.interpreter.get("canon"), "onnxruntime", model.interpreter.get("onnxruntime"), 5)


TARGETS = {
    "time": Row("Wall time", f"at most half of the faster paddle2onnx; on {HEAVY_MODEL}, below every peer", "s", _time),
    "memory": Row("Peak memory", f"on {HEAVY_MODEL}, under half the size of the weights", "MB", _memory),
    "growth": Row("Growth", f"{DEEP} compiles in at most 12 times the time of {SHALLOW}", "s", _growth),
    "large": Row("3 GB of weights", "converts, with external data, in under 500 MB", "MB", _large),
    "nodes": Row("Nodes", "no more than the best peer, with or without onnxslim", "nodes", _nodes),
    "latency": Row("Latency", "within 5% of the best peer's file, and no higher on the geometric mean", "ms", _latency),
    "startup": Row("`canon --help`", "at most 0.15 s more than starting Python", "ms", _startup),
    "run": Row("`canon.run`", "within 5 times onnxruntime on one thread", "ms", _run),
}
