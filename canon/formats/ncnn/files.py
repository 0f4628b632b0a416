"""Writes a net: the .param text, the .bin of weights, and the metadata beside them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from canon.errors import ModelError
from canon.files.atomic_write import drafting
from canon.formats.base import Progress
from canon.formats.ncnn import companions
from canon.formats.ncnn.net import Blob, Layer, Parameter
from canon.formats.ncnn.reading import ARRAY_KEYS, MAGIC, read_companions
from canon.ir import weights
from canon.ir.dtypes import Array
from canon.ir.weights import Weight
from canon.passes.float16 import Half
from canon.passes.int8.tables import ENTRIES, TOO_FEW_FOR_A_TABLE

_TAGS = {"<f4": 0, "<f2": 0x01306B47, "i1": 0x000D4B38, "u1": 1}
_LONGEST_LABEL = 200


class Net(NamedTuple):
    layers: list[Layer]
    metadata: Mapping[str, str]
    half_weights: bool


def save(net: Net, output: Path, inputs: Iterable[Path], progress: Progress | None) -> list[Path]:
    checksums, (first, *others) = {}, net.layers
    with drafting(output, inputs) as draft:
        with draft.beside(companions.path_for(output, "weights").name) as binary:
            _write_weights(binary.file, net, progress)
            checksums["weights"] = companions.checksum_of(binary.file)
        for role, text in companions.texts(net.metadata).items():
            with draft.beside(companions.path_for(output, role).name) as side:
                side.file.write(text.encode())
                checksums[role] = companions.checksum_of(side.file)
        first = replace(first, params=first.params | {companions.PARAMETER: companions.encode(checksums)})
        draft.file.writelines(f"{line}\n".encode() for line in _lines([first, *others]))
        draft.supersede(_older_files(output, draft.paths))
    return draft.paths


def _older_files(param: Path, new_files: Sequence[Path]) -> list[Path]:
    """Give the own files of the model that lies there now. One without a checksum may be replaced, but not removed."""
    try:
        older = [companion for companion in read_companions(param).values() if companion.path.is_file()]
    except ModelError:  # There is none, or canon did not write it.
        return []
    own = [companion for companion in older if not companion.is_foreign()]
    return [path for path, checksum in own if checksum is not None or path in new_files]


def _lines(layers: Sequence[Layer]) -> Iterator[str]:
    names = _name_blobs([blob for layer in layers for blob in layer.outputs])
    yield MAGIC
    yield f"{len(layers)} {len(names)}"
    for number, layer in enumerate(layers):
        label = re.sub(r"[^\w./]", "_", layer.label or layer.kind, flags=re.ASCII)[-_LONGEST_LABEL:]
        words = [
            f"{layer.kind:24} {f'{label}_{number}':32} {len(layer.inputs)} {len(layer.outputs)}",
            *(names[blob] for blob in (*layer.inputs, *layer.outputs)),
            *(_parameter(key, layer.params[key]) for key in sorted(layer.params)),
        ]
        yield " ".join(words)


def _name_blobs(blobs: Sequence[Blob]) -> dict[Blob, str]:
    taken = {blob.name for blob in blobs}
    numbers = (name for name in map(str, range(2 * len(blobs))) if name not in taken)
    return {blob: blob.name or next(numbers) for blob in blobs}


def _parameter(key: int, parameter: Parameter) -> str:
    if isinstance(parameter, str):
        return f'{key}="{parameter}"'
    if isinstance(parameter, int | float):
        return f"{key}={_number(parameter)}"
    return f"{ARRAY_KEYS - key}={','.join(map(_number, [len(parameter), *parameter]))}"


def _number(number: float) -> str:
    """ncnn reads 15 characters, and tells a float by its point."""
    return str(int(number)) if isinstance(number, int) else f"{number:.8e}"


def _write_weights(file: IO[bytes], net: Net, progress: Progress | None) -> None:
    arrays = [(layer, stored) for layer in net.layers for stored in layer.weights]
    done, total = 0, sum(stored.weight.size for _, stored in arrays)
    for layer, (weight, tagged, as_int8) in arrays:
        may_shrink = net.half_weights and tagged and not as_int8
        table = _table_of(weight) if may_shrink else None
        if table is None:
            dtype = "i1" if as_int8 else "<f2" if may_shrink and _bears_halving(layer, weight) else "<f4"
        else:
            dtype = "u1"
        if tagged:
            file.write(_TAGS[dtype].to_bytes(4, "little"))
        if table is not None:
            file.write(np.resize(table, ENTRIES).astype("<f4").data)
        for block in weights.blocks(weight):
            file.write(np.ascontiguousarray(block if table is None else np.searchsorted(table, block), dtype).data)
            done += block.size
            if progress is not None:
                progress(done, total)
        file.write(bytes(-file.tell() % 4))


def _table_of(weight: Weight) -> Array | None:
    """Give the numbers in a weight, if a byte can pick among them, and that is smaller than float16."""
    if weight.size <= TOO_FEW_FOR_A_TABLE:
        return None
    table = np.unique(weights.first_elements(weight, 4 * ENTRIES))
    for block in weights.blocks(weight):
        if len(table) > ENTRIES:
            break
        table = np.union1d(table, block)
    return table if len(table) <= ENTRIES else None


def _bears_halving(layer: Layer, weight: Weight) -> bool:
    """A layer's weights only have to fit. Any other constant may be a table of coordinates."""
    half = Half(weight)
    return half.keeps_meaning if layer.kind == "MemoryData" else half.weight is not None
