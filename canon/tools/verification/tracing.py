"""Traces a difference back through the model, to tell a fault from what rounding does."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from canon.ir.dtypes import Array, is_float
from canon.ir.graph import Graph, Node, Value, nodes_behind
from canon.passes.interface import named_tensors
from canon.tools.verification.comparison import Tolerance, compare, distance
from canon.tools.verification.noise import MARGIN, nodes_after

Arrays = Mapping[str, Array]
_MOST_SUSPECTS = 5


class Trace:
    """The doubtful outputs of one run, and the inner tensors that lead to them, from both the file and the model."""

    def __init__(
        self, frontend: Graph, doubtful: Collection[str], got: Arrays, want: Arrays, tolerance: Tolerance
    ) -> None:
        self._frontend, self._values = frontend, named_tensors(frontend)
        self.inner = [name for name in got if name in want and name not in frontend.output_names]
        self.want = {name: want[name] for name in (*self.inner, *doubtful)}
        self.got = {name: _widened(got[name], want[name]) for name in self.inner}
        self.got |= {name: got[name] for name in doubtful}
        self.checks = {name: compare(name, self.got[name], want[name], tolerance) for name in self.want}
        self.differing = [name for name, check in self.checks.items() if check.status == "mismatch"]

    def excused(self, spreads: Mapping[str, float]) -> set[str]:
        """Give the tensors whose difference rounding explains."""
        return {name for name, spread in spreads.items() if self._is_within(name, MARGIN * spread)}

    def faults(self, excused: set[str]) -> list[str]:
        """Give, in the model's order, the tensors that differ by more than rounding explains."""
        # Past a tensor that rounding has changed outright, as by another order in a sort, a difference proves nothing.
        changed = [name for name in excused.intersection(self.inner) if self._has_changed_outright(name)]
        astray = nodes_after(self._frontend, self._producers(changed))
        faults = [name for name in self.differing if name not in excused and self._values[name].producer not in astray]
        place = {node: index for index, node in enumerate(self._frontend.ordered())}
        return sorted(faults, key=lambda name: (place[self._values[name].producer], name))

    def leading_to(self, outputs: Iterable[str], names: Iterable[str]) -> list[str]:
        """Give those of the names that these outputs are, or are computed from."""
        causes = nodes_behind(self._producers(outputs))
        return [name for name in names if self._values[name].producer in causes]

    def blame(self, name: str) -> str:
        """Name the op, and those just before it that the file has merged with it, any of which may be at fault."""
        first, *others = (str(node.origin or node.op.kind) for node in self._suspects(self._values[name]))
        merged = f" (or before it, with no tensor of its own in the file: {'; '.join(others)})"
        return first + merged if others else first

    def summary(self) -> str:
        agreeing = len(set(self.inner).difference(self.differing))
        text = f"{agreeing} of the {len(self.inner)} intermediate tensors that lead there agree"
        return text if agreeing == len(self.inner) else f"{text}, and rounding explains the rest"

    def _suspects(self, value: Value) -> list[Node]:
        compared = {self._values[name] for name in self.checks}
        suspects = [value.producer]
        for node in suspects:
            for operand in node.inputs:
                is_hidden = operand not in compared and bool(operand.producer.inputs)
                if is_hidden and operand.producer not in suspects and len(suspects) < _MOST_SUSPECTS:
                    suspects.append(operand.producer)
        return suspects

    def _producers(self, names: Iterable[str]) -> list[Node]:
        return [self._values[name].producer for name in names]

    def _is_within(self, name: str, limit: float) -> bool:
        got, want = self.got[name], self.want[name]
        return got.dtype == want.dtype and distance(got, want) <= limit

    def _has_changed_outright(self, name: str) -> bool:
        got, want = self.got[name], self.want[name]
        return not is_float(want.dtype) or distance(got, want) > distance(np.zeros_like(want), want) / 4


def _widened(got: Array, want: Array) -> Array:
    """Inside the file, a float tensor may be of a narrower type."""
    return got.astype(want.dtype, copy=False) if is_float(got.dtype) and is_float(want.dtype) else got
