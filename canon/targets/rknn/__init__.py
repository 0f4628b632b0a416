"""ONNX for Rockchip's NPUs, by way of rknn-toolkit2: the target, and what the user is told."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from pydantic import field_validator

from canon import registry
from canon.analysis.reach import downstream
from canon.formats.onnx.signatures import narrowed, signature
from canon.formats.onnx.writer import OnnxWriter
from canon.ir.dtypes import INT8, INT16, UINT8, is_float
from canon.ir.graph import Graph, Node, Value
from canon.legalization.fit import Objection
from canon.legalization.passes import Fitting, graph_pass, legalize, rewrite_once, speedups, target_pass, tidy
from canon.legalization.settings import Settings
from canon.legalization.target import OnnxTarget
from canon.passes.int8.scheme import Scheme
from canon.passes.interface import drop_unused_inputs
from canon.primitives.elementwise import Equal, Less, LessOrEqual, Mul
from canon.primitives.indexing import TopK
from canon.primitives.reduce import ArgReduce
from canon.primitives.shape import ShapeOf
from canon.runtimes.base import Runtime
from canon.runtimes.rknn import DEFAULT_CHIP, Simulator
from canon.support.text import format_counts
from canon.targets.rknn.chips import CHIPS, INTEGER_CHIPS, NATIVE_RANK, computes_sizes, report_fallbacks
from canon.targets.rknn.constants import is_folded_to_zeros
from canon.targets.rknn.integer_chips import OPTIMIZER_BUGS, require_integers
from canon.targets.rknn.overflow import keep_powers_in_range, sums_as_means
from canon.targets.rknn.pixels import note_pixels
from canon.targets.rknn.rules import RULES, or_by_and, running_sum_by_product
from canon.targets.rknn.script import OnnxWithScript
from canon.targets.rknn.whole_numbers import count_in_integers, miscounts

_START_LATER = "start the model after it with --inputs"
_CHOOSE_OUTPUTS = "name the other outputs with --outputs"
_DTYPES = {"float32", "float16", "int32", "int64", "bool"}


class RknnWriter(OnnxWriter):
    reader = "RKNN"
    # The compiler dies of a division by zero on a choice of int32.
    signature = staticmethod(narrowed(signature, lambda op: _DTYPES - {"int32"} if op == "Where" else _DTYPES))


class RknnSettings(Settings):
    chip: str = DEFAULT_CHIP
    # Leave dynamic sizes in the file, to be filled in when it is built.
    dynamic: bool = False
    # Have the built file take uint8 pixels and normalize them, where canon knows the model's steps.
    normalize: bool = True

    @field_validator("chip")
    @classmethod
    def _is_known(cls, chip: str) -> str:
        if chip.lower() not in (chips := CHIPS + INTEGER_CHIPS):
            raise ValueError(f"should be one of the Rockchip NPUs {', '.join(chips)}")
        return chip.lower()


@target_pass
def leave_out_unused_inputs(work: Fitting) -> None:
    """The toolkit would drop an input that nothing reads silently, and its inputs go by position."""
    inputs = zip(work.graph.input_names, work.graph.inputs, strict=True)
    if unused := [name for name, value in inputs if not value.is_used]:
        work.fit.summary.append(f"left out, since nothing reads them: the inputs {', '.join(unused)}")
        drop_unused_inputs(work.graph)


def check_interface(graph: Graph) -> dict[Node, str]:
    """Refuse the inputs and outputs that the toolkit does not take, or drops without a word."""
    found: dict[Node, str] = {}
    for name, x in zip(graph.input_names, graph.inputs, strict=True):
        if flaw := _flaw_of_input(x):
            found[x.producer] = Objection(f"RKNN takes no input {flaw}, as {name!r} is", hint=_START_LATER)
    computed, seen = downstream(graph, graph.inputs, lambda node, _: not _is_folded(node)), set()
    for name, node, y in zip(graph.output_names, graph.output_nodes, graph.outputs, strict=True):
        if y not in computed or y in seen:
            flaw = "repeated" if y in computed else "constant"
            found[node] = Objection(f"RKNN drops an output that is {flaw}, as {name!r} is", hint=_CHOOSE_OUTPUTS)
        seen.add(y)
    return found


def _flaw_of_input(x: Value) -> str | None:
    if not x.rank or 0 in x.shape:
        return "that is a scalar or empty"
    if x.dtype == INT8 and x.rank == NATIVE_RANK:  # The compiler crashes.
        return "of int8 with four axes"
    return f"of {x.dtype.name}" if x.dtype in (UINT8, INT16) else None


def _is_folded(node: Node) -> bool:
    """Sizes are constants by the time that the toolkit builds, and so is a product with zero."""
    return isinstance(node.op, ShapeOf) or (isinstance(node.op, Mul) and is_folded_to_zeros(node.output))


@target_pass
def note_near_ties(work: Fitting) -> None:
    """Name the ops whose result can flip, and not just blur, when their operands are rounded to float16."""
    decisions = [
        node for node in work.graph.walk() if isinstance(node.op, ArgReduce | TopK | Equal | Less | LessOrEqual)
    ]
    if ops := Counter(node.origin.op for node in decisions if node.origin and is_float(node.inputs[0].dtype)):
        work.fit.summary.append(
            f"in float16, these may decide a near tie otherwise than the model: {format_counts(ops)}"
        )


@registry.target("rknn")
class Rknn(OnnxTarget):
    """ONNX for a Rockchip NPU, with the script that builds the .rknn."""

    name = "rknn"
    profile_file = Path(__file__).with_name("rknn.toml")
    onnx_writer = RknnWriter
    settings = RknnSettings()
    rules = RULES
    bridges = (or_by_and, running_sum_by_product)
    passes = (
        speedups("fold_into_scales"),
        graph_pass(count_in_integers),
        graph_pass(keep_powers_in_range),
        graph_pass(sums_as_means),
        legalize,
        graph_pass(miscounts),
        tidy,
        graph_pass(sums_as_means),  # Decompositions have made more.
        rewrite_once,
        leave_out_unused_inputs,
        graph_pass(check_interface),
        require_integers,
        *OPTIMIZER_BUGS,
        report_fallbacks,
        note_pixels,
        note_near_ties,
    )
    runtime: type[Runtime] = Simulator
    format = OnnxWithScript(computes_in_half=False)

    @property
    def int8_scheme(self) -> Scheme:  # type: ignore[override]
        # The toolkit fails on a product of int8 weights whose own result has no range.
        return Scheme(products_take_bias=False, everywhere=self.settings.chip in INTEGER_CHIPS)

    @property
    def needs_fixed_inputs(self) -> bool:
        return not self.settings.dynamic

    def objection(self, node: Node) -> str | None:
        return None if computes_sizes(node) else super().objection(node)
