"""Times loaded files against one another, fairly on a busy machine."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from canon.ir.dtypes import Array

# A run of so many seconds outlasts cold caches and short disturbances.
LONG_RUN = 0.2
_FEWEST_ROUNDS, _FEWEST_LONG_ROUNDS, _MOST_ROUNDS = 5, 3, 200


class Timed(Protocol):
    def time(self, feeds: Mapping[str, Array]) -> float: ...


def time_in_turns(processes: Sequence[Timed], feeds: Mapping[str, Array], seconds: float = 2.0) -> list[float]:
    """Give each file's time for one run, in seconds. Make the processes with the same `threads`.

    The files take turns for about `seconds`, so that what disturbs one disturbs all. Each figure is the lower quartile.
    """
    rounds: list[list[float]] = []
    end = time.monotonic() + seconds
    fewest = _FEWEST_ROUNDS
    while len(rounds) < fewest or (time.monotonic() < end and len(rounds) < _MOST_ROUNDS):
        rounds.append([process.time(feeds) for process in processes])
        if not any(each < LONG_RUN for each in rounds[-1]):
            fewest = _FEWEST_LONG_ROUNDS
    return [float(quartile) for quartile in np.quantile(rounds, 0.25, axis=0)]
