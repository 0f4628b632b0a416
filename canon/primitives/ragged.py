"""The boxes of a batch lie one after another, image by image. A tensor of counts says how many each image has."""

from __future__ import annotations

from typing import TYPE_CHECKING

from canon.ir import sizes
from canon.ir.dtypes import INT32, INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size

if TYPE_CHECKING:
    from canon.builder import Builder


def images_of(b: Builder, counts: Value | None, total: Size) -> Value:
    """Give the image of each of `total` boxes. With no counts there is one image."""
    if counts is None or counts.type.numel == 1:
        return b.full([total], 0, INT64)
    ends = b.cumsum(b.create_cast(b.flatten(counts), INT64), 0)
    return b.reduce("sum", b.create_cast(ends[:, None] <= b.arange(total), INT64), [0])


def membership(b: Builder, images: Value, batch: Size) -> Value:
    """Give bool[batch, boxes]: whether each box belongs to each image."""
    return b.equal(b.arange(batch)[:, None], images)


def count_rows(b: Builder, mask: Value) -> Value:
    return b.reduce("sum", b.create_cast(mask, INT32), [-1])


def places(b: Builder, mask: Value) -> Value:
    """Give the coordinates of what is true, as `gather_nd` takes them."""
    return b.transpose(b.nonzero(mask), [1, 0])


def flagged_or_first(b: Builder, flags: Value) -> Value:
    """Give the places in a vector that are true, and always the first, so that no tensor is empty."""
    return b.nonzero(flags | b.equal(b.arange(flags.shape[0]), 0))[0]


def best(b: Builder, scores: Value, limit: int | None) -> tuple[Value, Value]:
    """Sort along the last axis, best first and stably, and keep at most `limit`."""
    size = scores.shape[-1]
    return b.top_k(scores, size if limit is None else sizes.minimum(size, limit))


def ascending(b: Builder, keys: Value) -> Value:
    """Give the stable order of a vector."""
    return b.top_k(keys, keys.shape[0], largest=False)[1]
