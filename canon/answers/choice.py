"""Tells which kind of answer a model gives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from canon.answers.boxes import Boxes
from canon.answers.page import Page
from canon.answers.reader import Outputs
from canon.answers.scores import Labels, ManyLabels, Mask, Tensors, are_independent
from canon.answers.text import Text
from canon.pictures.preprocessing import Kind, Preprocessing

AnyReader: TypeAlias = Page | Text | Labels | Boxes | Mask | Tensors
_READERS: dict[Kind, type[AnyReader]] = {
    "page": Page,
    "boxes": Boxes,
    "text": Text,
    "labels": Labels,
    "mask": Mask,
    "tensors": Tensors,
}


def choose_reader(metadata: Mapping[str, str], outputs: Outputs) -> AnyReader:
    """Tell the kind of answer from the side file or preset in the metadata, or else from one run's outputs."""
    told = Preprocessing.stored_in(metadata) or Preprocessing()
    reader = _READERS[told.answer](metadata, told.threshold) if told.answer else None
    if reader is None or not reader.can_read(outputs):
        readers = (kind(metadata) for kind in _READERS.values())
        reader = next(reader for reader in readers if reader.can_read(outputs) and reader.is_evident(outputs))
    if isinstance(reader, Labels) and (reader.threshold is not None or are_independent(outputs[0])):
        return ManyLabels(metadata, reader.threshold)
    return reader
