"""How `canon run` shows what a model gave."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from canon.analysis.class_lists import require_lists_for
from canon.answers import Boxes, Mask, Outputs, Reader, Tensors, choose_reader
from canon.cli.terminal import say
from canon.errors import OptionError
from canon.ir.types import TensorType
from canon.pictures.decoding import decode
from canon.pictures.preprocessing import Preprocessing
from canon.support.text import printable

if TYPE_CHECKING:
    from canon.pictures.drawing import Drawing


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


def say_answer(reader: Reader[Any], arrays: Outputs) -> bool:
    """Tell whether there was an answer to print."""
    lines = reader.describe(reader.read(arrays))
    for line in lines:
        say(line)
    return bool(lines)


def draw_answer(reader: Reader[Any], arrays: Outputs, picture: Path, preprocessing: Preprocessing) -> Drawing:
    from canon.pictures.drawing import Drawing

    drawing = Drawing(decode(picture), preprocessing)
    if isinstance(reader, Boxes):
        drawing.add_boxes(reader.shown(reader.read(arrays)[0].rows), reader.label)
    elif isinstance(reader, Mask):
        drawing.add_mask(reader.read(arrays)[0])
    else:
        raise OptionError("this model gives neither boxes nor a mask, so there is nothing to draw", "leave out --draw")
    return drawing
