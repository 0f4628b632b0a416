"""Activations that are faster where all channels share one scale, and so are not equalized if they can do without.

The gate of an equalized swish, hard-swish or GELU needs a layer that gives the factors back, and a shift after it
needs another. Without factors, a runtime has a table or a clip for the gate, and the shift only moves the zero point.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from canon.ir.graph import Graph, Node, Value
from canon.passes.int8.calibration import Observed
from canon.passes.int8.layers import as_layer
from canon.passes.int8.ranges import ChannelRange, Grid
from canon.passes.int8.regions import is_on_images, swish_operand
from canon.passes.int8.scheme import Scheme
from canon.patterns.matching import affine
from canon.primitives.activation import Gelu, HardSwish
from canon.primitives.conv import Convolution
from canon.primitives.elementwise import Mul

# The channels' deviation must be this many steps of the shared grid. Rounding then adds 2% to their variance.
_FEWEST_STEPS = 2
# A shift of more steps than this is made exact, which leaves them little coarser.
_FAR = 5
# A hard-swish's gate is shut below this.
_SHUT = -3.0


class _Activation(NamedTuple):
    """result = node(x) * scale + shift, with one number for all channels in each."""

    node: Node
    x: Value
    result: Value
    scale: float = 1.0
    shift: float = 0.0

    @property
    def ops(self) -> set[Node]:
        return {self.node, self.result.producer}

    def grids(self, ranges: Mapping[Value, ChannelRange], scheme: Scheme) -> dict[Value, Grid]:
        """A hard-swish's gate must have a code for its zero, and so must the result."""
        before = Grid.over(*ranges[self.x].ends, scheme)
        if isinstance(self.node.op, HardSwish):
            before = Grid.over(*ranges[self.x].holding(_SHUT).ends, scheme).with_code_at(_SHUT)
        zero = -self.shift / self.scale
        after = Grid.over(*ranges[self.node.output].holding(zero).ends, scheme)
        after = after.with_code_at(zero) if abs(zero) > _FAR * after.scale else after
        return {self.x: before, self.node.output: after, self.result: after.after(self.scale, self.shift)}

    def can_bear(self, grids: Mapping[Value, Grid], observed: Mapping[Value, Observed]) -> bool:
        """A channel counts for as much as its weights in the next layer, since a quiet one may have large ones."""
        readers = filter(None, map(as_layer, self.result.users))
        gains = [np.square(layer.read_weight(), dtype=np.float64).sum((1, 3)).ravel() for layer in readers]
        return all(
            gain @ observed[value].variance >= gain.sum() * (_FEWEST_STEPS * grids[value].scale) ** 2
            for value in (self.x, self.result)
            for gain in gains
        )


def has_gated_activations(graph: Graph) -> bool:
    return any(map(_activation, graph.nodes_of(Gelu, HardSwish, Mul)))


def share_scales(
    ops: set[Node], ranges: Mapping[Value, ChannelRange], observed: Mapping[Value, Observed], scheme: Scheme
) -> tuple[set[Node], dict[Value, Grid]]:
    """Give those of the ops on integers that do without factors, and the grids of their values."""
    chosen: set[Node] = set()
    grids: dict[Value, Grid] = {}
    for activation in filter(None, map(_activation, ops if scheme.shares_scales else ())):
        if activation.ops <= ops and _is_between_layers(activation):
            own = activation.grids(ranges, scheme)
            if activation.can_bear(own, observed):
                chosen |= activation.ops
                grids |= own
    return chosen, grids


def _activation(node: Node) -> _Activation | None:
    x = node.inputs[0] if isinstance(node.op, Gelu | HardSwish) else swish_operand(node)
    if x is None or not is_on_images(node):
        return None
    user, *others = node.output.users
    if not others and (step := affine(user)) and (numbers := step.as_numbers()) and numbers[0] > 0:
        return _Activation(node, x, user.output, *numbers)
    return _Activation(node, x, node.output)


def _is_between_layers(activation: _Activation) -> bool:
    """Then no other op has a say in its grids."""
    own = {activation.node, *(value.producer for value in activation.node.inputs)}
    layers = activation.x.producer, *activation.result.users
    return own.issuperset(activation.x.users) and all(isinstance(n.op, Convolution) and as_layer(n) for n in layers)
