"""How rows divide into sequences, which Paddle 1.x keeps beside a tensor as its LoD, and the ops that set it.

The importer tells each sequence op what it knows: the `images` that each gave one sequence, the `lod` as a vector of
lengths, or that there is `one_sequence`.
"""

from __future__ import annotations

from dataclasses import dataclass

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.ir import sizes
from canon.ir.dtypes import INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.ragged import places
from canon.registry import handler, legacy


@dataclass(frozen=True)
class Sequences:
    """`count` sequences that all have `longest` steps, in `total` rows."""

    b: Builder
    total: Size
    count: Size
    longest: Size

    def lengths(self) -> Value:
        return self.b.full([self.count], self.longest, INT64)

    def length_like(self, pooled: Value) -> Value:
        """Give the lengths in a form that combines with a tensor of one row for each sequence."""
        return self.b.scalar(self.longest, pooled.dtype)

    def to_batch(self, rows: Value, fill: float = 0) -> Value:
        """Give [count, longest, ...], with `fill` past the end of each sequence."""
        return self.b.reshape(rows, (self.count, self.longest, *rows.shape[1:]))

    def to_rows(self, batch: Value) -> Value:
        return self.b.reshape(batch, (self.total, *batch.shape[2:]))

    def reverse(self, batch: Value) -> Value:
        """Reverse each sequence within its own length."""
        return batch[:, ::-1]


@dataclass(frozen=True)
class _Ragged(Sequences):
    """Sequences of several lengths."""

    lod: Value

    def lengths(self) -> Value:
        return self.lod

    def length_like(self, pooled: Value) -> Value:
        return self.b.unsqueeze(self.b.create_cast(self.lod, pooled.dtype), range(1, pooled.rank))

    def to_batch(self, rows: Value, fill: float = 0) -> Value:
        b = self.b
        index = b.cumsum(self.lod, 0, exclusive=True)[:, None] + b.arange(self.longest)
        return b.gather(b.pad(rows, {0: (0, 1)}, fill), b.where(self._inside(), index, self.total))

    def to_rows(self, batch: Value) -> Value:
        rows = self.b.gather_nd(batch, places(self.b, self._inside()))
        return self.b.reshape(rows, (self.total, *batch.shape[2:]))

    def reverse(self, batch: Value) -> Value:
        b, steps = self.b, self.b.arange(self.longest)
        mirrored = b.where(self._inside(), self.lod[:, None] - 1 - steps, steps)
        index = b.expand(b.unsqueeze(mirrored, range(2, batch.rank)), batch.shape)
        return b.gather_elements(batch, index, 1)

    def _inside(self) -> Value:
        return self.b.arange(self.longest) < self.lod[:, None]


def sequences_of(b: Builder, rows: Value, images: Value | None, lod: Value | None, one_sequence: bool) -> Sequences:
    total = rows.shape[0]
    if one_sequence:
        return Sequences(b, total, 1, total)
    if images is not None:
        return Sequences(b, total, images.shape[0], total // images.shape[0])
    if lod is None:
        raise Unsupported(
            "the lengths of its sequences are in a LoD, which ONNX lacks", "pad the batch, and use the op's padded form"
        )
    lengths = b.create_cast(b.flatten(lod), INT64)
    (longest,) = b.integers(b.reduce("max", lengths))
    return _Ragged(b, total, lengths.shape[0], sizes.maximum(longest, 0), lengths)


@handler("pd_op.lod_reset", legacy("lod_reset", outputs=("Out", "LoD")))
def lod_reset(
    b: Builder, x: Value, y: Value | None, *, target_lod: list[int] | None = None, append: bool = False
) -> tuple[Value, Value]:
    """Give x, and the lengths between the offsets. Sequence ops read the last level, so `append` changes nothing."""
    offsets = b.create_const(target_lod or [0], INT64) if y is None else b.flatten(y)
    return x, offsets[1:] - offsets[:-1]


@handler(legacy("sequence_pad", outputs=("Out", "Length")))
def sequence_pad(
    b: Builder,
    x: Value,
    pad_value: Value,
    images: Value | None,
    lod: Value | None,
    *,
    one_sequence: bool = False,
    padded_length: int = -1,
) -> tuple[Value, Value]:
    """`pad_value` is a number or a whole step."""
    sequences = sequences_of(b, x, images, lod, one_sequence)
    batch, lengths = sequences.to_batch(x), sequences.lengths()
    if padded_length != -1:
        padded = b.pad(batch, {1: (0, padded_length - sequences.longest)})
        batch = b.reshape(padded, (sequences.count, padded_length, *x.shape[1:]))
    elif lod is None:
        return batch, lengths
    inside = b.unsqueeze(b.arange(batch.shape[1]) < lengths[:, None], range(2, batch.rank))
    fill = b.scalar(pad_value, x.dtype) if pad_value.type.numel == 1 else pad_value
    return b.where(inside, batch, fill), lengths


@handler(legacy("sequence_unpad"))
def sequence_unpad(b: Builder, x: Value, length: Value) -> Value:
    """Steps that are single numbers become a column."""
    if x.rank < 2:
        raise InvalidOp(f"[batch, steps, ...] is needed, not {x.type}")
    inside = b.arange(x.shape[1]) < b.create_cast(b.flatten(length), INT64)[:, None]
    return b.gather_nd(x[..., None] if x.rank == 2 else x, places(b, inside))
