"""Tells which kind of answer a model gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from canon.answers.boxes import Boxes, LineBoxes, LineMap
from canon.answers.decoding import Decoding
from canon.answers.keypoints import Keypoints
from canon.answers.page import Page
from canon.answers.reader import Outputs, Reader
from canon.answers.scores import Labels, ManyLabels, Mask, Picture, Tensors, are_independent
from canon.answers.sentences import SentenceVectors
from canon.answers.tables import Table
from canon.answers.text import Text
from canon.ir.types import TensorType
from canon.metadata import ANSWER_KEY, DECODED_KEY
from canon.pictures.frame import Framing
from canon.pictures.preprocessing import Preprocessing
from canon.postprocessing.boxes import Detections
from canon.postprocessing.labels import SeveralLabels, TopLabels
from canon.postprocessing.pixels import PixelClasses
from canon.postprocessing.stored import AnyDecoder, Decoded, told_decoder
from canon.postprocessing.text import Ctc

AnyReader: TypeAlias = Reader[Any]
_READERS: dict[str, type[Decoding[Any]]] = {
    "text": Text,
    "text_boxes": LineBoxes,
    "labels": Labels,
    "several_labels": ManyLabels,
    "boxes": Boxes,
    "picodet": Boxes,
    "detr": Boxes,
    "mask": Mask,
    "keypoints": Keypoints,
    "table": Table,
    "picture": Picture,
}


def choose_reader(metadata: Mapping[str, str], outputs: Outputs, frame: Framing | None = None) -> AnyReader:
    """Tell the kind of answer from the side file or preset in the metadata, or else from one run's outputs."""
    reader = next(reader for reader in _candidates(metadata, outputs, frame) if reader.can_read(outputs))
    is_open = DECODED_KEY not in metadata and not metadata.get(ANSWER_KEY)
    if type(reader) is Labels and is_open and are_independent(outputs[0]):
        return ManyLabels(metadata, SeveralLabels(), frame)
    return reader


def _candidates(metadata: Mapping[str, str], outputs: Outputs, frame: Framing | None) -> Iterator[AnyReader]:
    if inside := Decoded.stored_in(metadata):
        yield _reader(metadata, inside.decoder, frame)
    elif told := told_decoder(metadata, list(map(TensorType.of, outputs))):
        yield LineMap(metadata, told, frame) if told.decoder == "text_boxes" else _reader(metadata, told, frame)
    elif (Preprocessing.stored_in(metadata) or Preprocessing()).answer != "tensors":
        yield Page(metadata)
        readers = (_reader(metadata, kind(), frame) for kind in (Detections, Ctc, TopLabels, PixelClasses))
        yield from (reader for reader in readers if reader.can_read(outputs) and reader.is_evident(outputs))
    if (vectors := SentenceVectors(metadata)).can_read(outputs) and vectors.is_evident(outputs):
        yield vectors
    yield Tensors(metadata)


def _reader(metadata: Mapping[str, str], decoder: AnyDecoder, frame: Framing | None) -> Decoding[Any]:
    return _READERS[decoder.decoder](metadata, decoder, frame)


def reader_against(reader: AnyReader, got_metadata: Mapping[str, str]) -> AnyReader:
    """A file that holds its decoder gives nothing but that answer, so the model's outputs are decoded alike."""
    lists = {key: text for key, text in got_metadata.items() if key == "character"}
    inside = None if DECODED_KEY in reader.metadata else Decoded.stored_in(got_metadata)
    return reader if inside is None else _reader({**lists, **reader.metadata}, inside.decoder, None)
