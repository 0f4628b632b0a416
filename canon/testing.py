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
    weights, opsets = set(constants), list(opsets)
    for sizes in ("fixed", "dynamic")[: 1 + dynamic]:
        model = _OneOp(version, dynamic=sizes == "dynamic")
        graph = optimize(canonicalize(model.build(op, inputs, attributes, weights, len(wanted))))
        results = {"the interpreter": run(graph, model.feeds)}
        with tempfile.TemporaryDirectory() as scratch, Isolated(OnnxRuntime) as process:
            for opset in opsets:
                export(graph, path := Path(scratch, f"opset{opset}.onnx"), opset)
                process.load(path)
                results[f"onnxruntime at opset {opset}"] = process.run(model.feeds)
        for engine, arrays in results.items():
            for i, (got, want) in enumerate(zip(arrays, wanted, strict=True)):
                _compare(got, want, rtol, atol, f"result {i} of {op}, with {sizes} sizes, in {engine}")


class _OneOp:
    def __init__(self, version: int | None, *, dynamic: bool) -> None:
        self.builder, self.version, self.dynamic = FrontendBuilder(), version, dynamic
        self.feeds: dict[str, Array] = {}

    def build(
        self,
        op: str,
        inputs: Sequence[Any] | Mapping[str, Any],
        attributes: Mapping[str, Any] | None,
        weights: set[int | str],
        count: int,
    ) -> Graph:
        name = op if "." in op else LEGACY + op
        operands: Sequence[Operand] | Mapping[str, Operand]
        if isinstance(inputs, Mapping):
            operands = {slot: self._operand(given, slot in weights) for slot, given in inputs.items()}
        else:
            operands = [self._operand(given, i in weights) for i, given in enumerate(inputs)]
        found = registry.find_handler(name, self.version)
        slots = found.spelling.outputs if found else None
        # A legacy op's last slot takes all the remaining results.
        results = [slots[min(i, len(slots) - 1)] for i in range(count)] if slots else count
        for i, value in enumerate(self.builder.ops(name, operands, attributes, results, version=self.version)):
            self.builder.output(f"result{i}", value)
        return self.builder.graph

    def _operand(self, given: Any, constant: bool) -> Operand:
        if given is None:
            return None
        return [self._tensor(np.asarray(item), constant) for item in (given if isinstance(given, list) else [given])]

    def _tensor(self, array: Array, constant: bool) -> Value:
        if constant:
            return self.builder.constant(array)
        name = f"operand{len(self.feeds)}"
        opened = self.dynamic and not self.feeds and array.ndim > 0
        self.feeds[name] = array
        return self.builder.input(name, array.dtype, [-1, *array.shape[1:]] if opened else array.shape)


def _compare(got: Array, want: Array, rtol: float, atol: float, what: str) -> None:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        raise AssertionError(f"{what}, is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}")
    if is_float(want.dtype):
        np.testing.assert_allclose(got, want, rtol, atol, err_msg=what)
    else:
        np.testing.assert_array_equal(got, want, err_msg=what)
