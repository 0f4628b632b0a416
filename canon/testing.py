"""For a plugin's author: check a handler against known answers, on both back ends."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from canon import registry
from canon.frontend.builder import FrontendBuilder, Operand
from canon.frontend.lowering import canonicalize
from canon.ir.dtypes import Array, is_float
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph, Value
from canon.ir.ops import LEGACY
from canon.patterns.driver import optimize
from canon.pipeline.conversion import export
from canon.primitives.interpreter import run
from canon.runtimes.isolation import Isolated
from canon.runtimes.onnxruntime import OnnxRuntime

__all__ = ["check_handler"]


def check_handler(
    op: str,
    inputs: Sequence[Any] | Mapping[str, Any],
    expected: Array | Sequence[Array],
    attributes: Mapping[str, Any] | None = None,
    *,
    version: int | None = None,
    constants: Iterable[int | str] = (),
    dynamic: bool = True,
    opsets: Iterable[int] = (11, 17),
    rtol: float = 1e-5,
    atol: float = 1e-6,
) -> None:
    """Raise `AssertionError` unless the op gives `expected`, in the interpreter and on onnxruntime.

    Args:
        op: A name such as "pd_op.relu" or "onnx.Relu", or for a legacy op "relu".
        inputs: The operands in order, or a legacy op's by slot. Each is an array, a list of arrays or None.
        expected: The result, or a list of the results. Dtypes and shapes must match exactly.
        attributes: The op's attributes.
        version: The opset in which an ONNX op is read. By default the newest.
        constants: The positions or slots of the operands that a model holds as weights.
        dynamic: Also check with a first operand whose first size is unknown at compile time.
        opsets: The opsets to export at.
        rtol: The relative tolerance for floats.
        atol: The absolute tolerance for floats.
    """
    wanted = list(map(np.asarray, expected if isinstance(expected, list | tuple) else [expected]))
    name, weights, opsets = op if "." in op else LEGACY + op, set(constants), list(opsets)
    for sizes in ("fixed", "dynamic")[: 1 + dynamic]:
        model, feeds = _one_op(name, version, inputs, attributes, weights, len(wanted), sizes == "dynamic")
        graph = optimize(canonicalize(model))
        results = {"the interpreter": run(graph, feeds)}
        with tempfile.TemporaryDirectory() as scratch, Isolated(OnnxRuntime) as process:
            for opset in opsets:
                export(graph, path := Path(scratch, f"opset{opset}.onnx"), opset)
                process.load(path)
                results[f"onnxruntime at opset {opset}"] = process.run(feeds)
        for engine, arrays in results.items():
            for i, (got, want) in enumerate(zip(arrays, wanted, strict=True)):
                _compare(got, want, rtol, atol, f"result {i} of {op}, with {sizes} sizes, in {engine}")


def _one_op(
    name: str,
    version: int | None,
    inputs: Any,
    attributes: Mapping[str, Any] | None,
    weights: set[int | str],
    count: int,
    dynamic: bool,
) -> tuple[Graph, Feeds]:
    model = FrontendBuilder()
    feeds: Feeds = {}

    def tensor(array: Array, is_weight: bool) -> Value:
        if is_weight:
            return model.constant(array)
        shape = [-1, *array.shape[1:]] if dynamic and not feeds and array.ndim > 0 else array.shape
        feeds[input_name := f"operand{len(feeds)}"] = array
        return model.input(input_name, array.dtype, shape)

    def operand(place: int | str, given: Any) -> Operand:
        items = given if isinstance(given, list) else [given]
        return None if given is None else [tensor(np.asarray(item), place in weights) for item in items]

    operands: Sequence[Operand] | Mapping[str, Operand]
    if isinstance(inputs, Mapping):
        operands = {slot: operand(slot, given) for slot, given in inputs.items()}
    else:
        operands = [operand(i, given) for i, given in enumerate(inputs)]
    slots = found.spelling.outputs if (found := registry.find_handler(name, version)) else None
    # A legacy op's last slot takes all the remaining results.
    results = [slots[min(i, len(slots) - 1)] for i in range(count)] if slots else count
    for i, value in enumerate(model.ops(name, operands, attributes, results, version=version)):
        model.output(f"result{i}", value)
    return model.graph, feeds


def _compare(got: Array, want: Array, rtol: float, atol: float, what: str) -> None:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        raise AssertionError(f"{what}, is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}")
    if is_float(want.dtype):
        np.testing.assert_allclose(got, want, rtol, atol, err_msg=what)
    else:
        np.testing.assert_array_equal(got, want, err_msg=what)
