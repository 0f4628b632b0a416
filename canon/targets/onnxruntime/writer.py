"""ONNX as onnxruntime runs it: only with the kernels that it has, and round the faults of those and its optimizer.

tests/targets/test_onnxruntime_faults.py shows the faults.
"""

from __future__ import annotations

import functools
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, is_float, is_integer
from canon.primitives.base import NoOnnxForm
from canon.primitives.elementwise import Div, Relu, Sigmoid
from canon.primitives.fourier import Dft
from canon.primitives.indexing import ScatterElements, ScatterND
from canon.primitives.linalg import MatMul
from canon.primitives.norm import LocalResponseNorm
from canon.primitives.pool import AveragePool, MaxPool, Pool
from canon.primitives.recurrent import Recurrent
from canon.primitives.reduce import Reduce
from canon.primitives.resize import Resize
from canon.writers.onnx.signatures import Signature, signature
from canon.writers.onnx.writer import Name, OnnxWriter


@functools.cache
def _kernels() -> dict[str, Any]:
    """Where the CPU kernels take less than the specification. tools/generate_onnx_table.py writes the table."""
    table: dict[str, Any] = json.loads(Path(__file__).with_name("kernels.json").read_bytes())
    return table


@functools.cache
def _kernel_signature(op_type: str, opset: int) -> Signature | None:
    specified = signature(op_type, opset)
    if specified is None or (narrowed := _kernels().get(specified.version, {})) is None:
        return None
    return replace(specified, types=specified.types | {name: dtypes.split() for name, dtypes in narrowed.items()})


class OnnxRuntimeWriter(OnnxWriter):
    reader = "onnxruntime"
    signature = staticmethod(_kernel_signature)


detour = OnnxRuntimeWriter.form


@detour(Div)
def _divide(op: Div, out: OnnxWriter, x: Name, y: Name) -> Name:
    if is_integer(x.dtype) and x.constant is not None and x.constant.size == 1 and x.constant.item() == 1:
        # It rewrites (1 / y) * z as z / y, for integers too.
        return out.node("Where", out.node("Equal", out.node("Abs", y), x), y, out.const(0, x.dtype))
    return op.to_onnx(out, x, y)


@detour(Sigmoid)
def _sigmoid(op: Sigmoid, out: OnnxWriter, x: Name) -> Name:
    if x.dtype == FLOAT64:
        raise NoOnnxForm("onnxruntime 1.23 fuses x * Sigmoid(x) into an op that lacks float64")
    return op.to_onnx(out, x)


@detour(Relu)
def _relu(op: Relu, out: OnnxWriter, x: Name) -> Name:
    if x.dtype == FLOAT64 or is_integer(x.dtype):
        raise NoOnnxForm(f"onnxruntime cannot load a Relu on {x.dtype.name} that a Clip follows")
    return op.to_onnx(out, x)


@detour(ScatterND)
def _scatter_rows(op: ScatterND, out: OnnxWriter, x: Name, index: Name, updates: Name) -> Name:
    if op.reduction != "none":
        raise NoOnnxForm("onnxruntime's threads lose updates when ScatterND combines several at one place")
    return op.to_onnx(out, x, index, updates)


@detour(ScatterElements)
def _scatter_elements(op: ScatterElements, out: OnnxWriter, x: Name, index: Name, updates: Name) -> Name:
    is_narrow = x.dtype == BOOL or (is_float(x.dtype) and x.dtype.itemsize < 4)
    if op.reduction == "none" or not is_narrow:
        return op.to_onnx(out, x, index, updates)
    # It lists the narrow floats and bool, but fails to combine them.
    return out.cast(op.to_onnx(out, out.cast(x, FLOAT32), index, out.cast(updates, FLOAT32)), x.dtype)


@detour(MatMul)
def _matmul(op: MatMul, out: OnnxWriter, x: Name, y: Name) -> Name:
    # It folds a Transpose into the product, and gets that wrong when the other operand is a vector.
    ranks = len(x.shape), len(y.shape)
    rank = max(ranks)
    if x.dtype == FLOAT64:
        x, y = _fenced(out, x), _fenced(out, y)
    if ranks[0] == 1 < rank:
        return out.node("Squeeze", out.node("MatMul", out.node("Unsqueeze", x, axes=[0]), y), axes=[rank - 2])
    if ranks[1] == 1 < rank:
        return out.node("Squeeze", out.node("MatMul", x, out.node("Unsqueeze", y, axes=[1])), axes=[rank - 1])
    return op.to_onnx(out, x, y)


def _fenced(out: OnnxWriter, x: Name) -> Name:
    """Keep a Transpose out of the product: 1.23 fuses the two into an op that lacks float64."""
    if x.weight is not None or len(x.shape) < 2:
        return x
    return out.node("Sum", x)  # A Reshape would be seen through.


# Up to this length, its product with the transform's matrix is several times as fast as its DFT.
_SHORT_SIGNAL = 512


@detour(Dft)
def _dft(op: Dft, out: OnnxWriter, length: Name, *parts: Name) -> tuple[Name, ...]:
    count = None if length.constant is None else int(length.constant)
    if count is not None and count <= _SHORT_SIGNAL:
        raise NoOnnxForm("onnxruntime multiplies by a small matrix faster than it transforms")
    if count is not None and count.bit_count() == 1:
        return op.to_onnx(out, length, *parts)
    # Unless the length is a power of two, its error grows with the length: in float32, to 1e-3 at 16,000.
    spectrum = op.to_onnx(out, length, *(out.cast(part, FLOAT64) for part in parts))
    return tuple(out.cast(part, parts[0].dtype) for part in spectrum)


@detour(LocalResponseNorm)
def _local_response_norm(op: LocalResponseNorm, out: OnnxWriter, x: Name) -> Name:
    if len(x.shape) != 4 or op.size % 2 == 0 or min(op.alpha, op.beta) <= 0:
        raise NoOnnxForm("onnxruntime's LRN takes only images, odd sizes, and positive alpha and beta")
    if not sizes.at_most(op.size // 2 + 1, x.shape[1]):
        raise NoOnnxForm("the window of LRN may be wider than the channels")
    return op.to_onnx(out, x)


@detour(MaxPool)
def _max_pool(op: MaxPool, out: OnnxWriter, x: Name) -> Name:
    return _pool(op, out, "MaxPool", x)


@detour(AveragePool)
def _average_pool(op: AveragePool, out: OnnxWriter, x: Name) -> Name:
    if op.include_pads and out.opset >= 19 and (op.same or len(set(op.pads)) > 1):
        raise NoOnnxForm("onnxruntime 1.23 mixes up the axes of pads that count")
    return _pool(op, out, "AveragePool", x)


def _pool(op: Pool, out: OnnxWriter, op_type: str, x: Name) -> Name:
    # 1.23 folds a Pad ahead into any pooling without auto_pad, which changes the result.
    attributes = op.onnx_attributes()
    if not any(op.pads):
        attributes["auto_pad"] = attributes["auto_pad"] or "VALID"
    elif x.source == "Pad":
        x = out.node(op_type, x, kernel_shape=(1,) * len(op.kernel), auto_pad="VALID")
    return out.node(op_type, x, **attributes)


@detour(Recurrent)
def _recurrent(op: Recurrent, out: OnnxWriter, x: Name, w: Name, r: Name, bias: Name, *rest: Name) -> list[Name]:
    if x.dtype == FLOAT64:
        raise NoOnnxForm("onnxruntime loads a recurrent op on float64, but cannot run it")
    y, *finals = op.to_onnx(out, x, w, r, bias, *rest)
    lengths, initial = op.lengths_and_states(rest)
    if lengths is not None and (initial or op.cell in ("tanh", "relu")):
        # It zeroes the state of an empty sequence, or in 1.23's RNN leaves it unwritten.
        initial = initial or [out.const(0, x.dtype)]
        empty = out.node("Unsqueeze", out.node("Equal", lengths, out.const(0, INT32)), axes=[1])
        finals = [out.node("Where", empty, *pair) for pair in zip(initial, finals, strict=True)]
    return [y, *finals]


@detour(Reduce)
def _reduce(op: Reduce, out: OnnxWriter, x: Name) -> Name:
    if op.huge:
        raise NoOnnxForm("onnxruntime rounds integer sums and products to 53 bits")
    if op.may_average_nothing(x.shape):
        raise NoOnnxForm("onnxruntime gives 0 for the mean of nothing")
    if x.dtype != BOOL:
        return op.to_onnx(out, x)
    # It fails to reduce an empty bool tensor. The int32 maximum of nothing is negative, not 0.
    return out.node("Greater", op.to_onnx(out, out.cast(x, INT32)), out.const(0, INT32))


@detour(Resize)
def _resize(op: Resize, out: OnnxWriter, x: Name, target: Name | None = None) -> Name:
    axes = len(x.shape) - 2
    if (op.mode == "linear" and axes > 3) or (op.mode == "cubic" and axes != 2):
        raise NoOnnxForm(f"onnxruntime has no {op.mode} Resize over {axes} axes")
    attributes, scales = op.onnx_attributes(out, x), op.onnx_scales(out, x)
    image = x
    if op.mode == "cubic" and (scales is None or min(scales) < 1):
        # It would move a Transpose past the Resize, which then cannot shrink. This copy stops it.
        image = out.node("AveragePool", x, kernel_shape=(1, 1))
    return out.node("Resize", image, *op.onnx_settings(out, x, target), **attributes)
