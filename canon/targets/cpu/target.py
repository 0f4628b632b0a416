"""Every matmul runs on the operator, or is reported as outside it. The other ops are standard ONNX."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from canon import registry
from canon.builder import Builder
from canon.formats.onnx.signatures import OPSETS
from canon.ir.graph import Graph, Node
from canon.legalization.fit import Fit
from canon.legalization.legalizer import legalize_graph as legalize
from canon.legalization.settings import Settings, validated
from canon.patterns.driver import apply_patterns
from canon.patterns.rewriting import Replacement
from canon.primitives.linalg import Gemm, MatMul
from canon.targets.cpu.fusion import FUSIONS
from canon.targets.cpu.lowering import lower_matmul
from canon.targets.cpu.primitives import FloatMatMul, IntegerMatMul, Product, QuantizedMatMul
from canon.targets.cpu.rules import FLOAT
from canon.targets.onnxruntime import Target

if TYPE_CHECKING:
    from canon.options import Options

REPORT_VERSION = 1
_KERNELS: dict[type[Any], str] = {QuantizedMatMul: "quantized", IntegerMatMul: "integer", FloatMatMul: "float"}
_NO_OUTPUT_STAGE = "CpuMatMul gives only 8-bit results and takes no bias, so these are written as MatMulInteger"


class _Options(Settings):
    fast_math: bool = False


@registry.target("cpu")
class CpuTarget(Target):
    """Matmuls as Arm's Compute Library runs them, on integers where the model is quantized."""

    name = "cpu"
    int8_scheme = None
    advice = "convert without --target, or cut the model before it with --outputs"
    tidies = True
    stands_in_for = "Arm's CpuMatMul"

    def __init__(self, opset: int | None = None, *, fast_math: bool = False) -> None:
        """Without an opset, the target takes the first from the default on that works."""
        super().__init__(opset)
        self.fast_math = fast_math

    @classmethod
    def from_options(cls, options: Options) -> CpuTarget:
        settings = validated(_Options, options.target_options, "the options of the target 'cpu'")
        return cls(options.opset, fast_math=settings.fast_math)

    def objection(self, node: Node) -> str | None:
        return "a matmul must run on the operator" if type(node.op) in (MatMul, Gemm) else super().objection(node)

    def veto(self, node: Node) -> str | None:
        if type(node.op) in (MatMul, Gemm) and node.output.dtype not in FLOAT:
            return f"the operator takes float32, float16 and quantized 8-bit tensors, but no {node.output.dtype.name}"
        return super().veto(node)

    def legalize(self, graph: Graph, fit: Fit) -> None:
        # An older opset would take a per-channel Dequantize apart before the matmul that reads it is reached.
        legalize(graph, self.at(OPSETS[-1]), fit.bridged)
        super().legalize(graph, fit)
        if not fit.illegal:
            apply_patterns(graph, FUSIONS)

    def fit(self, graph: Graph) -> Fit:
        fit = super().fit(graph)
        entries = [_entry(node) for node in graph.walk() if isinstance(node.op, Product)]
        counts = Counter(entry["kernel"] for entry in entries)
        fit.summary.append(f"cpu: matmuls: {', '.join(f'{counts[kernel]} {kernel}' for kernel in _KERNELS.values())}")
        if outside := counts["integer"]:
            fit.summary.append(f"outside the operator: {outside} integer: {_NO_OUTPUT_STAGE}")
        fit.report |= {"version": REPORT_VERSION, "matmuls": entries}
        return fit


@registry.bridge(MatMul, "cpu")
def use_operator(b: Builder, node: Node, target: CpuTarget) -> Replacement:
    return lower_matmul(b, *node.inputs, fast_math=target.fast_math)


def _entry(node: Node) -> dict[str, Any]:
    x, y = node.inputs[:2]
    sizes = zip("GMKN", (*x.shape, y.shape[2]), strict=True)
    return {
        "origin": node.origin.label if node.origin else None,
        "kernel": _KERNELS[type(node.op)],
        "on_operator": not isinstance(node.op, IntegerMatMul),
        "dtype": x.dtype.name,
        **{name: size if isinstance(size, int) else str(size) for name, size in sizes},
    }
