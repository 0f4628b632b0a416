"""Runs the model in the current folder with Paddle. This is a script for Paddle's Python, which may lack canon."""

from __future__ import annotations

import copy
import importlib
import json
import os
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = Any
# Above the number of any value in a PIR file.
FRESH_NUMBERS = 10**9


def results_of(op: Json) -> list[Json]:
    results: list[Json] = op["O"] if isinstance(op.get("O"), list) else []
    return results


def numbers_read(op: Json) -> Iterator[int]:
    yield from (operand["%"] for operand in op.get("I", ()))
    for region in op.get("regions", ()):
        for block in region["blocks"]:
            for inner in block["ops"]:
                yield from numbers_read(inner)


def altered(op: Json, result: Json, **attributes: Any) -> Json:
    twin = copy.deepcopy(op)
    twin["O"] = [result]
    for attribute in twin["A"]:
        if attribute["N"] in attributes:
            attribute["AT"]["D"] = attributes[attribute["N"]]
    return twin


def edit_pir(ops: list[Json], request: Json) -> list[Json]:
    """Make a PIR program fetch and take what is asked. Its values have no names: `v12` is the one numbered 12."""
    by_name = {f"v{result['%']}": result for op in ops for result in results_of(op)}
    fetches = [op for op in ops if op["#"].endswith(".fetch")]
    fetches.sort(key=lambda op: next(attribute["AT"]["D"] for attribute in op["A"] if attribute["N"] == "col"))
    fetched = [{**op["O"][0], **op["I"][0]} for op in fetches]
    wanted = [fetched[column] for column in request["columns"]] + [by_name[name] for name in request["inner"]]

    ops = [op for op in ops if not op["#"].endswith(".fetch")]
    for column, result in enumerate(wanted):
        fetch = altered(fetches[0], {**result, "%": FRESH_NUMBERS + column}, col=column, name=f"canon_fetch_{column}")
        ops.append({**fetch, "I": [{"%": result["%"]}]})
    for name in request["starts"]:
        data = next(op for op in ops if op["#"].endswith(".data"))
        ops.insert(0, as_input(data, name, by_name[name]))
        by_name[name]["%"] += 2 * FRESH_NUMBERS  # Nothing reads the old producer's result any more.
    return without_dead(ops) if request["starts"] else ops


def as_input(data: Json, name: str, result: Json) -> Json:
    element, dims = result["TT"]["D"][:2]
    code = element["#"].partition("_")[2]
    kind = code.rstrip("0123456789")
    dtype = {"f": "float", "bf": "bfloat", "i": "int", "ui": "uint", "c": "complex"}.get(kind, kind) + code[len(kind) :]
    open_result = copy.deepcopy(result)
    open_result["TT"]["D"][1] = shape = [-1] * len(dims)
    return altered(data, open_result, name=name, shape=shape, dtype=dtype)


def without_dead(ops: list[Json]) -> list[Json]:
    """Weights stay, since their file has no index, and so does an op that may change a live value in place."""
    live: set[int] = set()
    kept = []
    for op in reversed(ops):
        is_read = any(result["%"] in live for result in results_of(op))
        changes_live = (op["#"].endswith("_") or "regions" in op) and not live.isdisjoint(numbers_read(op))
        if is_read or changes_live or op["#"] == "p" or op["#"].endswith(".fetch"):
            kept.append(op)
            live.update(numbers_read(op))
    return kept[::-1]


def load_pir(paddle: Any, executor: Any, request: Json) -> Any:
    path = Path("model.json")
    saved = path.read_bytes()
    document = json.loads(saved)
    block = document["program"]["regions"][0]["blocks"][0]
    block["ops"] = edit_pir(block["ops"], request)
    try:
        path.write_text(json.dumps(document), encoding="utf-8")
        return paddle.static.load_inference_model(str(Path("model").absolute()), executor)
    finally:
        path.write_bytes(saved)


def load_legacy(paddle: Any, executor: Any, request: Json) -> tuple[Any, list[str], list[Any]]:
    program, feed_names, fetches = paddle.static.load_inference_model(str(Path("model").absolute()), executor)
    wanted = [fetches[column].name for column in request["columns"]] + request["inner"]
    block = program.global_block()
    # The program holds its feed and fetch ops, and Paddle insists on exactly those unless they are taken out.
    for index in reversed(range(len(block.ops))):
        if block.ops[index].type in ("feed", "fetch"):
            block._remove_op(index)
    if request["starts"]:
        start_legacy(block, set(request["starts"]), set(wanted))
    read = {name for op in block.ops for name in op.input_arg_names}.union(wanted)
    feed_names = [name for name in [*feed_names, *request["starts"]] if name in read]
    for name in feed_names:
        block.var(name).desc.set_need_check_feed(False)
    return program, feed_names, wanted


def start_legacy(block: Any, starts: set[str], live: set[str]) -> None:
    """Remove the ops that only lead to the starts. One that is still needed writes them under another name."""
    earlier: set[str] = set()
    for index in reversed(range(len(block.ops))):
        op = block.ops[index]
        earlier |= starts.intersection(op.output_arg_names)
        for name in earlier.intersection([*op.input_arg_names, *op.output_arg_names]):
            block.create_var(name=f"{name}.earlier", dtype=block.var(name).dtype)
            op.desc._rename_input(name, f"{name}.earlier")
            op.desc._rename_output(name, f"{name}.earlier")
        if live.isdisjoint(op.output_arg_names):
            block._remove_op(index)
        else:
            live.update(op.input_arg_names)


def serve(request: Json, reply: dict[str, str]) -> None:
    is_pir = Path("model.json").exists()
    reply["stage"] = "import Paddle"
    os.environ.update(FLAGS_enable_pir_api=str(int(is_pir)))
    paddle: Any = importlib.import_module("paddle")
    import numpy as np

    reply.update(version=paddle.__version__, stage="load the model")
    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    load = load_pir if is_pir else load_legacy
    program, feed_names, fetches = load(paddle, executor, request)

    reply["stage"] = "run"
    with np.load("inputs.npz") as arrays:
        feeds = {name: arrays[f"arr_{i}"] for i, name in enumerate(request["inputs"]) if name in feed_names}
    results = executor.run(program, feed=feeds, fetch_list=fetches, return_numpy=False)
    np.savez("outputs.npz", *map(np.array, results))
    reply["stage"] = "done"


if __name__ == "__main__":
    # This is the other end of `canon.runtimes.worker.Worker`. What Paddle prints goes to the standard error.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    outcome: dict[str, str] = {"stage": "start"}
    try:
        serve(pickle.load(sys.stdin.buffer), outcome)
    except Exception as error:  # Paddle raises every kind.
        outcome["error"] = " ".join(f"{type(error).__name__}: {error}".split())[-400:]
    replies.write(b"canon's reply\n" + pickle.dumps(outcome, 4))
    replies.flush()
