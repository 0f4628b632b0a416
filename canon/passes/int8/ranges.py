"""From what was observed to the scale and the zero point of each value."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import networkx as nx
import numpy as np

from canon.ir.dtypes import Array
from canon.ir.graph import Node, Value
from canon.passes.int8.calibration import Observed
from canon.passes.int8.regions import data, is_gate, swish_operand
from canon.passes.int8.scheme import Scheme
from canon.patterns.matching import clamp_of
from canon.primitives.activation import Gelu, HardSwish
from canon.primitives.base import Primitive
from canon.primitives.elementwise import Sigmoid
from canon.primitives.pool import MaxPool
from canon.primitives.reduce import Softmax
from canon.primitives.resize import Resize

# Beyond this, a sigmoid is within 0.00005 of its limit.
_SIGMOID_ENDS = 10.0
# Below this, so is a GELU.
_GELU_START = -4.3
# A channel of which few numbers were seen, as after a global pool, will often go further on other samples.
_FEW_NUMBERS, _HEADROOM = 500, 1.5
_ANYTHING = (-np.inf, np.inf)


class ChannelRange(NamedTuple):
    """By channel. It holds 0."""

    low: Array
    high: Array

    @property
    def ends(self) -> tuple[float, float]:
        """Over all channels."""
        return float(self.low.min()), float(self.high.max())

    def holding(self, number: float) -> ChannelRange:
        return ChannelRange(np.minimum(self.low, number), np.maximum(self.high, number))


class Grid(NamedTuple):
    """The numbers that the codes of a value stand for: (code - zero_point) * scale."""

    scale: float
    zero_point: int

    @classmethod
    def over(cls, low: float, high: float, scheme: Scheme) -> Grid:
        codes = np.iinfo(scheme.activations)
        if high - low < 1e-20:  # Nothing but zeros was seen.
            high = 1.0
        if scheme.symmetric:
            return cls(max(-low, high) / codes.max, 0)
        steps = codes.max - codes.min
        below = int(np.clip(round(steps * -low / (high - low)), low < 0, steps - (high > 0)))
        return cls(max(-low / max(below, 1), high / max(steps - below, 1)), codes.min + below)

    def with_code_at(self, number: float) -> Grid:
        """Give a grid that reaches no less far, and has a code for this number, which this one must reach."""
        return Grid(abs(number) / max(int(abs(number) / self.scale + 1e-6), 1), self.zero_point)

    def after(self, scale: float, shift: float) -> Grid:
        """Give the grid on which the same codes stand for x * scale + shift, to within half a step."""
        return Grid(self.scale * scale, self.zero_point - round(shift / scale / self.scale))

    def lies_within(self, low: float, high: float, scheme: Scheme) -> bool:
        codes = np.iinfo(scheme.activations)
        first, last = ((code - self.zero_point) * self.scale for code in (codes.min, codes.max))
        slack = self.scale / 100
        return low - slack <= first and last <= high + slack


def useful_range(value: Value, observed: Observed) -> ChannelRange:
    """No code is spent on numbers that every reader treats alike, such as those below -3 ahead of a hard-swish."""
    bounds = [_told_apart(user, value) for user in value.users] or [_ANYTHING]
    low, high = min(0, *(low for low, _ in bounds)), max(0, *(high for _, high in bounds))
    headroom = _HEADROOM if observed.count < _FEW_NUMBERS and not is_gate(value) else 1
    return ChannelRange((observed.low * headroom).clip(low, 0), (observed.high * headroom).clip(0, high))


def _told_apart(reader: Node, value: Value) -> tuple[float, float]:
    if isinstance(reader.op, HardSwish):
        return -3, np.inf
    if isinstance(reader.op, Gelu):
        return _GELU_START, np.inf
    if isinstance(reader.op, Sigmoid):
        return -_SIGMOID_ENDS, _SIGMOID_ENDS
    if swish_operand(reader) is value:
        return -_SIGMOID_ENDS, np.inf
    return clamp_of(reader) or _ANYTHING


def choose_grids(ranges: Mapping[Value, ChannelRange], ops: Iterable[Node], scheme: Scheme) -> dict[Value, Grid]:
    """An op that only picks elements has one grid for its operands and its result, and so copies codes."""
    alike: nx.Graph[Value] = nx.Graph()
    alike.add_nodes_from(ranges)
    for node in ops:
        if isinstance(node.op, MaxPool | Resize) or (isinstance(node.op, Primitive) and node.op.moves):
            alike.add_edges_from((node.output, value) for value in data(node))
    grids: dict[Value, Grid] = {}
    for group in nx.connected_components(alike):
        lows, highs = zip(*(ranges[value].ends for value in group), strict=True)
        grid = Grid.over(min(lows), max(highs), scheme)
        if all(clamp_of(value.producer) == (0, 1) for value in group):  # Its ends are as far as a gate may go.
            grid = Grid.over(0, 1, scheme)
        if scheme.everywhere and any(_gives_shares(value.producer) for value in group):  # Its kernel has no other.
            grid = Grid.over(0, 1, scheme)
        if scheme.sigmoid_result and all(isinstance(value.producer.op, Sigmoid) for value in group):
            grid = Grid(*scheme.sigmoid_result)
        grids |= dict.fromkeys(group, grid)
    return grids


def _gives_shares(node: Node) -> bool:
    return isinstance(node.op, Softmax) and not node.op.log
