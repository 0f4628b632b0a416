"""How much arithmetic a model does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from canon.analysis.typical_sizes import Guess, format_shapes, shapes_for, stated_shapes
from canon.ir import sizes
from canon.ir.evaluation import evaluate
from canon.ir.graph import Graph
from canon.primitives.base import Primitive
from canon.support.text import format_scaled

_USUAL_SIZES = Guess(height=224, width=224, length=128)
_LONGEST_FORMULA = 80


@dataclass
class Flops:
    """A multiply-add counts as two, both branches of a condition count, and a loop's body counts once."""

    count: int
    # The sizes at which dynamic inputs were counted.
    at: dict[str, tuple[int, ...]]
    formula: str | None
    # The count leaves out further turns of a loop, or sizes that depend on the data.
    depends_on_data: bool

    def __str__(self) -> str:
        text = format_scaled(self.count, ("", " K", " M", " G", " T"))
        text += f" at {format_shapes(self.at)}" if self.at else ""
        text += f"; in general {self.formula}" if self.formula else ""
        if self.depends_on_data:
            text += "; loops, branches and sizes that depend on the data count once"
        return text


def count_flops(graph: Graph, input_names: Sequence[str]) -> Flops:
    counts = [
        node.op.flops([value.type for value in node.inputs], [value.type for value in node.outputs])
        for node in graph.walk()
        if isinstance(node.op, Primitive)
    ]
    shapes = shapes_for(graph, _USUAL_SIZES, stated_shapes(graph))
    inputs = {name: type_ for name, type_ in graph.input_types.items() if name in input_names}
    known = {str(s): n for name, type_ in inputs.items() for s, n in zip(type_.shape, shapes[name], strict=True)}
    on_data = any(node.op.regions for node in graph.ordered())
    on_data |= any(symbol.name not in known for count in counts for symbol in sizes.symbols(count))
    formula = "" if on_data or all(isinstance(count, int) for count in counts) else str(sum(counts))
    return Flops(
        count=sum(max(0, evaluate(count, lambda symbol: known.get(symbol.name or "", 1))) for count in counts),
        at={name: shapes[name] for name, type_ in inputs.items() if type_.fixed_shape is None},
        formula=formula if 0 < len(formula) <= _LONGEST_FORMULA else None,
        depends_on_data=on_data,
    )
