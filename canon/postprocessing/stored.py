"""How a model's outputs are decoded. This travels in the metadata of a graph, and of its file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, TypeAlias, get_args

from pydantic import Field

from canon.errors import OptionError
from canon.ir.dtypes import is_float
from canon.metadata import ANSWER_KEY, DECODED_KEY, POSTPROCESSING_KEY
from canon.pictures.preprocessing import Preprocessing
from canon.pictures.records import Stored
from canon.postprocessing.boxes import Detections
from canon.postprocessing.decoder import Types
from canon.postprocessing.heads import DetrQueries, PicoDetHeads
from canon.postprocessing.keypoints import HeatMaps
from canon.postprocessing.labels import SeveralLabels, TopLabels
from canon.postprocessing.pixels import NewPicture, PixelClasses
from canon.postprocessing.tables import TableTokens
from canon.postprocessing.text import Ctc, TextLines

AnyDecoder: TypeAlias = (
    Ctc
    | TextLines
    | TopLabels
    | SeveralLabels
    | Detections
    | PicoDetHeads
    | DetrQueries
    | PixelClasses
    | HeatMaps
    | TableTokens
    | NewPicture
)
_BY_NAME: dict[str, type[AnyDecoder]] = {kind.model_fields["decoder"].default: kind for kind in get_args(AnyDecoder)}
NAME_THE_ANSWER = f"--metadata {ANSWER_KEY}=NAME, with one of {', '.join(_BY_NAME)}"


class Postprocessing(Stored):
    """What a side file says of the decoding, where `Preprocessing.answer` does not say it all."""

    key: ClassVar[str] = POSTPROCESSING_KEY
    newest: ClassVar = 1

    version: Literal[1] = 1
    decoder: Annotated[AnyDecoder, Field(discriminator="decoder")]


class Decoded(Postprocessing):
    """A graph with this entry holds its decoder, and so gives the answer."""

    key: ClassVar[str] = DECODED_KEY

    # For each output, the part of the answer that it is, with its form.
    parts: dict[str, str]
    # Whether boxes, points and masks are in the picture's own pixels, and not in those of the model's input.
    in_picture: bool
    # Whether the decoder's own NMS gives a fixed number of rows.
    is_fixed: bool = False

    def fits(self, outputs: Types) -> bool:
        """A graph that was cut since then may give something else."""
        return forms_of(outputs) == list(self.parts.values())


def forms_of(outputs: Types) -> list[str]:
    return [f"{'floats' if is_float(type_.dtype) else 'integers'} of rank {type_.rank}" for type_ in outputs]


def told_decoder(metadata: Mapping[str, str], outputs: Types) -> AnyDecoder | None:
    """Give the decoder that the user or a side file names, if it takes these outputs."""
    told = _in_side_file(metadata)
    if not (name := metadata.get(ANSWER_KEY)):
        return next((decoder for decoder in told if decoder.operands(outputs, metadata)), None)
    if name not in _BY_NAME:
        raise OptionError(f"there is no answer named {name!r:.80}", NAME_THE_ANSWER)
    decoder = next((decoder for decoder in told if decoder.decoder == name), None) or _BY_NAME[name]()
    if not decoder.operands(outputs, metadata):
        given = " and ".join(map(str, outputs))
        raise OptionError(f"the answer {name!r} cannot be read from {given}", NAME_THE_ANSWER)
    return decoder


def _in_side_file(metadata: Mapping[str, str]) -> list[AnyDecoder]:
    """One side file may serve a model with its NMS and without. Other steps, or a cut, outdate a stored decoder."""
    steps, stored = Preprocessing.stored_in(metadata) or Preprocessing(), Postprocessing.stored_in(metadata)
    told = [stored.decoder] if stored and stored.decoder.kind == steps.answer else []
    match steps.answer, steps.threshold:
        case "labels", float(threshold):
            told.append(SeveralLabels(threshold=threshold))
        case "mask", float(threshold):
            told.append(PixelClasses(threshold=threshold))
        case str(name), _ if name in _BY_NAME:
            told.append(_BY_NAME[name]())
    return told
