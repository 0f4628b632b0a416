"""Which of the names on the page `--outputs` and `--inputs` take."""

from __future__ import annotations

from collections import Counter

from canon.ir.graph import Graph, Value
from canon.passes.interface import named_tensors


class CutNames:
    def __init__(self, whole: Graph) -> None:
        """The flags are read against the whole Paddle model, whatever part of it is shown."""
        self._known = named_tensors(whole)
        self._writes = Counter(value.name for node in whole.throughout() for value in node.outputs)

    def obstacle(self, value: Value, is_nested: bool) -> str | None:
        """Say why the model cannot be cut at this tensor, or give None if its name does that."""
        node = value.producer
        if is_nested:
            return "inside a loop or a branch"
        if value.name is None:
            return "made by canon: cut at the Paddle op that it came from"
        if node.op.kind == "builtin.combine":
            return "a list of tensors"
        if value.name not in self._known:
            return "not a tensor of the model's main graph"
        last_writer = self._known[value.name].producer.origin
        if self._writes[value.name] > 1 and last_writer not in {node.origin, *node.absorbed}:
            return "a later op writes this name again"
        return None
