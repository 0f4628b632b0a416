"""Takes into an operator what it can do in passing: a bias, a clamp, or the transpose of an operand."""

from __future__ import annotations

from dataclasses import replace

from canon.formats.litert.program import Operator, Subgraph
from canon.formats.litert.schema import ACTIVATIONS, BUILTINS
from canon.ir import weights
from canon.ir.dtypes import FLOAT32


def fuse(subgraph: Subgraph) -> None:
    readers, absorbed = subgraph.sole_readers(), set()
    producers = {tensor: operator for operator in subgraph.operators for tensor in operator.outputs}
    for operator in subgraph.operators:
        if operator in absorbed or len(operator.outputs) != 1 or operator.output.dtype != FLOAT32:
            continue
        if operator.code == "BATCH_MATMUL" and (source := producers.get(operator.inputs[1])):
            _take_transpose(operator, source)
        for take in (_take_bias, _take_clamp):
            reader = readers.get(operator.output)
            if reader is not None and reader not in absorbed and take(operator, reader):
                operator.outputs = reader.outputs
                absorbed.add(reader)
    subgraph.operators = [operator for operator in subgraph.operators if operator not in absorbed]
    subgraph.remove_dead()


def _take_transpose(product: Operator, source: Operator) -> None:
    if source.code == "TRANSPOSE" and (perm := source.inputs[1].weight) is not None:
        *batch, rows, columns = range(perm.size)
        if weights.load(perm).tolist() == [*batch, columns, rows]:
            product.inputs[1], product.options["transpose_y"] = source.inputs[0], True


def _take_bias(layer: Operator, reader: Operator) -> bool:
    if (layer.code, len(layer.inputs), reader.code) != ("FULLY_CONNECTED", 2, "ADD"):
        return False
    (bias,) = (tensor for tensor in reader.inputs if tensor is not layer.output)
    width = layer.output.shape[-1]
    if bias.weight is None or bias.shape[-1:] != (width,) or bias.weight.size != width:
        return False
    if reader.output.shape != layer.output.shape:
        return False
    layer.inputs.append(replace(bias, shape=(width,), weight=weights.reshape(bias.weight, [-1])))
    return True


def _take_clamp(operator: Operator, reader: Operator) -> bool:
    if reader.code not in ACTIVATIONS or "activation" not in BUILTINS[operator.code].options:
        return False
    # That would take a version which the GPU delegate lacks. Only a layer that may run on int8 gains by it.
    if operator.code == "TRANSPOSE_CONV" and operator.inputs[1].codes is None:
        return False
    operator.options["activation"] = ACTIVATIONS[reader.code]
    return True
