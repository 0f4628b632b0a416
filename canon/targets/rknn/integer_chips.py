"""The chips whose NPU computes only in int8, and whose runtime has few kernels for the CPU."""

from __future__ import annotations

from canon.analysis.quantization import is_quantized, quantized_layer
from canon.analysis.reach import only, readers
from canon.analysis.sensitivity import LAYERS
from canon.ir.graph import Node
from canon.legalization.fit import Objection
from canon.legalization.passes import Fitting, Pass, target_pass
from canon.metadata import DISABLED_RULES_KEY, stored_lines
from canon.primitives.quantize import Quantize
from canon.targets.rknn.chips import INTEGER_CHIPS, ON_SMALL_CPU, fallbacks
from canon.targets.rknn.rules import SELECTIONS

_OTHER_CHIP = "a chip that has float16, such as rv1126b"


@target_pass
def require_integers(work: Fitting) -> None:
    """On a chip without float16, refuse a float model, a float layer, and an op that its runtime lacks."""
    graph, chip = work.graph, work.target.settings.chip
    if chip not in INTEGER_CHIPS:
        return
    if is_quantized(graph):
        work.fit.illegal |= _float_layers(work, chip) | _missing_kernels(work, chip)
    elif work.options.int8 is None:  # With it, this is the float file that int8 is measured against.
        hint = f"--int8 SAMPLES, a quantized model, or {_OTHER_CHIP}"
        first = next((node for node in graph.ordered() if node.is_computation), graph.output_nodes[0])
        work.fit.illegal[first] = Objection(f"{chip} computes only in int8, and the model is in float", hint=hint)


def _float_layers(work: Fitting, chip: str) -> dict[Node, str]:
    remedy = "--int8 SAMPLES on the float model"
    remedy = remedy if work.options.int8 is None else "a lower --int8-agreement, which leaves no layer in float"
    objection = Objection(
        f"{chip} computes only in int8, and this layer reads or gives floats", hint=f"{remedy}; or {_OTHER_CHIP}"
    )
    return {node: objection for node in work.graph.nodes_of(*LAYERS) if not _is_on_integers(node)}


def _is_on_integers(node: Node) -> bool:
    """The toolkit also takes a layer for a float one if its result has no range."""
    layer, ends = quantized_layer(node), readers(node.output, only(*SELECTIONS))
    return layer is not None and layer.x is not None and all(isinstance(end.op, Quantize) for end, _ in ends)


def _missing_kernels(work: Fitting, chip: str) -> dict[Node, str]:
    hint = f"cut the model before it with --outputs; or {_OTHER_CHIP}"
    return {
        node: Objection(f"{reason}, and the runtime of {chip} has no {op_type} for the CPU", hint=hint)
        for node, op_type, reason in fallbacks(work)
        if op_type not in ON_SMALL_CPU
    }


def _without_rules(name: str, *rules: str, bug: str) -> Pass:
    """Have the script and the simulator switch off these rules of the toolkit's optimizer."""

    def run(work: Fitting) -> None:
        if work.target.settings.chip in INTEGER_CHIPS:
            metadata = work.graph.metadata
            metadata[DISABLED_RULES_KEY] = "\n".join([*stored_lines(metadata, DISABLED_RULES_KEY), *rules])

    return Pass(name, f"For an int8-only chip, {bug}", run, seen_on="2.5.0")


OPTIMIZER_BUGS = (
    _without_rules(
        "whole_concat", "fuse_concat_conv", bug="RKNN's optimizer splits a Conv after a Concat into float16 ones"
    ),
    _without_rules(
        "plain_attention",
        "fuse_matmul_softmax_matmul_to_sdpa",
        "fuse_matmul_add_mul_softmax_matmul_to_sdpa",
        "fuse_exmatmul_add_mul_exsoftmax13_exmatmul_to_sdpa",
        bug="RKNN's compiler crashes on the attention that its optimizer has fused",
    ),
    _without_rules(
        "softmax_in_place",
        "swap_exmatmul_transpose_reshape",
        "swap_exsoftmax13_transpose",
        "fuse_exmatmul_transpose",
        bug="attention comes out too small once RKNN's optimizer has moved its transposes",
    ),
)
