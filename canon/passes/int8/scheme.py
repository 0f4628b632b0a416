"""How a target wants a model quantized."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from canon.passes.int8.layers import FloatLayer

# Primitives, by name.
LAYERS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
HOLDERS = LAYERS | {"Gather", "Recurrent"}
BETWEEN_LAYERS = frozenset({
    "Add", "AveragePool", "Clip", "Concat", "GlobalAveragePool", "HardSwish", "MaxPool", "Mul", "Relu", "Reshape",
    "Resize", "Sigmoid", "Transpose",
})  # fmt: skip

# How a file holds the weights of a float layer: with scales along any axes, which the runtime multiplies out as it
# loads them; with a scale for each output, whose largest weight has the code 127; or as places in a table of floats.
Storage: TypeAlias = Literal["any_scales", "scale_by_output", "table"]


class Scheme(NamedTuple):
    """Activations have one scale a tensor. Weights are symmetric int8, with a scale for each output channel."""

    activations: Literal["uint8", "int8"] = "int8"
    # Whether the zero point of an activation must be 0.
    symmetric: bool = False
    # The largest code of a weight, but for a depthwise convolution's, which is always 127.
    largest_weight: int = 127
    # The layers that have an integer kernel, and those of them whose kernel can give floats.
    layers: frozenset[str] = LAYERS
    float_results: frozenset[str] = frozenset()
    # The ops that otherwise compute in float, on weights that are stored as int8: in loops and branches too.
    stores: frozenset[str] = frozenset()
    storage: Storage = "any_scales"
    # Whether the kernel of a matrix product takes in the bias that follows it, before it rounds.
    products_take_bias: bool = True
    # The other ops that are to stay on integers. A runtime that fuses them into its layers wants none.
    between_layers: frozenset[str] = BETWEEN_LAYERS
    # Whether an activation with a gate gains by one scale for all its channels. See `shared_scale`.
    shares_scales: bool = False
    # Patterns that are off by default, and say a float graph in the ops that suit this runtime's integer kernels.
    patterns: tuple[str, ...] = ()
    # Whether the gates of squeeze-excite blocks are worked out in float. They take no time, and their errors are large.
    float_gates: bool = False
    # Whether the device has no floats, so that every op's operands and result need a scale.
    everywhere: bool = False
    # The first convolutions are faster in float while they have at most so many channels, and its square in weights.
    narrow: int = 0
    # Tells, from its shape alone, whether any other layer gains by integers. One that does not stays in float.
    gains: Callable[[FloatLayer], bool] = lambda layer: True
    # The only scale and zero point that the result of a sigmoid may have.
    sigmoid_result: tuple[float, int] | None = None
    # Whether the inputs and outputs of the model are quantized even where their layer is left in float.
    quantized_io: bool = False

    @property
    def finer(self) -> Scheme:
        """This scheme without what trades precision for speed: shared scales, and a sigmoid as a GELU's gate."""
        return self._replace(shares_scales=False, between_layers=self.between_layers - {"Gelu"})
