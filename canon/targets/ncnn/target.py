"""The target itself: its option, the order of its steps, and what it reports."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from canon import registry
from canon.formats.ncnn import side_files
from canon.ir.dtypes import is_float
from canon.ir.graph import Graph, Node
from canon.legalization.fit import Fit
from canon.legalization.settings import Settings, validated
from canon.legalization.target import BaseTarget, Progress
from canon.patterns.driver import apply_patterns
from canon.runtimes.ncnn import Ncnn

if TYPE_CHECKING:
    from canon.options import Options

# Patterns that are off for other targets.
_SPEEDUPS = ("split_lone_filter",)


class NcnnOptions(Settings):
    # False if the inputs' first axis is no batch. Each blob is then the whole tensor.
    batch: bool = True


@registry.target("ncnn")
class NcnnTarget(BaseTarget):
    """A .param and a .bin file for ncnn, which take one sample of any height and width."""

    name, suffix, runtime = "ncnn", ".param", Ncnn
    has_opset = computes_in_half = False
    takes_one_sample = True
    speedups: Sequence[registry.Pattern] = ()

    @classmethod
    def from_options(cls, options: Options) -> BaseTarget:
        from canon.targets.ncnn.bridges import BRIDGES

        settings = validated(NcnnOptions, options.target_options, "the options of the target 'ncnn'")
        speedups = [registry.patterns[name] for name in _SPEEDUPS if name not in options.disable_patterns]
        return cls().replace(takes_one_sample=settings.batch, bridges=BRIDGES, speedups=speedups)

    def objection(self, node: Node) -> str | None:
        from canon.targets.ncnn.rules import objection

        return objection(node) or super().objection(node)

    def veto(self, node: Node) -> str | None:
        from canon.targets.ncnn.rules import veto

        return veto(node) or super().veto(node)

    def with_its_inputs(self, graph: Graph) -> Graph:
        from canon.targets.ncnn.interface import with_one_sample

        return with_one_sample(graph) if self.takes_one_sample else graph

    def tune(self, graph: Graph) -> None:
        apply_patterns(graph, self.speedups)

    def fit(self, graph: Graph) -> Fit:
        from canon.passes.rounding import mend_quotients
        from canon.primitives.quantize import Quantize
        from canon.targets.ncnn.interface import check_interface

        check_interface(graph, has_batch=self.takes_one_sample)
        is_quantized = any(isinstance(node.op, Quantize) for node in graph.throughout())
        mend_quotients(graph, by_reciprocal=lambda node: True)
        fit = super().fit(graph)
        fit.report["quantized"] = is_quantized
        if is_quantized and not fit.illegal:
            fit.summary.append("the model is quantized, but ncnn will compute it in float, rounding as int8 would")
        return fit

    def finish(self, graph: Graph, fit: Fit) -> None:
        from canon.formats.ncnn.assembly import Assembly
        from canon.formats.ncnn.releases import least_release
        from canon.targets.ncnn.guards import guard_angles, guard_indices, guard_sizes
        from canon.targets.ncnn.integers import guard_integers

        fit.illegal = guard_integers(graph)
        guard_angles(graph)
        guard_indices(graph)
        guard_sizes(graph)
        assembly = Assembly(graph, has_batch=self.takes_one_sample)
        fit.illegal |= assembly.failures
        if not fit.illegal:
            fit.report["layers"] = dict(Counter(layer.kind for layer in assembly.layers).most_common())
            fit.report["least_release"] = release = least_release(assembly.layers)
            fit.summary += [f"{len(assembly.layers)} layers, for ncnn {release} or later", *self._notes(graph)]

    def _notes(self, graph: Graph) -> list[str]:
        if not self.takes_one_sample:
            notes = ["a blob is its whole tensor"]
        elif any(value.shape[:1] == (1,) for value in graph.inputs):
            notes = ["the batch is 1, and a blob is its tensor without that axis"]
        else:
            notes = ["no input has a batch, so its blob is the whole tensor"]
        for name, value in zip(graph.input_names, graph.inputs, strict=True):
            if value.dtype.kind in "iu":
                notes.append(f"give {name} as int32")
            elif not is_float(value.dtype):
                notes.append(f"give {name} as float32, with 1 for true")
        for name, value in zip(graph.output_names, graph.outputs, strict=True):
            if not is_float(value.dtype):
                notes.append(f"{name} comes as whole numbers in float32")
        return notes

    def save(self, graph: Graph, fit: Fit, output: Path, progress: Progress | None = None) -> list[Path]:
        from canon.formats.ncnn.assembly import Assembly
        from canon.formats.ncnn.files import save

        coarseness = {"float16": self.halves_weights, "quantized": fit.report.get("quantized")}
        traits = frozenset([*filter(coarseness.get, coarseness), *side_files.texts(graph.metadata)])
        return save(
            Assembly(graph, traits, has_batch=self.takes_one_sample).layers,
            graph.metadata,
            output,
            graph.provenance.paths,
            halved=self.halves_weights,
            progress=progress,
        )
