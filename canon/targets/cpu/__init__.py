"""A matmul operator modelled on Arm Compute Library's CpuMatMul, and the target that runs a model's matmuls on it.

Every matmul runs on the operator, or is reported as outside it. The other ops are standard ONNX.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from canon import registry
from canon.builder import Builder
from canon.errors import NoLowering
from canon.formats.onnx.signatures import OPSETS
from canon.formats.onnx.writer import Name, OnnxWriter
from canon.ir.graph import Node
from canon.legalization.legalizer import legalize_graph
from canon.legalization.passes import Fitting, graph_pass, legalize, target_pass, tidy
from canon.legalization.rules import Rules
from canon.legalization.settings import Settings
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives import linalg
from canon.primitives.fused import Fused, unwrapped
from canon.targets.cpu.fusion import fuse_into_operator
from canon.targets.cpu.info import Activation, TensorInfo
from canon.targets.cpu.lowering import lower_matmul
from canon.targets.cpu.matmul import MatMul
from canon.targets.cpu.primitives import FloatMatMul, IntegerMatMul, Product, QuantizedMatMul
from canon.targets.cpu.validation import FLOAT
from canon.targets.onnxruntime import GUARDS, ROUGH_SIGMOID, OnnxRuntimeBase

__all__ = ["Activation", "CpuTarget", "MatMul", "TensorInfo"]

REPORT_VERSION = 1
_KERNELS: dict[type[Any], str] = {QuantizedMatMul: "quantized", IntegerMatMul: "integer", FloatMatMul: "float"}
_NO_OUTPUT_STAGE = "CpuMatMul gives only 8-bit results and takes no bias, so these are written as MatMulInteger"


class CpuSettings(Settings):
    fast_math: bool = False


RULES = Rules(*OnnxRuntimeBase.rules)


@RULES.rule((linalg.MatMul, linalg.Gemm), "CpuMatMul lacks some dtypes", is_final=True)
def matmul_dtype(node: Node) -> str | None:
    if (dtype := node.output.dtype) in FLOAT:
        return None
    return f"the operator takes float32, float16 and quantized 8-bit tensors, but no {dtype.name}"


@RULES.rule((linalg.MatMul, linalg.Gemm), "a matmul must run on the operator")
def plain_matmul(node: Node) -> bool:
    return True


@plain_matmul.cure
def use_operator(b: Builder, node: Node, target: CpuTarget) -> Replacement:
    """A Gemm is decomposed first."""
    if isinstance(node.op, linalg.Gemm):
        return NO_MATCH
    return lower_matmul(b, *node.inputs, fast_math=target.settings.fast_math)


@RULES.spelling(Fused, "CpuMatMul takes in a clamp")
def clamped_product(op: Fused, out: OnnxWriter, *operands: Name) -> Name | Sequence[Name]:
    if not isinstance(op.op, FloatMatMul) or op.activation is None:
        raise NoLowering(f"ONNX has no op for {op.kind}")
    product = op.op.to_onnx(out, *operands)
    return op.activation.to_onnx(out, product, *(out.const(bound, product.dtype) for bound in op.bounds))


@target_pass
def legalize_at_newest_opset(work: Fitting) -> None:
    """Lower the matmuls before an older opset takes apart the per-channel Dequantize that they read."""
    legalize_graph(work.graph, work.target.at(OPSETS[-1]), work.fit.bridged)


@target_pass
def describe(work: Fitting) -> None:
    """Count the matmuls on each kernel."""
    entries = [_entry(node) for node in work.graph.walk() if isinstance(unwrapped(node.op), Product)]
    counts, summary = Counter(entry["kernel"] for entry in entries), work.fit.summary
    summary.append(f"cpu: matmuls: {', '.join(f'{counts[kernel]} {kernel}' for kernel in _KERNELS.values())}")
    if outside := counts["integer"]:
        summary.append(f"outside the operator: {outside} integer: {_NO_OUTPUT_STAGE}")
    work.fit.report |= {"version": REPORT_VERSION, "matmuls": entries}


@registry.target("cpu")
class CpuTarget(OnnxRuntimeBase):
    """Matmuls as Arm's Compute Library runs them, on integers where the model is quantized."""

    name = "cpu"
    int8_scheme = None
    advice = "convert without --target, or cut the model before it with --outputs"
    stands_in_for = "Arm's CpuMatMul"
    settings = CpuSettings()
    rules = RULES
    passes = (
        ROUGH_SIGMOID,
        legalize_at_newest_opset,
        legalize,
        graph_pass(fuse_into_operator),
        tidy,
        *GUARDS,
        describe,
    )


def _entry(node: Node) -> dict[str, Any]:
    x, y = node.inputs[:2]
    sizes = zip("GMKN", (*x.shape, y.shape[2]), strict=True)
    return {
        "origin": node.origin.label if node.origin else None,
        "kernel": _KERNELS[type(unwrapped(node.op))],
        "on_operator": not isinstance(node.op, IntegerMatMul),
        "dtype": x.dtype.name,
        **{name: size if isinstance(size, int) else str(size) for name, size in sizes},
    }
