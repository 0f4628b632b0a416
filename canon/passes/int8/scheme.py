"""How a target wants a model quantized."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

from canon.passes.int8.layers import FloatLayer

# Primitives, by name.
LAYERS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
HOLDERS = LAYERS | {"Gather", "Recurrent"}
BETWEEN_LAYERS = frozenset({
    "Add", "AveragePool", "Clip", "Concat", "GlobalAveragePool", "HardSwish", "MaxPool", "Mul", "Relu", "Reshape",
    "Resize", "Sigmoid", "Transpose",
})  # fmt: skip


class Scheme(NamedTuple):
    """Activations have one scale a tensor. Weights are symmetric int8, with a scale for each output channel."""

    activations: Literal["uint8", "int8"] = "int8"
    # Whether layers compute in float, on weights that are only stored as int8.
    weights_only: bool = False
    # Whether the zero point of an activation must be 0.
    symmetric: bool = False
    # The largest code of a weight, but for a depthwise convolution's, which is always 127.
    largest_weight: int = 127
    # The layers that have an integer kernel, and those of them whose kernel can give floats.
    layers: frozenset[str] = LAYERS
    float_results: frozenset[str] = frozenset()
    # The ops that otherwise compute in float, on weights that are stored as int8: in loops and branches too.
    stores: frozenset[str] = frozenset()
    # Whether the kernel of a matrix product takes in the bias that follows it, before it rounds.
    products_take_bias: bool = True
    # The other ops that are to stay on integers. A runtime that fuses them into its layers wants none.
    between_layers: frozenset[str] = BETWEEN_LAYERS
    # Whether the device has no floats, so that every op's operands and result need a scale.
    everywhere: bool = False
    # Convolutions at the start of a model that have fewer channels than this are faster in float.
    fewest_channels: int = 0
    # Tells, from its shape alone, whether any other layer gains by integers. One that does not stays in float.
    gains: Callable[[FloatLayer], bool] = lambda layer: True
    # The only scale and zero point that the result of a sigmoid may have.
    sigmoid_result: tuple[float, int] | None = None
    # Whether the inputs and outputs of the model are quantized even where their layer is left in float.
    quantized_io: bool = False
