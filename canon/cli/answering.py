"""How `canon run` shows and saves what a model gave."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from canon.analysis.class_lists import require_lists_for
from canon.answers import AnyReader, Result, Runnable
from canon.answers.boxes import Boxes, LineBoxes
from canon.answers.keypoints import Keypoints
from canon.answers.page import Page
from canon.answers.scores import ManyLabels, Mask, Picture, Tensors
from canon.answers.tables import Table
from canon.errors import OptionError
from canon.files.atomic_write import drafting
from canon.ir.dtypes import Array
from canon.ir.types import TensorType
from canon.pictures.decoding import decode
from canon.support.text import printable


def array_lines(result: Result) -> Iterator[str]:
    for name, array in zip(result.output_names, result.outputs, strict=True):
        yield f"{printable(name)}: {array.dtype.name}{list(array.shape)}"
        yield np.array2string(array, precision=4, suppress_small=True, threshold=32, edgeitems=2)


def reader_for(runnable: Runnable, result: Result) -> AnyReader:
    """No answer is read with a list that is another model's."""
    reader = runnable.reader(result)
    if not isinstance(reader, Tensors):
        require_lists_for(runnable.metadata, list(map(TensorType.of, result.outputs)))
    return reader


def draw_answer(reader: AnyReader, answer: Any, picture: Path, output: Path, inputs: Iterable[Path]) -> None:
    from canon.pictures.drawing import Drawing

    drawing = Drawing(answer[0] if isinstance(reader, Picture) else decode(picture))
    match reader:
        case Page():
            drawing.add_outlines(line.corners for line in answer)
        case LineBoxes():
            drawing.add_outlines(answer[0].rows[:, 2:])
        case Table():
            drawing.add_outlines(answer[0].cells)
        case Boxes():
            drawing.add_boxes(reader.shown(answer[0].rows), reader.label)
        case Mask():
            drawing.add_mask(answer[0])
        case Keypoints():
            drawing.add_points(answer[0, :, :2], answer[0, :, 2] >= reader.shown_from)
        case ManyLabels():
            is_chosen = answer.classes[0] >= 0
            drawing.add_labels(answer.classes[0, is_chosen], answer.scores[0, is_chosen], reader.label)
        case Picture():
            pass
        case _:
            raise OptionError(
                "this model outputs no boxes, keypoints or mask, so there is nothing to draw", "leave out --draw"
            )
    drawing.save(output, inputs)


def write_arrays(path: Path, arrays: Iterable[tuple[str, Array]], inputs: Iterable[Path]) -> None:
    """Write an .npz file. `numpy.savez` would take an output named `file` for its own argument."""
    with drafting(path, inputs) as draft, zipfile.ZipFile(draft.file, "w") as archive:
        for name, array in dict(arrays).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
