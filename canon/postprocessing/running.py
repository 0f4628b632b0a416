"""Runs a decoder on the interpreter. Judging calls this often, so each graph is built once."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from canon.builder import Builder
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, INT64, Array, DType
from canon.ir.graph import Value
from canon.ir.types import TensorType
from canon.pictures.frame import Frame, Framing
from canon.postprocessing.decoder import Context, Decoder, Nms, Parts
from canon.primitives.interpreter import Schedule

# An operand's dtype and shape, with None for a size that may be any.
_Form = tuple[DType, tuple[int | None, ...]]
_MOST_GRAPHS = 64


class _Program(NamedTuple):
    schedule: Schedule
    names: Sequence[str]

    @classmethod
    def of(cls, b: Builder, parts: Parts) -> _Program:
        for name, value in parts.items():
            b.output(name, value)
        b.graph.remove_dead()
        return cls(Schedule(b.graph), list(parts))

    def run(self, framing: Framing, arrays: Sequence[Array]) -> dict[str, Array]:
        frame = [np.array(framing.picture_size, INT64), *np.array(framing[1:], FLOAT32)]
        return dict(zip(self.names, self.schedule.run([*frame, *arrays]), strict=True))


def decoded(
    decoder: Decoder,
    metadata: Mapping[str, str],
    outputs: Sequence[Array],
    framing: Framing,
    nms: Nms,
    *,
    in_picture: bool,
) -> dict[str, Array]:
    """Give the parts of the answer, from outputs that the decoder takes."""
    operands = [outputs[number] for number in decoder.operands(list(map(TensorType.of, outputs)), metadata)]
    forms = tuple(_form(array, decoder.open_axes.get(array.ndim, ())) for array in operands)
    return _decoding(decoder, tuple(metadata.items()), forms, nms, in_picture).run(framing, operands)


def placed(decoder: Decoder, parts: Mapping[str, Array], framing: Framing) -> dict[str, Array]:
    """Give a decoded answer in the picture's own pixels."""
    forms = tuple((name, _form(array, range(array.ndim))) for name, array in parts.items())
    return {**parts, **_placing(decoder, forms).run(framing, list(parts.values()))}


def _form(array: Array, open_axes: Sequence[int]) -> _Form:
    return array.dtype, tuple(None if axis in open_axes else size for axis, size in enumerate(array.shape))


@functools.lru_cache(_MOST_GRAPHS)
def _decoding(
    decoder: Decoder, entries: tuple[tuple[str, str], ...], forms: Sequence[_Form], nms: Nms, in_picture: bool
) -> _Program:
    with Builder() as b:
        frame = _frame(b)
        operands = [_input(b, form) for form in forms]
        context = Context(dict(entries), lambda: frame.input_size, nms)
        return _Program.of(b, decoder.answer(b, context, frame if in_picture else None, operands))


@functools.lru_cache(_MOST_GRAPHS)
def _placing(decoder: Decoder, forms: Sequence[tuple[str, _Form]]) -> _Program:
    with Builder() as b:
        frame = _frame(b)
        return _Program.of(b, decoder.place(b, frame, {name: _input(b, form) for name, form in forms}))


def _frame(b: Builder) -> Frame:
    picture_size = b.integers(b.input(None, INT64, [2]))
    return Frame(picture_size, *(b.input(None, FLOAT32, [2]) for _ in Frame._fields[1:]))


def _input(b: Builder, form: _Form) -> Value:
    dtype, shape = form
    return b.input(None, dtype, [sizes.unknown() if size is None else size for size in shape])
