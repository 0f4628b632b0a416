"""Recurrent layers. The usual cells are one primitive, and any other is spelt out in a loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from canon.builder import Builder
from canon.errors import InvalidOp
from canon.handlers.shared.recurrent import is_zero
from canon.ir.dtypes import INT32, INT64
from canon.ir.graph import Value
from canon.primitives.activation import Elu, HardSigmoid, LeakyRelu, Softplus
from canon.primitives.base import as_tuple
from canon.primitives.norm import working_dtype
from canon.primitives.recurrent import Cell, Recurrent, scan, within_lengths
from canon.registry import fixed, handler, onnx

Kind: TypeAlias = Literal["lstm", "gru", "rnn"]
Function: TypeAlias = Callable[[Value], Value]

_USUAL_ACTIVATIONS = {"lstm": ["sigmoid", "tanh", "tanh"], "gru": ["sigmoid", "tanh"], "rnn": ["tanh"]}
# Each activation's formula, and the defaults of its alpha and its beta, if it has them.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (Builder.relu, ()),
    "tanh": (Builder.tanh, ()),
    "sigmoid": (Builder.sigmoid, ()),
    "affine": (lambda b, x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (lambda b, x, alpha: b.create_base_op(LeakyRelu, [x], alpha=alpha), (0.01,)),
    "thresholdedrelu": (lambda b, x, alpha: b.where(x > alpha, x, 0), (1.0,)),
    "scaledtanh": (lambda b, x, alpha, beta: alpha * b.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda b, x, alpha, beta: b.create_base_op(HardSigmoid, [x], alpha=alpha, beta=beta), (0.2, 0.5)),
    "elu": (lambda b, x, alpha: b.create_base_op(Elu, [x], alpha=alpha), (1.0,)),
    "softsign": (lambda b, x: x / (1 + b.abs(x)), ()),
    "softplus": (lambda b, x: b.create_base_op(Softplus, [x]), ()),
}


class Rule(NamedTuple):
    """How one direction goes from step to step. The gates lie in the order that `Recurrent` gives."""

    kind: Kind
    # The recurrent weights, as [hidden, gates * hidden], and their bias.
    weight: Value
    bias: Value
    activations: Sequence[Function]
    peepholes: Value | None
    clip: float | None
    input_forget: bool
    linear_before_reset: bool

    def advance(self, b: Builder, fed: Value, *states: Value) -> list[Value]:
        """Give the next states, from the input's term of each gate."""
        if self.kind == "rnn":
            return [self._gate(b, 0, fed + states[0] @ self.weight + self.bias)]
        return self._lstm(b, fed, *states) if self.kind == "lstm" else self._gru(b, fed, *states)

    def _gate(self, b: Builder, activation: int, x: Value) -> Value:
        return self.activations[activation](x if self.clip is None else b.clip(x, -self.clip, self.clip))

    def _lstm(self, b: Builder, fed: Value, output: Value, memory: Value) -> list[Value]:
        hidden = self.weight.shape[0]
        admit, emit, forget, candidate = b.split(fed + output @ self.weight + self.bias, [hidden] * 4, 1)
        peepholes = [] if self.peepholes is None else b.split(self.peepholes, [hidden] * 3, 0)
        if peepholes:
            admit, forget = admit + peepholes[0] * memory, forget + peepholes[2] * memory
        admit = self._gate(b, 0, admit)
        forget = 1 - admit if self.input_forget else self._gate(b, 0, forget)
        memory = forget * memory + admit * self._gate(b, 1, candidate)
        if peepholes:
            emit = emit + peepholes[1] * memory
        return [self._gate(b, 0, emit) * self.activations[2](memory), memory]

    def _gru(self, b: Builder, fed: Value, output: Value) -> list[Value]:
        hidden = self.weight.shape[0]
        own, weights, biases = (b.split(x, [2 * hidden, hidden], -1) for x in (fed, self.weight, self.bias))
        update, reset = b.split(self._gate(b, 0, own[0] + output @ weights[0] + biases[0]), [hidden] * 2, 1)
        if self.linear_before_reset:
            past = reset * (output @ weights[1] + biases[1])
        else:
            past = (reset * output) @ weights[1] + biases[1]
        return [update * output + (1 - update) * self._gate(b, 1, own[1] + past)]


@handler(*(onnx(kind.upper(), kind=fixed(kind)) for kind in _USUAL_ACTIVATIONS))
def recurrent(
    b: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    kind: Kind,
    hidden_size: int | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    layout: bool = False,
    activations: list[str] | None = None,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    clip: float | None = None,
    input_forget: bool = False,
    linear_before_reset: bool = False,
) -> tuple[Value, ...]:
    """With `layout`, the batch comes first in x, in the states and in the results."""
    if not x.rank == w.rank == r.rank == 3:
        raise InvalidOp(f"the input {x.type} and the weights {w.type} and {r.type} must have three axes")
    directions, usual = 2 if direction == "bidirectional" else 1, _USUAL_ACTIVATIONS[kind]
    r = b.reshape(r, (directions, r.shape[1], hidden_size or r.shape[2]))
    bias = b.full((directions, 2 * r.shape[1]), 0, x.dtype) if bias is None else bias
    lengths = None if lengths is None else b.create_cast(lengths, INT32)
    peepholes = None if peepholes is None or is_zero(peepholes) else peepholes
    x = b.swap_axes(x, 0, 1) if layout else x
    given = [None if s is None or is_zero(s) else s for s in (initial_h, initial_c)[: 2 if kind == "lstm" else 1]]
    zeros = b.full((directions, x.shape[1], r.shape[2]), 0, x.dtype)
    states = [zeros if state is None else b.swap_axes(state, 0, 1) if layout else state for state in given]

    names = [name.lower() for name in activations or usual * directions][: len(usual) * directions]
    if len(names) != len(usual) * directions or not _ACTIVATIONS.keys() >= set(names):
        raise InvalidOp(f"{len(usual) * directions} of ONNX's recurrent activations are needed, not {activations}")
    is_plain = clip is None and peepholes is None and not input_forget and (kind != "gru" or linear_before_reset)
    cell = _cell(kind, names, directions) if is_plain else None
    if cell is not None:
        initial = states if any(state is not None for state in given) else []
        y, *finals = _by_primitive(b, cell, x, (w, r, bias), lengths, initial, reverse=direction == "reverse")
    else:
        functions = _functions(b, names, activation_alpha or [], activation_beta or [])
        wide, gates, runs = working_dtype(x.dtype), r.shape[1], []
        for d in range(directions):
            own_w, own_r, own_bias, *own_states = (b.create_cast(value[d], wide) for value in (w, r, bias, *states))
            rule = Rule(
                kind,
                b.swap_axes(own_r, 0, 1),
                own_bias[gates:],
                functions[d * len(usual) :],
                None if peepholes is None else b.create_cast(peepholes[d], wide),
                clip,
                input_forget,
                linear_before_reset,
            )
            fed = b.create_cast(x, wide) @ b.swap_axes(own_w, 0, 1) + own_bias[:gates]
            runs.append(_by_loop(b, rule, fed, lengths, own_states, reverse=d == 1 or direction == "reverse"))
        y, *finals = (b.create_cast(b.stack(parts, -3), x.dtype) for parts in zip(*runs, strict=True))
    return (b.move_axis(y, 2, 0), *(b.swap_axes(state, 0, 1) for state in finals)) if layout else (y, *finals)


def _cell(kind: Kind, names: list[str], directions: int) -> Cell | None:
    if kind != "rnn":
        return kind if names == _USUAL_ACTIVATIONS[kind] * directions else None
    return "tanh" if set(names) == {"tanh"} else "relu" if set(names) == {"relu"} else None


def _functions(b: Builder, names: list[str], alphas: list[float], betas: list[float]) -> list[Function]:
    """Each activation that has an alpha or a beta takes the next one."""
    unused = iter(alphas), iter(betas)

    def function(name: str) -> Function:
        formula, defaults = _ACTIVATIONS[name]
        settings = [next(numbers, default) for numbers, default in zip(unused, defaults, strict=False)]
        return lambda x: formula(b, x, *settings)

    return list(map(function, names))


def _by_primitive(
    b: Builder,
    cell: Cell,
    x: Value,
    weights: Sequence[Value],
    lengths: Value | None,
    states: Sequence[Value],
    *,
    reverse: bool,
) -> list[Value]:
    in_order = functools.partial(_reversed, b, lengths) if reverse else lambda sequences: sequences
    operands = [in_order(x), *weights, *([] if lengths is None else [lengths]), *states]
    y, *finals = as_tuple(b.create_base_op(Recurrent, operands, cell=cell, padded=lengths is not None))
    return [in_order(y), *finals]


def _reversed(b: Builder, lengths: Value | None, x: Value) -> Value:
    """Turn each sequence of [time, ..., batch, width] round, and leave its padding."""
    if lengths is None:
        return b.reshape(x[::-1], x.shape)
    time, ends = b.unsqueeze(b.arange(x.shape[0]), range(1, x.rank)), b.create_cast(lengths, INT64)[:, None]
    sources = b.where(time < ends, ends - 1 - time, time)
    return b.reshape(b.gather_elements(x, b.expand(sources, x.shape), 0), x.shape)


def _by_loop(
    b: Builder, rule: Rule, fed: Value, lengths: Value | None, states: Sequence[Value], *, reverse: bool
) -> Sequence[Value]:
    shape = (*fed.shape[:2], rule.weight.shape[0])
    step = within_lengths(b, lambda t, *old: rule.advance(b, b.gather(fed, t), *old), lengths)
    states = [b.reshape(state, shape[1:]) for state in states]
    return scan(b, step, states, b.full(shape, 0, fed.dtype), (0, shape[0]), reverse=reverse)
