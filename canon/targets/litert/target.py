"""The target itself: its option, the order of its steps, and what it reports."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from canon import registry
from canon.ir.graph import Graph, Node
from canon.passes.int8.scheme import Scheme
from canon.patterns.driver import apply_patterns
from canon.runtimes.base import TARGET_KEY
from canon.runtimes.litert import CHANNELS_LAST_KEY, LiteRt
from canon.targets.base import BaseTarget, Fit, Progress
from canon.targets.legalizer import tidy
from canon.targets.settings import Settings, validated

if TYPE_CHECKING:
    from canon.pipeline.options import Options


class LiteRtOptions(Settings):
    layout: Literal["nchw", "nhwc"] = "nchw"


@registry.target("litert")
class LiteRtTarget(BaseTarget):
    """A .tflite file for LiteRT, of built-in operators only."""

    name, suffix, runtime = "litert", ".tflite", LiteRt
    has_opset = computes_in_half = False
    int8_scheme = Scheme(sigmoid_result=(1 / 256, -128))
    layout = "nchw"

    @classmethod
    def from_options(cls, options: Options) -> BaseTarget:
        settings = validated(LiteRtOptions, options.target_options, "the options of the target 'litert'")
        return cls().replace(layout=settings.layout)

    @property
    def needs_fixed_inputs(self) -> bool:
        return True

    def objection(self, node: Node) -> str | None:
        from canon.targets.litert.rules import objection

        return objection(node) or super().objection(node)

    def veto(self, node: Node) -> str | None:
        from canon.targets.litert.rules import veto

        return veto(node) or super().veto(node)

    def legalize(self, graph: Graph, fit: Fit) -> None:
        from canon.targets.litert.bridges import BRIDGES

        BaseTarget.legalize(self.replace(bridges=BRIDGES), graph, fit)

    def fit(self, graph: Graph) -> Fit:
        from canon.passes.channels_last import move_channels_last
        from canon.targets.litert.guards import guard_angles
        from canon.targets.litert.quantized import prepare_for_integers
        from canon.targets.litert.report import describe
        from canon.targets.litert.rules import check_interface
        from canon.targets.litert.tuning import TUNING

        check_interface(graph)
        guard_angles(graph)
        prepare_for_integers(graph)
        if not all(pattern.mandatory for pattern in self.patterns):
            apply_patterns(graph, TUNING)
        fit = Fit()
        self.legalize(graph, fit)
        if fit.illegal:
            return fit
        tidy(graph, self, self.patterns)
        if moved := move_channels_last(graph, interface=self.layout == "nhwc"):
            graph.metadata[CHANNELS_LAST_KEY] = json.dumps(moved)
        # A user's profile speaks ONNX, which has no channels-last ops. It has had its say.
        self.replace(narrowed_by=()).legalize(graph, fit)
        if not fit.illegal:
            describe(graph, fit, moved if self.layout == "nhwc" else None)
        return fit

    def save(self, graph: Graph, fit: Fit, output: Path, progress: Progress | None = None) -> list[Path]:
        from canon.writers.litert.float16 import halve_weights
        from canon.writers.litert.lowering import lower
        from canon.writers.litert.saving import save

        main = lower(graph)
        for subgraph in main.walk() if self.halves_weights else ():
            halve_weights(subgraph)
        return save(main, {**graph.metadata, TARGET_KEY: self.name}, output, graph.provenance.paths, progress)
