"""A text encoder's answer."""

from __future__ import annotations

import numpy as np

from canon.answers.reader import Outputs
from canon.answers.scores import Tensors, have_one_scale
from canon.ir.dtypes import Array, is_float
from canon.metadata import TOKENIZER_KEY

# Fewer numbers for each token are the scores of its labels, and more are those of a vocabulary.
_WIDTHS = range(128, 8193)


class SentenceVectors(Tensors):
    """Vectors in [texts, tokens, width], of which a text's is the mean. Further outputs are [texts, width]."""

    measure = "cosine of sentence vectors"

    def can_read(self, outputs: Outputs) -> bool:
        are_vectors = (
            is_float(array.dtype) and array.ndim in (2, 3) and array.shape[-1] in _WIDTHS for array in outputs
        )
        return bool(outputs) and all(are_vectors)

    def is_evident(self, outputs: Outputs) -> bool:
        return bool(self.metadata.get(TOKENIZER_KEY)) and len(self.names) != outputs[0].shape[-1]

    def are_comparable(self, want: Outputs, got: Outputs) -> bool:
        return len(want) == len(got) and all(map(have_one_scale, want, got))

    def compare(self, want: Outputs, got: Outputs) -> tuple[float, float]:
        return min(map(_least_cosine, want, got)), 1


def _least_cosine(want: Array, got: Array) -> float:
    if want.shape != got.shape or not want.size:
        return float(want.shape == got.shape)
    a, b = (array.reshape(len(array), -1, array.shape[-1]).mean(1, np.float64) for array in (want, got))
    lengths = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    return float(np.nan_to_num((a * b).sum(1) / np.maximum(lengths, 1e-300)).min().clip(0, 1))
