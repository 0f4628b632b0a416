"""Turns float operators that lie between quantizers into int8 ones.

    QUANTIZE(op(DEQUANTIZE(x), DEQUANTIZE(w)))  ->  op(x, w)

That needs a scale for the result. An operator whose result the model does not quantize therefore stays in float, since
any scale that canon made up would change the answer. Only what XNNPACK computes on int8 is turned.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from canon.formats.litert.program import Operator, Quantization, Subgraph, Tensor
from canon.ir import weights
from canon.ir.dtypes import FLOAT32, INT8, INT32, Array

# Each layer's operand, and the axis of its weight that has the result's channels. The weight is operand 1.
LAYERS = {"CONV_2D": (0, 0), "DEPTHWISE_CONV_2D": (0, 3), "FULLY_CONNECTED": (0, 0), "TRANSPOSE_CONV": (2, 0)}
# These give the same codes whether they run before a quantizer or after it.
_MOVES = {
    "CONCATENATION", "GATHER", "MAX_POOL_2D", "PAD", "RESHAPE", "RESIZE_NEAREST_NEIGHBOR", "SLICE", "STRIDED_SLICE",
    "TRANSPOSE",
}  # fmt: skip
# The only quantization that LiteRT allows the results of these.
_FIXED_RESULTS = {"LOGISTIC": Quantization((1 / 256,), (-128,)), "TANH": Quantization((1 / 128,), (0,))}


def use_integers(subgraph: Subgraph) -> None:
    if any(operator.code == "QUANTIZE" for operator in subgraph.operators):
        _quantize_early(subgraph)
        _Lowering(subgraph).run()


def _data(operator: Operator) -> list[Tensor]:
    return operator.inputs if operator.code == "CONCATENATION" else operator.inputs[:1]


def _codes_like(floats: Tensor, model: Tensor) -> Tensor:
    return Tensor(model.dtype, floats.shape, quantization=model.quantization)


def _quantize_early(subgraph: Subgraph) -> None:
    """QUANTIZE(move(x)) -> move(QUANTIZE(x)), which brings the quantizer to the layer that gives x."""
    readers, backwards, dropped = subgraph.sole_readers(), [], set()
    for operator in reversed(subgraph.operators):
        backwards.append(operator)
        quantizer = readers.get(operator.output) if operator.code in _MOVES else None
        if quantizer is None or quantizer.code != "QUANTIZE" or quantizer.output.dtype != INT8:
            continue
        if any(x.is_static for x in _data(operator)):
            continue
        dropped.add(quantizer)
        operator.outputs = quantizer.outputs
        for position, x in enumerate(_data(operator)):
            earlier = Operator("QUANTIZE", [x], [_codes_like(x, quantizer.output)], origin=quantizer.origin)
            operator.inputs[position] = earlier.output
            backwards.append(earlier)
            if x in readers:
                readers[x] = earlier
    subgraph.operators = [operator for operator in reversed(backwards) if operator not in dropped]


class _Lowering:
    def __init__(self, subgraph: Subgraph) -> None:
        self.subgraph, self.readers = subgraph, subgraph.sole_readers()
        # For floats that are dequantized int8, those codes.
        self.codes: dict[Tensor, Tensor] = {}
        # For codes that were quantized again to no effect, the earlier ones.
        self.same: dict[Tensor, Tensor] = {}
        self.absorbed: set[Operator] = set()

    def run(self) -> None:
        written: list[Operator] = []
        for operator in self.subgraph.operators:
            if operator not in self.absorbed:
                operator.inputs = [self.same.get(x, x) for x in operator.inputs]
                written += self._lowered(operator)
        self.subgraph.operators = written
        self.subgraph.remove_dead()

    def _lowered(self, operator: Operator) -> list[Operator]:
        if operator.code == "DEQUANTIZE" and operator.inputs[0].dtype == INT8:
            self.codes[operator.output] = operator.inputs[0]
        elif operator.code == "QUANTIZE":
            return self._requantized(operator)
        elif operator.code in _MOVES:
            return self._moved(operator)
        elif len(operator.outputs) == 1:
            self._absorb_quantizer(operator)
        return [operator]

    def _activation(self, x: Tensor) -> Tensor | None:
        """Give the codes of x, if they have a single scale."""
        codes = self.codes.get(x)
        return codes if codes and codes.quantization and codes.quantization.axis is None else None

    def _requantized(self, quantizer: Operator) -> list[Operator]:
        """XNNPACK rounds the ratio of two scales to eight bits, so unequal ones go through floats."""
        old, new = self._activation(quantizer.inputs[0]), quantizer.output
        if old is None or new.dtype != INT8 or _scale(old) != _scale(new):
            return [quantizer]
        if old.quantization == new.quantization and new not in self.subgraph.outputs:
            self.same[new] = old
            return []
        return [replace(quantizer, inputs=[old])]

    def _moved(self, operator: Operator) -> list[Operator]:
        parts = [codes for x in _data(operator) if (codes := self._activation(x))]
        if len(parts) < len(_data(operator)) or len({codes.quantization for codes in parts}) > 1:
            return [operator]
        floats = operator.output
        self.codes[floats] = codes = _codes_like(floats, parts[0])
        moved = replace(operator, inputs=[*parts, *operator.inputs[len(parts) :]], outputs=[codes])
        return [moved, Operator("DEQUANTIZE", [codes], [floats], origin=operator.origin)]

    def _absorb_quantizer(self, operator: Operator) -> None:
        quantizer = self.readers.get(operator.output)
        if quantizer is None or quantizer.code != "QUANTIZE" or quantizer.output.dtype != INT8:
            return
        find = self._layer_operands if operator.code in LAYERS else self._plain_operands
        if (operands := find(operator, quantizer.output)) is not None:
            operator.inputs, operator.outputs = operands, quantizer.outputs
            self.absorbed.add(quantizer)

    def _plain_operands(self, operator: Operator, result: Tensor) -> list[Tensor] | None:
        floats = [x for x in operator.inputs if x.dtype == FLOAT32]
        codes = [found for x in floats if (found := self._activation(x))]
        if not codes or len(codes) < len(floats) or not _suits_kernel(operator.code, codes, result):
            return None
        return [*codes, *operator.inputs[len(codes) :]]

    def _layer_operands(self, layer: Operator, result: Tensor) -> list[Tensor] | None:
        position, channel_axis = LAYERS[layer.code]
        x, weight = self._activation(layer.inputs[position]), self.codes.get(layer.inputs[1])
        if x is None or weight is None or weight.weight is None or (scaling := weight.quantization) is None:
            return None
        steps = np.array(scaling.scales, FLOAT32) * np.float32(_scale(x))
        if any(scaling.zero_points) or scaling.axis not in (None, channel_axis) or steps.max() / _scale(result) >= 256:
            return None
        operands = list(layer.inputs)
        operands[position], operands[1] = x, weight
        bias_position = max(position, 1) + 1
        if len(operands) > bias_position:
            if (bias := _integer_bias(operands[bias_position], steps)) is None:
                return None
            operands[bias_position] = bias
        return operands


def _suits_kernel(code: str, operands: list[Tensor], result: Tensor) -> bool:
    """The limits are those of XNNPACK's delegate, and of the kernels that LiteRT prepares before it."""
    ratios = [_scale(x) / _scale(result) for x in operands]
    match code:
        case "ADD" | "SUB":
            return all(2**-10 <= ratio < 2**8 for ratio in ratios)
        case "MUL":
            return 2**-16 <= ratios[0] * _scale(operands[1]) < 2**8
        case "BATCH_MATMUL":
            return ratios[0] * _scale(operands[1]) < 2**8 and _zero_point(operands[1]) == 0
        case "MEAN":
            return 2**-8 <= ratios[0] < 2**8
        case "RESIZE_BILINEAR":
            return operands[0].quantization == result.quantization
    return _FIXED_RESULTS.get(code) == result.quantization


def _integer_bias(bias: Tensor, steps: Array) -> Tensor | None:
    if bias.weight is None:
        return None
    codes = np.rint(weights.load(bias.weight).astype(np.float64) / steps)
    if not (np.abs(codes) < 2**30).all():
        return None
    scaling = Quantization(tuple(steps.tolist()), (0,) * len(steps), 0 if len(steps) > 1 else None)
    return Tensor(INT32, bias.shape, bias.name, codes.astype(INT32), scaling)


def _scale(codes: Tensor) -> float:
    assert codes.quantization is not None
    return codes.quantization.scales[0]


def _zero_point(codes: Tensor) -> int:
    assert codes.quantization is not None
    return codes.quantization.zero_points[0]
