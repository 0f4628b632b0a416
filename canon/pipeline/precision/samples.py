"""Checks the samples of a search, before any long work, and deals them out."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from canon.errors import OptionError
from canon.ir.dtypes import Array, is_float
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph
from canon.options import Samples
from canon.samples import Sample, feeds_of, open_samples
from canon.support.spool import spooled

# More samples than this on either side take longer, and change little.
_MOST_SAMPLES = 250
# So few numbers, such as a picture's size, may well be equal.
_FEW_NUMBERS = 4
_REAL_ONES = "about 100 different samples, like those that the model will see"


class SampleSplit(NamedTuple):
    calibration: Sequence[Sample]
    held_out: Sequence[Sample]
    # How many of those are no copy of another sample.
    unseen: int


def split_samples(source: Samples, graph: Graph) -> SampleSplit:
    """Deal them out at random, but always alike: a folder's order often follows the pictures' kinds."""
    given = open_samples(source)
    if len(given) < 2:
        raise OptionError("one sample is too few, since calibration and validation need different samples", _REAL_ONES)
    order = np.random.default_rng(0).permutation(len(given))[: 2 * _MOST_SAMPLES].tolist()
    # They are kept as they were prepared.
    samples = spooled(_sound(given[index], graph) for index in order)
    digests = [_digest(feeds_of(sample, graph)) for sample in samples]
    if not (unseen := set(digests[1::2]) - set(digests[::2])):
        original = samples[2 * digests[::2].index(digests[1])]
        raise OptionError(f"the samples are all alike: {samples[1].name} is a copy of {original.name}", _REAL_ONES)
    return SampleSplit(samples[::2], samples[1::2], len(unseen))


def _digest(pieces: Iterable[Feeds]) -> bytes:
    return hashlib.sha256(b"".join(array.tobytes() for feeds in pieces for array in feeds.values())).digest()


def _sound(sample: Sample, graph: Graph) -> Sample:
    feeds, hint = feeds_of(sample, graph)[0], "fix it, or take it out of the samples"
    for name, array in feeds.items():
        if is_float(array.dtype) and not np.isfinite(array).all():
            fault = "NaN" if np.isnan(array).any() else "an infinity"
            raise OptionError(f"{sample.name} is not finite: its input {name!r} holds {fault}", hint)
    if sample.picture is None:
        large = [array for array in feeds.values() if array.size > _FEW_NUMBERS]
        if large and all(map(_is_flat, large)):
            raise OptionError(f"{sample.name} is blank: each input holds one value throughout", hint)
    elif _is_flat(np.moveaxis(sample.pixels(), 2, 0)[None]):
        raise OptionError(f"{sample.name} is blank: all its pixels have one colour", hint)
    return sample


def _is_flat(array: Array) -> bool:
    """Each channel of an image may have a value of its own."""
    is_image = array.ndim == 4 and array[0, 0].size > _FEW_NUMBERS
    return bool((array == (array[:1, :, :1, :1] if is_image else array.flat[0])).all())
