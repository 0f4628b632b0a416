"""Lines a model's inputs and outputs up with those of a file, whose names and sizes may differ."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from canon.answers import paired
from canon.errors import OptionError
from canon.ir import sizes
from canon.ir.dtypes import Array
from canon.ir.feeds import check_feeds
from canon.ir.graph import Graph, Value
from canon.ir.sizes import Size
from canon.metadata import NMS_KEY
from canon.options import Options
from canon.passes.interface import named_tensors, rename, shape_interface
from canon.pipeline.stages import compile_graph
from canon.tools.verification.candidate import Candidate


@dataclass(frozen=True)
class Match:
    # The model as the file has it: the frontend graph, or for another form of NMS than exact, the canonical one.
    graph: Graph
    # The model's own name for each of the file's inputs, and for each of its outputs.
    inputs: dict[str, str]
    outputs: dict[str, str]
    notes: list[str]
    nms: str


def match_interface(frontend: Graph, candidate: Candidate, options: Options) -> Match:
    """Give the frontend graph, in place, the file's two ends and fixed sizes. It keeps the model's own names."""
    notes: list[str] = []
    saved = {new: old for old, new in options.rename.items()}
    if candidate.is_canons:
        options = _with_the_files_nms(candidate, options, notes)
        options = _with_the_files_cut(frontend, candidate, options, saved, notes)
    shape_interface(frontend, replace(options, rename={}))
    if options.rename:
        rename(frontend.clone(), options.rename)  # It refuses names that do not fit.

    inputs = _pair("input", list(candidate.inputs), frontend.input_names, saved, notes)
    values = dict(zip(frontend.input_names, frontend.inputs, strict=True))
    for theirs, ours in inputs.items():
        if (declared := candidate.inputs[theirs]) is not None:
            notes += _take_fixed_sizes(values[ours], theirs, declared, is_asked=ours in options.input_shapes)
    if candidate.is_canons:
        notes += _unpromised_ties(candidate, {theirs: values[ours] for theirs, ours in inputs.items()})

    graph = frontend
    if options.nms != "exact":
        graph = compile_graph(frontend, Options(nms=options.nms), last="canonical").graph
    if len(candidate.output_names) != len(graph.outputs):
        raise _unmatched("output", candidate.output_names, graph.output_names)
    outputs = _pair("output", candidate.output_names, graph.output_names, saved, notes)
    return Match(graph, inputs, outputs, notes, options.nms)


def _with_the_files_nms(candidate: Candidate, options: Options, notes: list[str]) -> Options:
    form = candidate.metadata.get(NMS_KEY)
    if options.nms != "exact" or form not in ("fixed", "none"):
        return options
    notes.append(f"the file was converted with --nms {form}, so the model is given that form")
    return replace(options, nms=form)


def _with_the_files_cut(
    frontend: Graph, candidate: Candidate, options: Options, saved: dict[str, str], notes: list[str]
) -> Options:
    """A file that canon wrote has the model's names, so they tell where it was cut."""
    tensors = set(named_tensors(frontend))
    inner = tensors.difference(frontend.input_names)
    starts = [name for theirs in candidate.inputs if (name := saved.get(theirs, theirs)) in inner]
    if starts and not options.inputs:
        options = replace(options, inputs=starts)
        notes.append(f"the file starts at {', '.join(starts)}, so the model is cut there")
    ends = [saved.get(name, name) for name in candidate.output_names]
    if (
        options.nms == "exact"
        and not options.outputs
        and set(ends) != set(frontend.output_names)
        and tensors.issuperset(ends)
    ):
        options = replace(options, outputs=ends)
        notes.append(f"the file ends at {', '.join(ends)}, so the model is cut there")
    return options


def _take_fixed_sizes(value: Value, name: str, declared: Sequence[int | str], *, is_asked: bool) -> list[str]:
    """Give an input the sizes that the file fixes, and say so."""
    was = value.type
    if len(declared) == was.rank:
        open_sizes = was.shape
    elif was.may_hide_rank and not is_asked:
        open_sizes = tuple(sizes.of_input(name, axis) for axis in range(len(declared)))
    else:
        return []
    value.type = was.with_shape(n if isinstance(n, int) else size for size, n in zip(open_sizes, declared, strict=True))
    if is_asked and any(isinstance(old, int) and old != new for old, new in zip(was.shape, value.shape, strict=True)):
        raise OptionError(f"the file fixes the input {name!r} at {value.type}", "leave out --input-shape")
    return [] if value.shape == was.shape else [f"the file fixes {name} at {value.type}; the model has {was}"]


def _unpromised_ties(candidate: Candidate, values: Mapping[str, Value]) -> list[str]:
    """The file's word is not taken for it that two sizes are equal: that may be its very fault."""
    ours: dict[str, set[Size]] = {}
    for name, declared in candidate.inputs.items():
        for theirs, size in zip(declared or (), values[name].shape, strict=False):
            if isinstance(theirs, str) and theirs:
                ours.setdefault(theirs, set()).add(size)
    return [
        f"the file ties sizes by the name {name}, and the model does not; if that is meant, repeat its --input-shape"
        for name, tied in ours.items()
        if len(tied) > 1
    ]


def _pair(
    side: str, theirs: Sequence[str], ours: Sequence[str], saved: dict[str, str], notes: list[str]
) -> dict[str, str]:
    """`saved` has the model's own name for each that `--rename` gave."""
    own = {name: saved.get(name, name) for name in theirs}
    pairs = paired(list(own.values()), ours)
    if len(pairs) < len(theirs):
        raise _unmatched(side, theirs, ours)
    if by_position := [f"{name} is {pairs[own[name]]}" for name in theirs if own[name] not in ours]:
        notes.append(f"{side}s paired by position: {', '.join(by_position)}")
    return {name: pairs[own[name]] for name in theirs}


def _unmatched(side: str, theirs: Sequence[str], ours: Sequence[str]) -> OptionError:
    return OptionError(
        f"the file has the {side}s {list(theirs)}, but the model has {list(ours)}",
        "give the --inputs, --outputs, --rename and --nms that the file was converted with",
    )


def given_feeds(frontend: Graph, match: Match, inputs: Mapping[str, Any]) -> dict[str, Array]:
    """An input goes by its name in the file, or in the model."""
    feeds = {match.inputs.get(name, name): array for name, array in inputs.items()}
    if unknown := [name for name in feeds if name not in frontend.input_names]:
        raise OptionError(f"the model has no input named {unknown[0]!r}", f"one of {', '.join(match.inputs)}")
    types = {name: type_ for name, type_ in frontend.input_types.items() if name in feeds}
    return {name: np.array(array) for name, array in check_feeds(types, feeds).items()}
