"""A target is rules, a writer and a runtime. It holds nothing of a conversion: what one learns is in its `Fit`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from canon import registry
from canon.errors import CompileError, OptionError, Problem
from canon.frontend.lowering import problem_at
from canon.ir.graph import Graph, Node, Origin
from canon.pictures import PREPROCESSING_OP
from canon.targets.bridging import Bridge
from canon.targets.legalizer import first_opset, legalize_at_best_opset, tidy
from canon.writers.onnx.signatures import OPSETS
from canon.writers.onnx.writer import OnnxWriter

if TYPE_CHECKING:
    from canon.passes.int8.scheme import Scheme
    from canon.pipeline.options import Options
    from canon.runtimes.base import Runtime
    from canon.targets.rules import Rules

DEFAULT_OPSET = 17

# Hears how much of how much is written.
Progress: TypeAlias = Callable[[int, int], None]
Self = TypeVar("Self", bound="BaseTarget")


@dataclass
class Fit:
    """How a graph came to lie on a target."""

    # The ops that the target does not take, with the reasons.
    illegal: dict[Node, str] = field(default_factory=dict)
    # For a target that splits the model, the name of each op's part, such as "npu 0" or "host 1".
    parts: dict[Node, str] = field(default_factory=dict)
    # A few lines for the terminal, and what `--report` writes as JSON.
    summary: list[str] = field(default_factory=list)
    report: dict[str, Any] = field(default_factory=dict)
    # The opset that the graph was fitted to. None means the target's own.
    opset: int | None = None
    # The model's ops that were rewritten for the target, each with the first objection to it.
    bridged: dict[Origin, str] = field(default_factory=dict)
    # For a target with a device, why each op that is left to the host is there.
    on_host: dict[Node, str] = field(default_factory=dict)


class BaseTarget:
    """What every target has, whichever files it writes. canon never changes one, so threads may share it."""

    name = ""
    # What a refusal suggests.
    advice: str | None = None

    # Rules. A profile is written in ONNX's words, and is held against what `onnx_writer` makes of each op.
    profile_file: Path | None = None
    onnx_writer: type[OnnxWriter] = OnnxWriter
    # Its own bridges. The profile names the shared ones.
    bridges: Sequence[Bridge] = ()
    # Whether `patterns`, which are those that the user left on, run again after the bridges.
    tidies = True
    patterns: Sequence[registry.Pattern] = ()
    # A user's profiles, which narrow its own.
    narrowed_by: Sequence[Rules] = ()
    # Whether a model that does not fit at `opset` may go to a later one.
    may_raise_opset = False

    # The writer is `save`. This is how the name of its output ends, or None for a folder.
    suffix: str | None = None
    runtime: type[Runtime] | None = None
    # The toolchain that the files are for, where `runtime` only stands in for it.
    stands_in_for: str | None = None
    # False for a format other than ONNX. `opset` then only settles the words in which profiles are read.
    has_opset = True
    # False if `--fp16` is to leave the graph in float32. It then sets `halves_weights`, for the writer to see to.
    computes_in_half = True
    halves_weights = False
    # How `--int8` quantizes for it. None refuses that.
    int8_scheme: Scheme | None = None

    def __init__(self, opset: int | None = None) -> None:
        """For None, the opset is the first from the profile's, or from 17, at which the model fits."""
        preferred = (rules.profile.opset for rules in self.profiles if rules.profile.opset)
        self.opset = opset or next(preferred, self.nearest_opset(DEFAULT_OPSET))
        self.may_raise_opset = opset is None and self.has_opset

    @classmethod
    def from_options(cls, options: Options) -> BaseTarget:
        """Make a registered class's target. One that has settings reads `options.target_options` here."""
        cls.refuse_options(options)
        return cls(options.opset)

    @staticmethod
    def refuse_options(options: Options) -> None:
        if options.target_options:
            given = ", ".join(map(repr, options.target_options))
            raise OptionError(f"the target {options.target!r} has no options, but got {given}", "leave them out")

    def replace(self: Self, **settings: Any) -> Self:
        """Give a target like this one, but for these attributes."""
        twin = copy.copy(self)
        vars(twin).update(settings)
        return twin

    def at(self: Self, opset: int | None) -> Self:
        return self if opset in (None, self.opset) else self.replace(opset=opset)

    # Rules

    @property
    def profiles(self) -> Sequence[Rules]:
        return self.narrowed_by if self.profile_file is None else (_own_rules(self.profile_file), *self.narrowed_by)

    @property
    def written_opset(self) -> int | None:
        return self.opset if self.has_opset else None

    @property
    def opsets(self) -> Sequence[int]:
        """Those that it can write at all."""
        return [opset for opset in OPSETS if all(opset in rules.profile.opset_range for rules in self.profiles)]

    def nearest_opset(self, wanted: int) -> int:
        return min(self.opsets, key=lambda opset: abs(opset - wanted), default=wanted)

    @property
    def needs_fixed_inputs(self) -> bool:
        return any(rules.profile.fixed_sizes for rules in self.profiles)

    def has(self, op_type: str) -> bool:
        """Tell whether the profiles allow this ONNX op at all."""
        return all(rules.profile.rule_for(op_type) is not None for rules in self.profiles)

    def takes_rank(self, rank: int) -> bool:
        return all(rules.profile.takes_rank(rank) for rules in self.profiles)

    def objection(self, node: Node) -> str | None:
        """Say why the node is illegal, or give None."""
        return next(
            filter(None, (rules.objection(node, self.onnx_writer, self.opset) for rules in self.profiles)), None
        )

    def veto(self, node: Node) -> str | None:
        """Say why no rewrite of an illegal node can help, as with a dtype that the target lacks, or give None."""
        return next(filter(None, (rules.veto(node) for rules in self.profiles)), None)

    # Fitting

    def with_its_inputs(self, graph: Graph) -> Graph:
        """Give a frontend graph the input sizes that the runtime dictates. The argument is left unchanged."""
        return graph

    def prepare(self, graph: Graph) -> None:
        """Mark or rewrite, in place, a graph that no pattern has seen yet."""

    def tune(self, graph: Graph) -> None:
        """Respell, in place, what the runtime takes but is slow at. The graph has its final precision."""

    def fit(self, graph: Graph) -> Fit:
        """Rewrite a clean graph, in place, into what the target takes. Nothing is written."""
        fit = Fit()
        self.legalize(graph, fit)
        if not fit.illegal:
            settled = self.at(fit.opset)
            if fit.bridged:
                tidy(graph, settled, self.patterns)
            settled.finish(graph, fit)
        return fit

    def legalize(self, graph: Graph, fit: Fit) -> None:
        fit.opset, fit.illegal = legalize_at_best_opset(graph, self, fit.bridged)

    def finish(self, graph: Graph, fit: Fit) -> None:
        """Make the last changes to a graph that is legal, and fill in the summary and the report."""

    def problems(self, graph: Graph, fit: Fit) -> list[Problem]:
        """Say what does not fit, and the way round."""
        hint = (self.advice or self._way_round(graph, fit)) if fit.illegal else None
        return [problem_at(node, reason, hint) for node, reason in fit.illegal.items()]

    def _way_round(self, graph: Graph, fit: Fit) -> str:
        if not self.may_raise_opset and self.suffix == ".onnx":
            later = [opset for opset in self.opsets if opset > self.opset]
            earlier = [opset for opset in self.opsets if opset < self.opset]
            if works := first_opset(graph.clone(), self, [*later, *earlier]):
                return f"--opset {works}, the lowest that works"
        if any(node.origin and node.origin.op == PREPROCESSING_OP for node in fit.illegal):
            return "leave out --with-preprocessing, and prepare the pictures in your program"
        return "cut the model before it with --outputs"

    # The writer

    def write(self, graph: Graph, fit: Fit, output: Path, progress: Progress | None = None) -> list[Path]:
        """Write a fitted graph, whole or not at all, and give the files."""
        self.require_legal(graph, fit)
        return self.at(fit.opset).save(graph, fit, output, progress)

    def require_legal(self, graph: Graph, fit: Fit) -> None:
        if problems := self.problems(graph, fit):
            what = f"opset {self.opset}" if self.name == "onnxruntime" else f"the target {self.name!r}"
            count = f"{len(problems)} of {graph.count_ops()}"
            raise CompileError(f"{count} ops from {graph.provenance.name} cannot be compiled for {what}", problems)

    def save(self, graph: Graph, fit: Fit, output: Path, progress: Progress | None = None) -> list[Path]:
        """`write`, for a graph that is known to be legal."""
        raise NotImplementedError

    # The runtime

    def require_runtime(self) -> type[Runtime]:
        if self.runtime is None:
            raise OptionError(f"the target {self.name!r} has no runtime that canon can start", "run the file yourself")
        self.runtime.require()
        return self.runtime


@functools.cache
def _own_rules(path: Path) -> Rules:
    from canon.targets.rules import Rules

    return Rules.read(Path(path))
