"""What the operator takes. Each check raises InvalidOp with the reason."""

from __future__ import annotations

import numpy as np

from canon.errors import InvalidOp
from canon.targets.cpu.info import TensorInfo
from canon.targets.cpu.kernels import INT32, largest_product

FLOAT = (np.dtype("float32"), np.dtype("float16"))
QUANTIZED = (np.dtype("uint8"), np.dtype("int8"))


def checked_result(
    lhs: TensorInfo, rhs: TensorInfo, out: TensorInfo | None, transpose_lhs: bool, transpose_rhs: bool
) -> TensorInfo:
    """The result of a matmul that keeps every rule."""
    tensors = {"lhs": lhs, "rhs": rhs} | ({} if out is None else {"out": out})
    for name, tensor in tensors.items():
        _check_tensor(name, tensor)
    if any(tensor.dtype != lhs.dtype for tensor in tensors.values()):
        dtypes = ", ".join(f"{name} is {tensor.dtype}" for name, tensor in tensors.items())
        raise InvalidOp(f"mixed dtypes are not supported: {dtypes}", "convert them to one dtype")

    rows, depth = lhs.shape[-2:][:: -1 if transpose_lhs else 1]
    rhs_depth, columns = rhs.shape[-2:][:: -1 if transpose_rhs else 1]
    if depth != rhs_depth:
        raise InvalidOp(
            f"after any transposes, lhs {lhs} has {depth} columns but rhs {rhs} has {rhs_depth} rows",
            "check transpose_lhs and transpose_rhs",
        )
    result = TensorInfo((*_batch(lhs, rhs), rows, columns), lhs.dtype)
    if out is not None and out.shape != result.shape:
        raise InvalidOp(f"out is {out}, but the product is {result}")

    if lhs.dtype in QUANTIZED:
        if out is None:
            raise InvalidOp(
                "a quantized matmul needs out, for its scale and zero point",
                f"pass TensorInfo({result.shape}, '{result.dtype}', scale, zero_point)",
            )
        for name, tensor in tensors.items():
            _check_quantization(name, tensor, columns)
        if depth > (deepest := INT32.max // largest_product(lhs, rhs)):
            raise InvalidOp(
                f"a sum of {depth} products can overflow int32; these zero points allow {deepest}",
                "multiply in float32",
            )
    return out or result


def _check_tensor(name: str, tensor: TensorInfo) -> None:
    if not isinstance(tensor, TensorInfo):
        raise InvalidOp(
            f"{name} must be a TensorInfo, not {type(tensor).__name__}",
            "describe an array x as TensorInfo(x.shape, x.dtype)",
        )
    if tensor.dtype not in FLOAT + QUANTIZED:
        raise InvalidOp(f"{name} is {tensor.dtype}; the dtype must be float32, float16, uint8 or int8")
    if tensor.constant:
        raise InvalidOp(f"{name} is constant; the operator takes only dynamic tensors")
    if len(tensor.shape) < 2:
        raise InvalidOp(f"{name} is {tensor}; its rank must be at least 2", "reshape it to a row or a column")
    if tensor.dtype in FLOAT and (tensor.scale is not None or tensor.zero_point):
        raise InvalidOp(f"{name} is {tensor.dtype}, which takes no scale or zero point")


def _batch(lhs: TensorInfo, rhs: TensorInfo) -> tuple[int, ...]:
    """An axis that only one operand has counts as size 1 in the other."""
    rank = max(len(lhs.shape), len(rhs.shape))
    left, right = ((1,) * (rank - len(x.shape)) + x.shape[:-2] for x in (lhs, rhs))
    if left != right:
        raise InvalidOp(
            f"the batch axes of lhs {lhs} and rhs {rhs} differ, and broadcasting is not supported",
            "expand both to one batch shape, or merge the batch axes into the rows or columns",
        )
    return left


def _check_quantization(name: str, tensor: TensorInfo, columns: int) -> None:
    if tensor.scale is None:
        raise InvalidOp(f"{name} is {tensor.dtype}, so it needs a scale")
    if isinstance(tensor.scale, tuple) and (name != "rhs" or len(tensor.scale) != columns):
        allowed = f"one, or one for each of the result's {columns} columns" if name == "rhs" else "one"
        raise InvalidOp(f"{name} has {len(tensor.scale)} scales, but takes {allowed}")
    limits = np.iinfo(tensor.dtype)
    if not limits.min <= tensor.zero_point <= limits.max:
        raise InvalidOp(f"the zero point of {name}, {tensor.zero_point}, is outside the range of {tensor.dtype}")
