"""A target is data: settings, rules, passes, a format and a runtime. It holds nothing of a conversion."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from canon import registry
from canon.errors import CompileError, NoLowering, OptionError, Problem
from canon.files import PathLike
from canon.formats.base import Format, Progress
from canon.formats.onnx.format import Onnx
from canon.formats.onnx.signatures import OPSETS
from canon.formats.onnx.writer import OnnxWriter
from canon.frontend.lowering import problem_at
from canon.ir.graph import Graph, Node
from canon.legalization.bridging import Bridge
from canon.legalization.fit import Fit, Objection
from canon.legalization.legalizer import legalize_graph
from canon.legalization.passes import Pass, legalize, tidy
from canon.legalization.rules import Rules
from canon.legalization.settings import Settings, validated
from canon.metadata import TARGET_KEY
from canon.options import Int8Mode, Options
from canon.pictures import PREPROCESSING_OP
from canon.postprocessing import POSTPROCESSING_OP
from canon.runtimes.base import Runtime
from canon.runtimes.onnxruntime import OnnxRuntime

if TYPE_CHECKING:
    from canon.legalization.profile_rules import ProfileRules
    from canon.passes.int8.scheme import Scheme

DEFAULT_OPSET = 17

Self = TypeVar("Self", bound="BaseTarget")


class Workaround(NamedTuple):
    name: str
    reason: str
    seen_on: str


class _SuffixOfFormat:
    """A class has it too, so that an output's name can choose among targets that are not yet made."""

    def __get__(self, target: BaseTarget | None, kind: type[BaseTarget]) -> str:
        return (target or kind).format.suffix


class BaseTarget:
    """What every target has, whichever files it writes. canon never changes one, so threads may share it."""

    name = ""
    # What a refusal suggests.
    advice: str | None = None

    # What `--target-option` may choose, at its defaults. None if there is nothing to choose.
    settings: Any = None
    passes: Sequence[Pass] = (legalize, tidy)

    rules = Rules()
    # A profile is written in ONNX's words, and is held against what `onnx_writer` makes of each op.
    profile_file: Path | None = None
    onnx_writer: type[OnnxWriter] = OnnxWriter
    # Ways round what its format or its profile lacks, before the shared ones that the profile names.
    bridges: Sequence[Bridge] = ()
    # A user's profiles, which narrow its own.
    narrowed_by: Sequence[ProfileRules] = ()
    _ignored_fault: str | None = None
    # Whether a model that does not fit at `opset` may go to a later one.
    may_raise_opset = False
    # Whether the runtime itself fails a run in which input sizes of one name differ.
    checks_ties = False
    # Whether one file can hold an OCR pipeline, with its loops and its sizes that depend on the data.
    holds_pipelines = False

    format: Format[Any] = Onnx()
    suffix = _SuffixOfFormat()
    runtime: type[Runtime] | None = None
    # The toolchain that the files are for, where `runtime` only stands in for it.
    stands_in_for: str | None = None
    # How `--int8` quantizes for it. None refuses that.
    int8_scheme: Scheme | None = None
    # Of several, this machine's clock chooses. So only a target that runs on such a machine has more than one.
    int8_modes: Sequence[Int8Mode] = ("static",)
    # Those that `--int8-mode` may name too. Unasked, "weights" is taken where no other meets the goal.
    further_int8_modes: Sequence[Int8Mode] = ()
    # Whether it reads `fit.in_half`, though its format's graphs are all in float32.
    marks_half_layers = False

    def __init__(self, opset: int | None = None) -> None:
        """For None, the opset is the first from the profile's, or from 17, at which the model fits."""
        preferred = (rules.profile.opset for rules in self.profiles if rules.profile.opset)
        self.opset = opset or next(preferred, self.nearest_opset(DEFAULT_OPSET))
        self.may_raise_opset = opset is None and self.format.has_opset

    @classmethod
    def from_options(cls, options: Options) -> BaseTarget:
        """Make a registered class's target."""
        return cls(options.opset if cls.format.has_opset else None).with_settings(options)

    def with_settings(self: Self, options: Options) -> Self:
        if not options.target_options:
            return self
        if not isinstance(self.settings, Settings):
            given = ", ".join(map(repr, options.target_options))
            raise OptionError(f"the target {options.target!r} has no options, but got {given}", "leave them out")
        where = f"the options of the target {options.target!r}"
        return self.replace(settings=validated(type(self.settings), options.target_options, where))

    def replace(self: Self, **attributes: Any) -> Self:
        """Give a target like this one, but for these attributes."""
        if unknown := [name for name in attributes if not hasattr(self, name)]:
            raise TypeError(f"a target has no attribute {unknown[0]!r}")
        twin = copy.copy(self)
        vars(twin).update(attributes)
        return twin

    def at(self: Self, opset: int | None) -> Self:
        return self if opset in (None, self.opset) else self.replace(opset=opset)

    @property
    def for_networks(self) -> BaseTarget:
        """The target of a pipeline's networks, each alone."""
        return self

    # Rules

    @property
    def profiles(self) -> Sequence[ProfileRules]:
        own = [_own_rules(self.profile_file, self._ignored_fault)] if self.profile_file else []
        return (*own, *self.narrowed_by)

    @property
    def writer(self) -> type[OnnxWriter]:
        return self.rules.writer(self.onnx_writer)

    @property
    def written_opset(self) -> int | None:
        return self.opset if self.format.has_opset else None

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
        return all(rules.profile.max_rank is None or rank <= rules.profile.max_rank for rules in self.profiles)

    def objection(self, node: Node) -> str | None:
        """Say why the node is illegal, or give None."""
        for rule in self.rules.about(node):
            if objection := rule.objection(node, self):
                return objection
        try:
            self.format.probe(node, self)
        except NoLowering as error:
            return error.message
        return next(filter(None, (profile.objection(node, self.writer, self.opset) for profile in self.profiles)), None)

    def veto(self, node: Node) -> str | None:
        """Say why no rewrite of an illegal node can help, as with a dtype that the target lacks, or give None."""
        final = (rule.objection(node, self) for rule in self.rules.about(node) if rule.is_final)
        return next(filter(None, (*final, *(profile.veto(node) for profile in self.profiles))), None)

    def bridges_for(self, node: Node) -> Iterator[Bridge]:
        """Yield the ways round an objection, in the order in which they are tried."""
        registered = registry.bridges.peek()
        # A target inherits what is registered for the names of those that it derives from.
        for name in dict.fromkeys(getattr(each, "name", None) for each in (self, *type(self).__mro__)):
            kinds = [kind for kind in type(node.op).__mro__ if name and (kind, name) in registered]
            yield from (Bridge(registered[kind, str(name)], kind, takes_target=True) for kind in kinds)
        cures = [cure for rule in self.rules.about(node) if rule.objection(node, self) for cure in rule.cures]
        shared = [bridge for profile in self.profiles for bridge in profile.bridges]
        yield from (bridge for bridge in (*cures, *self.bridges, *shared) if isinstance(node.op, bridge.primitives))

    @property
    def workarounds(self) -> list[Workaround]:
        """The rules, the faults of its own profile and the passes that are there for a bug of the runtime."""
        faults = _own_rules(self.profile_file).profile.faults if self.profile_file else []
        found = [
            *(Workaround(rule.name, rule.reason, rule.seen_on) for rule in self.rules),
            *(Workaround(fault.name, f"{' or '.join(fault.ops)} {fault.reason}", fault.seen_on) for fault in faults),
            *(Workaround(step.name, step.summary, step.seen_on) for step in self.passes),
        ]
        return [workaround for workaround in dict.fromkeys(found) if workaround.seen_on]

    def without(self: Self, workaround: str) -> Self:
        """Give a target that lacks the workaround of this name, to learn whether the runtime still needs it."""
        passes = [step for step in self.passes if step.name != workaround]
        return self.replace(rules=self.rules.without(workaround), passes=passes, _ignored_fault=workaround)

    def fit(self, graph: Graph) -> Fit:
        """Rewrite a graph, in place, into ops that the target takes. The pass `legalize` calls this."""
        fit = Fit(opset=self.opset)
        fit.illegal = legalize_graph(graph, self, fit.bridged)
        if fit.illegal and self.may_raise_opset and not any(map(self.veto, fit.illegal)):
            if works := self._first_opset(graph, [opset for opset in self.opsets if opset > self.opset], fit):
                return Fit(opset=works, bridged=fit.bridged)
            fit.illegal = legalize_graph(graph, self, fit.bridged)
        return fit

    def _first_opset(self, graph: Graph, opsets: Sequence[int], fit: Fit) -> int | None:
        """Legalize at each opset in turn, and give the first that works. What one decomposes, the next need not."""
        return next((opset for opset in opsets if not legalize_graph(graph, self.at(opset), fit.bridged)), None)

    # Refusals

    def problems(self, graph: Graph, fit: Fit) -> list[Problem]:
        """Say what does not fit, and the way round."""
        objections = {node: Objection.of(reason) for node, reason in fit.illegal.items()}
        if decoding := [node for node in objections if node.origin and node.origin.op == POSTPROCESSING_OP]:
            hint = self._other_opset(graph) or "leave out --with-postprocessing, and decode the outputs in your program"
            objections |= {node: Objection(objections[node], objections[node].cause, hint) for node in decoding}
        lacks_hint = not all(objection.hint for objection in objections.values())
        usual = (self.advice or self._way_round(graph, fit)) if lacks_hint else None
        return [
            replace(problem_at(node, str(objection), objection.hint or usual), cause=objection.cause)
            for node, objection in objections.items()
        ]

    def _other_opset(self, graph: Graph) -> str | None:
        if not self.may_raise_opset and self.format.suffix == Onnx.suffix:
            later = [opset for opset in self.opsets if opset > self.opset]
            earlier = [opset for opset in self.opsets if opset < self.opset]
            if works := self._first_opset(graph.clone(), [*later, *earlier], Fit()):
                return f"--opset {works}, the lowest that works"
        return None

    def _way_round(self, graph: Graph, fit: Fit) -> str:
        if opset := self._other_opset(graph):
            return opset
        if any(node.origin and node.origin.op == PREPROCESSING_OP for node in fit.illegal):
            return "leave out --with-preprocessing, and preprocess the images in your program"
        return "cut the model before it with --outputs"

    # Files

    @property
    def metadata(self) -> dict[str, str]:
        """What its files record, beside the graph's own. onnxruntime runs every file that names no target."""
        return {} if self.runtime is OnnxRuntime else {TARGET_KEY: self.name}

    def place(self, output: PathLike, stem: str, inputs: frozenset[Path]) -> tuple[Path, Path | None]:
        """Give what `write` is to take as its output, and the main file. A plugin's own `write` may write anything."""
        if type(self).write is not BaseTarget.write:
            return Path(output), None
        return self.format.place(output, stem, inputs)

    def write(self, graph: Graph, fit: Fit, output: Path, progress: Progress | None = None) -> list[Path]:
        """Write a fitted graph, whole or not at all, and give the files."""
        self.require_legal(graph, fit)
        program = self.format.lower(graph, self.at(fit.opset), fit) if fit.program is None else fit.program
        return self.format.save(program, output, graph.provenance.paths, progress)

    def require_legal(self, graph: Graph, fit: Fit, advice: str | None = None) -> None:
        """`advice` takes the place of every other hint."""
        if problems := [replace(problem, hint=advice or problem.hint) for problem in self.problems(graph, fit)]:
            what = f"opset {self.opset}" if self.name == "onnxruntime" else f"the target {self.name!r}"
            count = f"{len(problems)} of {graph.count_ops()}"
            raise CompileError(f"{count} ops from {graph.provenance.name} cannot be compiled for {what}", problems)

    # The runtime

    def require_runtime(self) -> type[Runtime]:
        if self.runtime is None:
            raise OptionError(f"the target {self.name!r} has no runtime that canon can start", "run the file yourself")
        self.runtime.require()
        return self.runtime


class OnnxTarget(BaseTarget):
    """A runtime that reads ONNX. A subclass names its `profile_file` and its `runtime`."""


@functools.cache
def _own_rules(path: Path, ignored_fault: str | None = None) -> ProfileRules:
    from canon.legalization.profile_rules import ProfileRules

    profile = ProfileRules.read(Path(path)).profile
    faults = [fault for fault in profile.faults if fault.name != ignored_fault]
    return ProfileRules(profile.model_copy(update={"faults": faults}))
