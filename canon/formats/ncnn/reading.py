"""Reads back what a .param file records: the model's inputs and outputs, and the files that belong beside it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from canon.errors import ModelError
from canon.formats.base import reading
from canon.formats.ncnn import companions, ports
from canon.formats.ncnn.companions import Companion
from canon.formats.ncnn.ports import PortRecord

MAGIC = "7767517"
# An array's key is this, less the parameter's number.
ARRAY_KEYS = -23300
_KIND = "a .param file of ncnn"


class Ports(NamedTuple):
    inputs: dict[str, PortRecord]
    outputs: dict[str, PortRecord]


def read_ports(path: Path) -> Ports:
    found = Ports({}, {})
    with reading(path, _KIND):
        for kind, blob, numbers in _records(path, ports.PARAMETER):
            if numbers[0] > ports.VERSION:
                raise ModelError(f"{path} was written by a later canon", "upgrade canon")
            side = found.inputs if kind == "Input" else found.outputs
            side[blob] = PortRecord.decode(numbers)
    if not found.outputs:
        raise ModelError(f"{path} does not record its inputs and outputs", "convert the model with canon")
    return found


def read_companions(path: Path) -> dict[str, Companion]:
    """Give the files that were written with it, by role."""
    with reading(path, _KIND):
        for _, _, checksums in _records(path, companions.PARAMETER):
            return companions.decode(path, checksums)
    # Without checksums, only the traits tell which files there are.
    roles = {"weights", *next(iter(read_ports(path).outputs.values())).traits}
    suffixes = companions.SUFFIXES.items()
    return {role: Companion(path.with_suffix(suffix), None) for role, suffix in suffixes if role in roles}


def read_metadata(path: Path) -> dict[str, str]:
    """A foreign companion is an error. One that was not copied along is none, since the net runs without labels."""
    present = {role: _own(path, each) for role, each in read_companions(path).items() if each.path.exists()}
    parts = (companions.read_text(role, file) for role, file in present.items() if role != "weights")
    return {key: text for part in parts for key, text in part.items()}


def find_weights(path: Path) -> Path:
    weights = read_companions(path)["weights"]
    if not weights.path.is_file():
        raise ModelError(f"its weights, {weights.path.name}, are missing", f"copy them next to {path.name}")
    return _own(path, weights)


def _own(param: Path, companion: Companion) -> Path:
    with reading(companion.path, _KIND):
        if companion.is_foreign():
            raise ModelError(
                f"{companion.path} was not written with {param.name}: it is another model's, changed or damaged",
                "keep the files of one conversion together, or move this one away and convert the model again",
            )
    return companion.path


def _records(path: Path, parameter: int) -> Iterator[tuple[str, str, list[int]]]:
    """Yield the kind, the last blob and the array of each layer that has this parameter."""
    (magic,), (count, _), *layers = (line.split() for line in path.read_bytes().decode().strip().splitlines())
    if magic != MAGIC or int(count) != len(layers):
        raise ValueError
    key = f"{ARRAY_KEYS - parameter}="
    for kind, _, inputs, outputs, *words in layers:
        blobs = int(inputs) + int(outputs)
        for word in words[blobs:]:
            if word.startswith(key):
                _, *numbers = map(int, word.removeprefix(key).split(","))
                yield kind, words[blobs - 1], numbers
