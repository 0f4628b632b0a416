"""Lines a model's inputs and outputs up with those of a file, whose names and sizes may differ."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from canon.answers import paired
from canon.errors import OptionError
from canon.ir import sizes
from canon.ir.dtypes import Array
from canon.ir.feeds import check_feeds
from canon.ir.graph import Graph, Value
from canon.ir.sizes import Size
from canon.metadata import DECODED_KEY, NMS_KEY
from canon.options import Options
from canon.passes.interface import named_tensors, rename, shape_interface
from canon.pipeline.stages import canonical_graph
from canon.postprocessing import raw_name
from canon.tools.verification.candidate import Candidate


class Match:
    """Gives the frontend graph, in place, the file's two ends and fixed sizes. It keeps the model's own names."""

    def __init__(self, frontend: Graph, candidate: Candidate, options: Options) -> None:
        self.frontend, self._candidate = frontend, candidate
        self.notes: list[str] = []
        # Whether the file holds a decoder that the model lacks. Its `outputs` are then inner tensors, if it shows any.
        self.is_decoded = DECODED_KEY in candidate.metadata and DECODED_KEY not in frontend.metadata
        # The model's own name for each that `--rename` gave.
        self._saved = {new: old for old, new in options.rename.items()}
        if candidate.is_canons:
            options = self._with_the_files_cut(self._with_the_files_nms(options))
        if options.nms == frontend.metadata.get(NMS_KEY):  # The model was saved in that form.
            options = replace(options, nms="exact")
        shape_interface(frontend, replace(options, rename={}))
        if options.rename:
            rename(frontend.clone(), options.rename)  # It refuses names that do not fit.

        # The model's own name for each of the file's inputs, and below for each of its outputs.
        self.inputs = self._pair("input", list(candidate.inputs), frontend.input_names)
        by_name = dict(zip(frontend.input_names, frontend.inputs, strict=True))
        for theirs, ours in self.inputs.items():
            if (declared := candidate.inputs[theirs]) is not None:
                self.notes += _take_fixed_sizes(by_name[ours], theirs, declared, is_asked=ours in options.input_shapes)
        if candidate.is_canons:
            self.notes += _unpromised_ties(candidate, {theirs: by_name[ours] for theirs, ours in self.inputs.items()})

        self.nms = options.nms
        # The model as the file has it: the frontend graph, or for another form of NMS than exact, the canonical one.
        self.graph = frontend if self.nms == "exact" else canonical_graph(frontend, self.nms)
        self.outputs = self._raw_outputs(options) if self.is_decoded else self._paired_outputs()

    def _paired_outputs(self) -> dict[str, str]:
        theirs, ours = self._candidate.output_names, self.graph.output_names
        if len(theirs) != len(ours):
            raise _unmatched("output", theirs, ours)
        return self._pair("output", theirs, ours)

    def _raw_outputs(self, options: Options) -> dict[str, str]:
        names = {raw_name(options.rename.get(name, name)): name for name in self.graph.output_names}
        return {theirs: ours for theirs, ours in names.items() if theirs in self._candidate.tensor_names}

    def own_feeds(self, given: Mapping[str, Any]) -> dict[str, Array]:
        """An input goes by its name in the file, or in the model."""
        feeds = {self.inputs.get(name, name): array for name, array in given.items()}
        if unknown := [name for name in feeds if name not in self.frontend.input_names]:
            raise OptionError(f"the model has no input named {unknown[0]!r}", f"one of {', '.join(self.inputs)}")
        types = {name: type_ for name, type_ in self.frontend.input_types.items() if name in feeds}
        return {name: np.array(array) for name, array in check_feeds(types, feeds).items()}

    def for_file(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        return {theirs: feeds[ours] for theirs, ours in self.inputs.items()}

    def _with_the_files_nms(self, options: Options) -> Options:
        form = self._candidate.metadata.get(NMS_KEY)
        if options.nms != "exact" or form not in ("fixed", "none") or form == self.frontend.metadata.get(NMS_KEY):
            return options
        self.notes.append(f"the file was converted with --nms {form}, so the model is given that form")
        return replace(options, nms=form)

    def _with_the_files_cut(self, options: Options) -> Options:
        """A file that canon wrote has the model's names, so they tell where it was cut."""
        tensors = set(named_tensors(self.frontend))
        inner = tensors.difference(self.frontend.input_names)
        starts = [name for theirs in self._candidate.inputs if (name := self._saved.get(theirs, theirs)) in inner]
        if starts and not options.inputs:
            options = replace(options, inputs=starts)
            self.notes.append(f"the file starts at {', '.join(starts)}, so the model is cut there")
        ends = [self._saved.get(name, name) for name in self._candidate.output_names]
        ends_early = set(ends) != set(self.frontend.output_names) and tensors.issuperset(ends)
        if ends_early and not self.is_decoded and options.nms == "exact" and not options.outputs:
            options = replace(options, outputs=ends)
            self.notes.append(f"the file ends at {', '.join(ends)}, so the model is cut there")
        return options

    def _pair(self, side: str, theirs: Sequence[str], ours: Sequence[str]) -> dict[str, str]:
        own = {name: self._saved.get(name, name) for name in theirs}
        pairs = paired(list(own.values()), ours)
        if len(pairs) < len(theirs):
            raise _unmatched(side, theirs, ours)
        if by_position := [f"{name} is {pairs[own[name]]}" for name in theirs if own[name] not in ours]:
            self.notes.append(f"{side}s paired by position: {', '.join(by_position)}")
        return {name: pairs[own[name]] for name in theirs}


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


def _unmatched(side: str, theirs: Sequence[str], ours: Sequence[str]) -> OptionError:
    return OptionError(
        f"the file has the {side}s {list(theirs)}, but the model has {list(ours)}",
        "give the --inputs, --outputs, --rename and --nms that the file was converted with",
    )
