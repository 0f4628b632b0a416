"""A classifier's labels, from scores [images, classes]. They come best first, as `classes` and `scores`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

from pydantic import FiniteFloat, NonNegativeInt

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT32
from canon.ir.graph import Value
from canon.pictures.preprocessing import Kind
from canon.postprocessing.decoder import Context, Decoder, Parts, Types, are_floats
from canon.primitives.ragged import best

_TOP = 5


class _OfScores(Decoder):
    kind: ClassVar[Kind] = "labels"

    def operands(self, outputs: Types, metadata: Mapping[str, str]) -> Sequence[int]:
        return [0] if are_floats(outputs, 2) and not sizes.at_most(outputs[0].shape[1], 1) else []


class TopLabels(_OfScores):
    decoder: Literal["labels"] = "labels"

    def decode(self, b: Builder, context: Context, *operands: Value) -> Parts:
        scores, classes = best(b, operands[0], _TOP)
        return {"classes": b.create_cast(classes, INT32), "scores": scores}


class SeveralLabels(_OfScores):
    """Each score is a probability of its own. A class that does not reach its threshold becomes -1."""

    decoder: Literal["several_labels"] = "several_labels"
    threshold: FiniteFloat = 0.5
    # Classes that have another threshold, each with its own.
    exceptions: tuple[tuple[NonNegativeInt, FiniteFloat], ...] = ()

    def decode(self, b: Builder, context: Context, *operands: Value) -> Parts:
        scores, order = best(b, operands[0], None)
        classes, thresholds = b.create_cast(order, FLOAT32), b.scalar(self.threshold, FLOAT32)
        for number, threshold in self.exceptions:
            thresholds = b.where(b.equal(classes, number), threshold, thresholds)
        return {"classes": b.create_cast(b.where(scores >= thresholds, classes, -1), INT32), "scores": scores}
