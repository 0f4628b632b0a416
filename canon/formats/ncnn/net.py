"""ncnn's own graph: layers, and the blobs between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from canon.ir.types import Shape
from canon.ir.weights import Weight

MAX_RANK = 4
# The releases that files need. Nothing older is tested.
_OLDEST, _WITH_FORMULAS, _WITH_FLIP = "20241226", "20250428", "20250916"
# A layer's `featmask`, and its bits for what the layer is not to use.
_MASK = 31
FLOAT16, BFLOAT16, GPU, WINOGRAD = 1 | 2, 4, 16, 64

Parameter: TypeAlias = int | float | str | Sequence[int] | Sequence[float]
# By the numbers that ncnn's docs/developer-guide/operators.md gives each layer's parameters.
Params: TypeAlias = dict[int, Parameter]


class Stored(NamedTuple):
    """An array in the weights file. ncnn reads some after a tag for their dtype, and the others as bare float32."""

    weight: Weight
    tagged: bool = False
    as_int8: bool = False


@dataclass(eq=False)
class Blob:
    # Outermost first, as in numpy: (w,), (h, w), (c, h, w) or (c, d, h, w).
    shape: Shape
    layer: Layer = field(repr=False)
    # Only the model's inputs and outputs have one.
    name: str | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def viewed(self) -> Blob:
        """The blob that this one is a reshape of, or else itself."""
        return self.layer.inputs[0] if self.layer.kind == "Reshape" else self


@dataclass(eq=False)
class Layer:
    kind: str
    inputs: list[Blob]
    params: Params = field(default_factory=dict)
    weights: list[Stored] = field(default_factory=list)
    outputs: list[Blob] = field(default_factory=list)
    label: str = ""

    def add_output(self, shape: Shape) -> Blob:
        self.outputs.append(Blob(shape, self))
        return self.outputs[-1]

    def switch_off(self, features: int) -> None:
        mask = self.params.get(_MASK, 0)
        assert isinstance(mask, int)
        self.params[_MASK] = mask | features

    @property
    def may_use_winograd(self) -> bool:
        return self.kind == "Convolution" and [self.params[key] for key in (1, 11, 3, 13)] == [3, 3, 1, 1]

    @property
    def least_release(self) -> str:
        """An older ncnn does not load it."""
        has_formula = any(isinstance(parameter, str) for parameter in self.params.values())
        return _WITH_FLIP if self.kind == "Flip" else _WITH_FORMULAS if has_formula else _OLDEST


def by_axis(shape: Sequence[int]) -> Params:
    """Give a blob's sizes as Input, MemoryData and Reshape take them."""
    keys = (2, 11, 1, 0) if len(shape) == MAX_RANK else (2, 1, 0)[-len(shape) :]
    return dict(zip(keys, shape, strict=True))


def needed(layers: Sequence[Layer], ends: Sequence[Blob]) -> list[Layer]:
    """Leave out the layers on which none of these ends depends."""
    alive = {blob.layer for blob in ends}
    for layer in reversed(layers):
        if layer in alive:
            alive.update(blob.layer for blob in layer.inputs)
    return [layer for layer in layers if layer in alive]


def with_sinks(layers: Sequence[Layer], outputs: Collection[Blob]) -> list[Layer]:
    """ncnn lists every blob that nothing reads among the net's outputs. So a Noop, which never runs, reads the rest."""
    read = {blob for layer in layers for blob in layer.inputs}
    unread = [blob for layer in layers for blob in layer.outputs if blob not in read and blob not in outputs]
    return [*layers, *(Layer("Noop", [blob]) for blob in unread)]


def with_splits(layers: Sequence[Layer]) -> list[Layer]:
    """ncnn frees or overwrites a blob as soon as one layer has read it, so each reader gets a blob of its own."""
    readers: dict[Blob, list[tuple[Layer, int]]] = defaultdict(list)
    for layer in layers:
        for position, blob in enumerate(layer.inputs):
            readers[blob].append((layer, position))
    result = []
    for layer in layers:
        result.append(layer)
        for blob in layer.outputs:
            if len(readers[blob]) > 1:
                split = Layer("Split", [blob])
                for reader, position in readers[blob]:
                    reader.inputs[position] = split.add_output(blob.shape)
                result.append(split)
    return result
