"""Times loaded files against one another, fairly on a busy machine."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from canon.ir.dtypes import Array

# A run of so many seconds outlasts short disturbances, so few are needed.
_LONG_RUN, _VERY_LONG_RUN = 0.2, 2.0
_MOST_ROUNDS = 200
# A figure is settled if, of at least so many runs, the fastest quarter are this close.
_ROUNDS_TO_SETTLE, _CLOSE = 10, 1.01


class Timed(Protocol):
    def time(self, feeds: Mapping[str, Array]) -> float: ...


def time_in_turns(processes: Sequence[Timed], feeds: Mapping[str, Array], seconds: float = 2.0) -> list[float]:
    """Give each file's time for one run, in seconds. Make the processes with the same `threads`.

    The files take turns, so that what disturbs one disturbs all, for about `seconds` or until every figure is settled.
    Each figure is the lower quartile.
    """
    times: list[list[float]] = [[] for _ in processes]
    end = time.monotonic() + seconds
    for _ in range(_MOST_ROUNDS):
        goes_on = time.monotonic() < end and not all(map(_is_settled, times))
        due = [number for number, own in enumerate(times) if goes_on or len(own) < _fewest_runs(own)]
        if not due:
            break
        for number in due:
            times[number].append(processes[number].time(feeds))
    return list(map(_lower_quartile, times))


def _fewest_runs(times: Sequence[float]) -> int:
    fastest = min(times, default=0)
    if fastest < _LONG_RUN:
        return 5
    return 3 if fastest < _VERY_LONG_RUN else 2


def _is_settled(times: Sequence[float]) -> bool:
    """A file that has failed has NaN for a time, and keeps nobody waiting."""
    return len(times) >= _ROUNDS_TO_SETTLE and not _lower_quartile(times) > _CLOSE * min(times)


def _lower_quartile(times: Sequence[float]) -> float:
    return float(np.quantile(times, 0.25, method="lower"))
