"""Time one Python call of a checkout's canon, and write its processor time, with that of its child processes.

A conversion comes first, so the time leaves out the imports that every call shares. Only public names are used.
"""

from __future__ import annotations

import resource
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def calls(model: str, samples: Path, converted: str) -> dict[str, Callable[[], object]]:
    import canon

    def canonical() -> canon.Graph:
        return canon.canonicalize(canon.load(model))

    return {
        "convert": lambda: canon.convert(model, "model.onnx"),
        "inspect": lambda: canon.inspect(model, target="all"),
        "verify": lambda: canon.verify(model, converted),
        "show": lambda: str(canon.optimize(canonical())),
        "run": lambda: canon.run(canonical(), _first_feeds(model, samples)),
        "int8": lambda: canon.convert(model, "model.onnx", int8=samples),
    }


def _first_feeds(model: str, samples: Path) -> dict[str, Any]:
    import numpy as np

    import canon

    if not samples.is_dir():
        return canon.prepare_text(model, samples.read_text(encoding="utf-8").splitlines()[0])
    first = min(samples.iterdir())
    return dict(np.load(first)) if first.suffix == ".npz" else canon.prepare_picture(model, first)


def _processor_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def main(checkout: str, name: str, model: str, samples: str, converted: str, result: str) -> None:
    sys.path[0] = checkout
    known = calls(model, Path(samples), converted)
    known["convert"]()
    start = _processor_seconds()
    known[name]()
    Path(result).write_text(str(_processor_seconds() - start), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
