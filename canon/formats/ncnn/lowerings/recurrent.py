"""Recurrent layers, over one sequence."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from canon.errors import NoLowering
from canon.formats.ncnn.net import Blob, Stored
from canon.formats.ncnn.writer import NcnnWriter, lowering
from canon.ir import weights
from canon.ir.dtypes import Array
from canon.ir.graph import Value
from canon.ir.weights import Weight
from canon.primitives.recurrent import Recurrent

# For each cell: its layer, and which of the primitive's gates comes at each of its places.
_CELLS = {"lstm": ("LSTM", (0, 2, 1, 3)), "gru": ("GRU", (1, 0, 2)), "tanh": ("RNN", (0,))}


@lowering(Recurrent)
def recurrent(op: Recurrent, out: NcnnWriter, x: Value, *operands: Value) -> list[Blob]:
    time, _, width = x.shape
    if op.padded or op.cell not in _CELLS:
        raise NoLowering("ncnn's LSTM, GRU and RNN support neither sequence lengths nor ReLU")
    w, r, bias = (out.weight(value, "a recurrent layer's weights") for value in operands[:3])
    (kind, gates), (directions, _, hidden) = _CELLS[op.cell], r.shape
    arrays = [_reordered(w, gates), _biases(weights.load(bias), gates, op.cell), _reordered(r, gates)]
    state = (directions, hidden)
    return out.layer_of_many(
        kind,
        [out.blob(x, (time, width)), *(out.blob(initial, state) for initial in operands[3:])],
        [(time, directions * hidden), *[state] * op.state_count],
        {0: hidden, 1: w.size, 2: 2 if directions == 2 else 0},
        [Stored(array, tagged=True) for array in arrays],
    )


def _reordered(weight: Weight, gates: Sequence[int]) -> Weight:
    def reorder(array: Array) -> Array:
        return array.reshape(len(array), len(gates), -1)[:, gates].reshape(array.shape)

    return weights.deferred(reorder, weight, dtype=weight.dtype, shape=weight.shape)


def _biases(bias: Array, gates: Sequence[int], cell: str) -> Array:
    """The input's and the state's biases are added, but for a GRU's candidate, whose reset comes between them."""
    fed, recurred = np.moveaxis(bias.reshape(len(bias), 2, len(gates), -1)[:, :, gates], 1, 0)
    if cell == "gru":
        return np.concatenate([(fed + recurred)[:, :2], fed[:, 2:], recurred[:, 2:]], 1)
    return np.asarray(fed + recurred)
