"""Measurements taken inside one process. The harness calls each through `process.apart`."""

from __future__ import annotations

import gc
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.cases import Case, Runner

if TYPE_CHECKING:
    import onnx

LEAST_ROUNDS = 5

_TURN_SECONDS = 3


def count_ops(path: Path) -> dict[str, int]:
    import onnx

    return dict(_ops(onnx.load(path, load_external_data=False).graph).most_common())


def _ops(graph: onnx.GraphProto) -> Counter[str]:
    """Count the nodes of a graph and of its sub-graphs, constants aside."""
    counts = Counter(node.op_type for node in graph.node if node.op_type != "Constant")
    for node in graph.node:
        for attribute in node.attribute:
            for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                counts += _ops(body)
    return counts


def onnx_runner(path: Path) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]
    return lambda feeds: session.run(None, {name: feeds[name] for name in names})


def examine(case: Case, path: Path) -> tuple[dict[str, int], str | None]:
    """Return a file's op counts, and its first wrong answer if it has one."""
    return count_ops(path), case.first_mistake(onnx_runner(path))


def take_turns(
    calls: Mapping[str, Callable[[], object]], seconds: float, least_rounds: int = LEAST_ROUNDS
) -> dict[str, float]:
    """Time one-threaded calls in rounds for about `seconds`, and return the lower quartile of each.

    Noise only adds time, and comes in bursts. Turns spread a burst over all the calls, a rotating order gives
    none a fixed predecessor in the cache, and processor time leaves out what other processes took.
    """
    samples: dict[str, list[float]] = {name: [] for name in calls}
    order = list(calls)
    for call in calls.values():
        call()
    rounds, deadline = 0, time.perf_counter() + seconds
    while rounds < least_rounds or time.perf_counter() < deadline:
        for name in order:
            start = time.process_time()
            calls[name]()
            samples[name].append(time.process_time() - start)
        order.append(order.pop(0))
        rounds += 1
    return {name: sorted(times)[len(times) // 4] for name, times in samples.items()}


def latencies(case: Case, files: Mapping[str, Path], seconds: float) -> dict[str, float]:
    feeds = case.largest_feeds()
    return take_turns({name: partial(onnx_runner(path), feeds) for name, path in files.items()}, seconds)


def interpreter_times(case: Case, converted: Path, seconds: float) -> dict[str, float]:
    """Time `canon.run` beside onnxruntime on canon's own file."""
    import canon

    interpret = partial(canon.run, canon.optimize(canon.canonicalize(canon.load(case.model))))
    if mistake := case.first_mistake(interpret):
        raise ValueError(f"canon.run is wrong: {mistake}")
    runners = {"canon": interpret, "onnxruntime": onnx_runner(converted)}
    feeds = case.largest_feeds()
    return take_turns({name: partial(run, feeds) for name, run in runners.items()}, seconds)


def compile_times(models: Mapping[str, Path], output: Path, repeats: int) -> dict[str, float]:
    """Return the best time of `canon.convert` on each model, after a first call has paid for the imports."""
    import canon

    canon.convert(next(iter(models.values())), output)
    samples: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(repeats):
        for name, model in models.items():
            # Turns of equal length meet the same noise. The best of some short ones would just be the luckiest.
            turn: list[float] = []
            while sum(turn) < _TURN_SECONDS:
                gc.collect()  # Or the small model would pay for collecting the large one's graph.
                start = time.process_time()
                canon.convert(model, output)
                turn.append(time.process_time() - start)
            samples[name].append(sum(turn) / len(turn))
    return {name: min(times) for name, times in samples.items()}
