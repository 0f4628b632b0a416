"""How `canon run` shows and saves what a model gave."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from canon.analysis.class_lists import require_lists_for
from canon.answers import Boxes, Mask, Outputs, Reader, Tensors, choose_reader
from canon.cli.terminal import say
from canon.errors import OptionError
from canon.files.atomic_write import drafting
from canon.ir.dtypes import Array
from canon.ir.types import TensorType
from canon.pictures.decoding import decode
from canon.pictures.preprocessing import Preprocessing
from canon.support.text import printable


def say_arrays(names: Sequence[str], arrays: Outputs) -> None:
    for name, array in zip(names, arrays, strict=True):
        say(f"{printable(name)}: {array.dtype.name}{list(array.shape)}")
        say(np.array2string(array, precision=4, suppress_small=True, threshold=32, edgeitems=2))


def reader_for(metadata: Mapping[str, str], arrays: Outputs) -> Reader[Any]:
    """No answer is read with a list that is another model's."""
    reader = choose_reader(metadata, arrays)
    if not isinstance(reader, Tensors):
        require_lists_for(metadata, [TensorType(array.dtype, array.shape) for array in arrays])
    return reader


def draw_answer(reader: Reader[Any], arrays: Outputs, picture: Path, output: Path, inputs: Iterable[Path]) -> None:
    from canon.pictures.drawing import Drawing

    drawing = Drawing(decode(picture), Preprocessing.required_in(reader.metadata))
    if isinstance(reader, Boxes):
        drawing.add_boxes(reader.shown(reader.read(arrays)[0].rows), reader.label)
    elif isinstance(reader, Mask):
        drawing.add_mask(reader.read(arrays)[0])
    else:
        raise OptionError("this model gives neither boxes nor a mask, so there is nothing to draw", "leave out --draw")
    drawing.save(output, inputs)


def write_arrays(path: Path, arrays: Iterable[tuple[str, Array]], inputs: Iterable[Path]) -> None:
    """Write an .npz file. `numpy.savez` would take an output named `file` for its own argument."""
    with drafting(path, inputs) as draft, zipfile.ZipFile(draft.file, "w") as archive:
        for name, array in dict(arrays).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
