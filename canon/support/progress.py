"""How long work tells of itself."""

from collections.abc import Callable

# Hears what is going on, and the share of the work that is done.
StageProgress = Callable[[str, float], None]


def silent(stage: str, share: float) -> None:
    """Tell nobody."""


def part_of(progress: StageProgress, start: float, end: float, label: str | None = None) -> StageProgress:
    """Give the progress of a part of the work."""
    return lambda stage, share: progress(label or stage, start + (end - start) * share)
