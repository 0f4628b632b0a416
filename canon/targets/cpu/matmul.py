"""The operator's life cycle: validate, configure, ask for the workspace, run."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from canon.errors import InvalidOp, OptionError, RunError
from canon.ir.dtypes import Array
from canon.targets.cpu.info import Activation, TensorInfo
from canon.targets.cpu.kernels import UNBOUNDED, OutputStage, float_product, integer_sums
from canon.targets.cpu.validation import QUANTIZED, checked_result


class MatMul:
    """A batched matmul in float32, float16, uint8 or int8, configured once and run many times.

    >>> op = MatMul(transpose_rhs=True, activation=Activation.relu())
    >>> op.configure(TensorInfo((2, 3), "float32"), TensorInfo((4, 3), "float32")).shape
    (2, 4)
    >>> op.workspace()
    48

    A transpose swaps an operand's last two axes. `fast_math` rounds float32 operands to bfloat16.
    """

    def __init__(
        self,
        *,
        transpose_lhs: bool = False,
        transpose_rhs: bool = False,
        activation: Activation | None = None,
        fast_math: bool = False,
    ) -> None:
        if not isinstance(activation, Activation | None):
            raise OptionError(
                f"activation must be an Activation or None, not {activation!r}",
                "Activation.relu(), Activation.bounded_relu(6) or Activation.clamp(-1, 1)",
            )
        self._transposes = transpose_lhs, transpose_rhs
        self._activation = activation or UNBOUNDED
        self._fast_math = fast_math
        self._plan: _Plan | None = None

    def validate(self, lhs: TensorInfo, rhs: TensorInfo, out: TensorInfo | None = None) -> str | None:
        """Why `configure` would refuse these tensors, or None if it would take them. Changes nothing."""
        try:
            checked_result(lhs, rhs, out, *self._transposes)
        except InvalidOp as refusal:
            return refusal.message
        return None

    def configure(self, lhs: TensorInfo, rhs: TensorInfo, out: TensorInfo | None = None) -> TensorInfo:
        """Prepare for these tensors and describe the result. Only a quantized matmul needs `out`."""
        out = checked_result(lhs, rhs, out, *self._transposes)
        stage = OutputStage.of(lhs, rhs, out, self._activation) if out.dtype in QUANTIZED else None
        transpose_lhs, transpose_rhs = self._transposes
        self._plan = _Plan(_Operand("lhs", lhs, transpose_lhs), _Operand("rhs", rhs, transpose_rhs), out, stage)
        return out

    def workspace(self) -> int:
        """The scratch bytes that the transposes need: the size of each transposed operand."""
        return self._configured().scratch_bytes

    def run(self, lhs: Array, rhs: Array, *, workspace: bytearray | Array | None = None) -> Array:
        """The product, in a new array. Without a `workspace` buffer, each run allocates its own."""
        plan = self._configured()
        plan.lhs.check(lhs)
        plan.rhs.check(rhs)
        if workspace is None:
            scratch = np.empty(plan.scratch_bytes, np.uint8)
        else:
            scratch = _borrow(workspace, plan.scratch_bytes, lhs, rhs)
        split = plan.lhs.scratch_bytes
        x, y = plan.lhs.arrange(lhs, scratch[:split]), plan.rhs.arrange(rhs, scratch[split:])
        if plan.output_stage:
            result = plan.output_stage(integer_sums(x, y, plan.lhs.info, plan.rhs.info))
        else:
            result = float_product(x, y, self._activation, self._fast_math and x.dtype == np.float32)
        return result.reshape(plan.out.shape)

    def _configured(self) -> _Plan:
        if self._plan is None:
            raise RunError("this MatMul is not configured", "call configure(lhs, rhs, out) first")
        return self._plan


@dataclass(frozen=True)
class _Operand:
    name: str
    info: TensorInfo
    transposed: bool

    @property
    def scratch_bytes(self) -> int:
        return self.info.nbytes if self.transposed else 0

    def check(self, x: Array) -> None:
        if not isinstance(x, np.ndarray):
            raise RunError(f"{self.name} must be a numpy array, not {type(x).__name__}")
        if (x.shape, x.dtype) != (self.info.shape, self.info.dtype):
            raise RunError(
                f"{self.name} is {TensorInfo(x.shape, x.dtype)}, but was configured as {self.info}",
                "call configure again for the new tensors",
            )

    def arrange(self, x: Array, scratch: Array) -> Array:
        """x with its batch axes collapsed into one, and transposed into the scratch if need be."""
        *batch, rows, columns = x.shape
        x = np.asarray(x).reshape(math.prod(batch), rows, columns)
        if not self.transposed:
            return x
        swapped = scratch.view(x.dtype).reshape(len(x), columns, rows)
        swapped[...] = x.swapaxes(1, 2)
        return swapped


@dataclass(frozen=True)
class _Plan:
    lhs: _Operand
    rhs: _Operand
    out: TensorInfo
    # None for floats.
    output_stage: OutputStage | None

    @property
    def scratch_bytes(self) -> int:
        return self.lhs.scratch_bytes + self.rhs.scratch_bytes


def _borrow(workspace: bytearray | Array, size: int, *operands: Array) -> Array:
    hint = "pass bytearray(op.workspace())"
    try:
        scratch = np.frombuffer(workspace, np.uint8)
    except (TypeError, ValueError, BufferError):
        raise RunError("the workspace must be one contiguous buffer", hint) from None
    if not scratch.flags.writeable:
        raise RunError("the workspace is read-only", hint)
    if scratch.size < size:
        raise RunError(f"the workspace has {scratch.size} bytes, but the transposes need {size}", hint)
    if any(np.may_share_memory(scratch[:size], x) for x in operands):
        raise RunError("the workspace overlaps an operand", hint)
    return scratch[:size]
