"""The default target, and the base of those that narrow it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from canon import registry
from canon.builder import Builder
from canon.ir.graph import Graph, Node
from canon.passes.int8.scheme import Scheme
from canon.passes.sigmoid_tails import keep_sigmoid_tails
from canon.patterns.rewriting import NO_MATCH, Replacement
from canon.primitives.activation import Gelu, twice_gelu_gate
from canon.runtimes.base import Runtime
from canon.runtimes.onnxruntime import OnnxRuntime
from canon.targets.base import DEFAULT_OPSET, Fit
from canon.targets.bridging import Bridge, bridging
from canon.targets.onnxruntime.layout import stay_in_blocked_layout
from canon.targets.onnxruntime.precision import keep_precision
from canon.targets.onnxruntime.quantized import SCHEME, guard_quantized_ops
from canon.targets.onnxruntime.writer import OnnxRuntimeWriter
from canon.targets.standard import OnnxTarget

if TYPE_CHECKING:
    from canon.pipeline.options import Options


@bridging(Gelu)
def gelu_with_its_own_half(b: Builder, node: Node, target: Target) -> Replacement:
    """With a scalar 0.5, onnxruntime would merge the product with any other x * 0.5, and then fuse that away."""
    (x,) = node.inputs
    assert isinstance(node.op, Gelu)
    if not node.op.approximate:
        return NO_MATCH
    # The kernel that it fuses the formula into fails on a scalar.
    vector = x if x.rank else b.unsqueeze(x, [0])
    result = vector * b.create_const([0.5], x.dtype) * twice_gelu_gate(b, vector)
    return result if x.rank else b.squeeze(result, [0])


class Target(OnnxTarget):
    """Whatever one ONNX opset can say and onnxruntime computes rightly. A subclass narrows it."""

    name = "onnxruntime"
    onnx_writer = OnnxRuntimeWriter
    bridges: Sequence[Bridge] = (gelu_with_its_own_half,)
    runtime: type[Runtime] = OnnxRuntime
    # Only decompositions are made, and onnxruntime looks for those as they are spelt.
    tidies = False
    int8_scheme: Scheme | None = SCHEME

    def __init__(self, opset: int | None = DEFAULT_OPSET) -> None:
        """For None, the opset is the first from the default on at which the model fits."""
        super().__init__(opset)

    @classmethod
    def from_options(cls, options: Options) -> Target:
        cls.refuse_options(options)
        return cls() if options.opset is None or cls.__init__ is not Target.__init__ else cls(options.opset)

    def tune(self, graph: Graph) -> None:
        # A subclass or a profile narrows this target for a device, which has layouts of its own.
        if type(self) in (Target, Default) and not self.profiles:
            stay_in_blocked_layout(graph)

    def legalize(self, graph: Graph, fit: Fit) -> None:
        keep_sigmoid_tails(graph, self.objection)
        super().legalize(graph, fit)

    def finish(self, graph: Graph, fit: Fit) -> None:
        keep_precision(graph, self.objection)
        guard_quantized_ops(graph, self.opset)


@registry.target("onnxruntime")
class Default(Target):
    """ONNX for onnxruntime, round its faults. This is the default."""

    @classmethod
    def from_options(cls, options: Options) -> Target:
        cls.refuse_options(options)
        return cls(options.opset)
