"""Products with packed weights, which onnxruntime runs without unpacking them first."""

from __future__ import annotations

import functools
from typing import Any

from canon.builder import Builder
from canon.ir import weights
from canon.ir.dtypes import FLOAT16, FLOAT32, UINT8, Array
from canon.ir.graph import Node, Value
from canon.ir.types import TensorType
from canon.legalization.passes import Fitting, target_pass
from canon.patterns.matching import made_by
from canon.patterns.rewriting import NO_MATCH, Replacement, replace_node
from canon.primitives.block_quantization import DequantizeBlocks, pack
from canon.primitives.fused import Wrapper
from canon.primitives.linalg import Gemm, MatMul, matmul
from canon.primitives.onnx import Name, NodeWriter
from canon.primitives.shape import Transpose

_BLOCK_SIZES = (16, 32, 64, 128, 256)


class PackedMatMul(Wrapper):
    """x @ op(packed, scales, zero_points).T, for constant operands of the op. The zero points are uint8."""

    op: DequantizeBlocks

    def infer(self, x: TensorType, *blocks: TensorType) -> TensorType:
        weight = self.op.infer(*blocks)
        return MatMul().infer(x, weight.with_shape(weight.shape[::-1]))

    def evaluate(self, x: Array, *blocks: Array) -> Any:
        return matmul(x, self.op.evaluate(*blocks).astype(x.dtype).T)

    def to_onnx(self, out: NodeWriter, x: Name, packed: Name, scales: Name, zero_points: Name) -> tuple[Name, ...]:
        bits = self.op.bits
        attributes = {
            "K": self.op.width,
            "N": packed.shape[0],
            "bits": bits,
            "block_size": packed.shape[2] * 8 // bits,
            "accuracy_level": 4 if self.op.allows_int8 else None,
        }
        assert zero_points.weight is not None
        operands = [x, packed, scales]
        if not weights.holds_only(zero_points.weight, 2 ** (bits - 1)):
            rows, blocks = zero_points.weight.shape
            shape = rows, -(-blocks * bits // 8)
            zeros = weights.derive(functools.partial(pack, bits=bits), zero_points.weight, dtype=UINT8, shape=shape)
            operands.append(Name(UINT8, TensorType(UINT8, shape), zeros))
        return out.custom("com.microsoft", "MatMulNBits", operands, attributes)


@target_pass
def multiply_packed_weights(work: Fitting) -> None:
    """Write a product with weights in blocks as onnxruntime's own op, MatMulNBits."""
    if work.options.optimize and work.graph.nodes_of(DequantizeBlocks):
        for node in work.graph.nodes_of(MatMul, Gemm):
            replace_node(node, _packed_product)


def _packed_product(b: Builder, node: Node) -> Replacement:
    gemm = node.op if isinstance(node.op, Gemm) else Gemm()
    x, weight, *bias = node.inputs
    if made_by(weight, Transpose) == gemm.transpose_y:
        return NO_MATCH
    rows = weight if gemm.transpose_y else weight.producer.inputs[0]
    if not isinstance(op := rows.producer.op, DequantizeBlocks) or not _has_kernel(op, *rows.producer.inputs):
        return NO_MATCH
    x = b.transpose(x, (1, 0)) if gemm.transpose_x else x
    product = b.create_base_op(PackedMatMul(op=op), [x, *rows.producer.inputs]) * gemm.alpha
    return product + bias[0] * gemm.beta if bias else product


def _has_kernel(op: DequantizeBlocks, packed: Value, scales: Value, zero_points: Value) -> bool:
    if packed.rank != 3 or scales.dtype not in (FLOAT16, FLOAT32) or zero_points.dtype != UINT8:
        return False
    if packed.weight is None or not scales.is_constant or zero_points.weight is None:
        return False
    block_size = packed.weight.shape[2] * 8 // op.bits
    is_usual = zero_points.shape == scales.shape or weights.holds_only(zero_points.weight, 2 ** (op.bits - 1))
    return is_usual and block_size in _BLOCK_SIZES and packed.shape[1] == -(-op.width // block_size)
