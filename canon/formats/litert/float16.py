"""Stores weights as float16. LiteRT widens them as it loads the file, and computes in float32."""

from __future__ import annotations

from dataclasses import replace

from canon.formats.litert.program import LAYERS, Operator, Subgraph, Tensor
from canon.ir.dtypes import FLOAT16, FLOAT32
from canon.passes.float16 import WEIGHT_ELEMENTS, Half

_LAYERS = {*LAYERS, "CONV_3D"}


def halve_weights(subgraph: Subgraph) -> None:
    widening: list[Operator] = []
    stand_ins: dict[Tensor, Tensor] = {}
    for operator in subgraph.operators:
        for position, tensor in enumerate(operator.inputs):
            if tensor not in stand_ins and (half := _halved(tensor, operator.code in _LAYERS and position == 1)):
                stand_ins[tensor] = Tensor(FLOAT32, tensor.shape, codes=half)
                widening.append(Operator("DEQUANTIZE", [half], [stand_ins[tensor]]))
            operator.inputs[position] = stand_ins.get(tensor, tensor)
    subgraph.operators[:0] = widening


def _halved(tensor: Tensor, is_filter: bool) -> Tensor | None:
    if tensor.weight is None or tensor.dtype != FLOAT32 or (tensor.weight.size < WEIGHT_ELEMENTS and not is_filter):
        return None
    half = Half(tensor.weight)
    if half.weight is None or not (is_filter or half.keeps_meaning):
        return None
    return replace(tensor, dtype=FLOAT16, weight=half.weight)
