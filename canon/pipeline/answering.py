"""Puts a model's decoder behind it, so that its file gives the answer."""

from __future__ import annotations

import functools
import shlex
from collections.abc import Callable

from canon.builder import Builder
from canon.builder.core import Scope
from canon.errors import OptionError
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32
from canon.ir.graph import Graph, Node, Origin, Value
from canon.ir.sizes import Expr, Size, Symbol
from canon.metadata import NMS_KEY, stored_lines
from canon.passes.preprocessing import restate_sizes, vetoes_sizes_from_tensors
from canon.patterns.control_flow import copy_into
from canon.patterns.driver import apply_patterns, patterns_for
from canon.pictures.aiming import find_roles, picture_axes
from canon.pictures.canvas import pixels_of
from canon.pictures.frame import Frame
from canon.pictures.preprocessing import Preprocessing
from canon.pipeline.stages import Compilation
from canon.postprocessing import POSTPROCESSING_OP, raw_name
from canon.postprocessing.boxes import Detections
from canon.postprocessing.decoder import Context, Nms
from canon.postprocessing.labels import TopLabels
from canon.postprocessing.stored import NAME_THE_ANSWER, AnyDecoder, Decoded, forms_of, told_decoder
from canon.postprocessing.text import Ctc, TextLines
from canon.primitives.nms import DetectorNms

_ORIGIN = Origin(POSTPROCESSING_OP, 0)


def embed_postprocessing(work: Compilation) -> None:
    """A graph that gives its answer already stays as it is."""
    graph, steps = work.graph, Preprocessing.stored_in(work.graph.metadata) or Preprocessing()
    inside = Decoded.stored_in(graph.metadata)
    if inside and not inside.fits([value.type for value in graph.outputs]):
        message = "the model was cut, and lacks outputs that its postprocessing needs"
        raise OptionError(message, "leave out --with-postprocessing, or convert the original model")
    if inside or steps.answer == "page":
        return
    decoder = _choose_decoder(graph)
    decoder.check_for_file(graph.metadata, takes_picture=steps.embedded)
    if isinstance(decoder, TextLines) and isinstance(batch := graph.outputs[0].shape[0], Expr) and batch.atom:
        restate_sizes(graph, {batch.atom: 1})
    tail = _Tail(graph, steps, work.target.veto)
    tail.build(decoder)
    apply_patterns(tail.graph, patterns_for(work.options))
    _attach(graph, tail)
    parts = dict(zip(graph.output_names, forms_of([value.type for value in graph.outputs]), strict=True))
    inside = Decoded(decoder=decoder, parts=parts, in_picture=steps.embedded, is_fixed=tail.nms.is_fixed)
    graph.metadata |= inside.as_metadata()


def _choose_decoder(graph: Graph) -> AnyDecoder:
    metadata, types = graph.metadata, [value.type for value in graph.outputs]
    if told := told_decoder(metadata, types):
        return told
    evidence: list[tuple[AnyDecoder, object]] = [
        (Detections(), NMS_KEY in metadata or graph.nodes_of(DetectorNms)),
        (Ctc(), metadata.get("character")),
        (TopLabels(), types[0].shape[1:] == (len(stored_lines(metadata, "labels")),)),
    ]
    if (Preprocessing.stored_in(metadata) or Preprocessing()).answer is None:
        for decoder, is_evident in evidence:
            if is_evident and decoder.operands(types, metadata):
                return decoder
    raise OptionError(
        f"canon does not know which postprocessing to apply to {' and '.join(map(str, types))}",
        f"leave out --with-postprocessing; or give --preprocess with the model's config file; or {NAME_THE_ANSWER}",
    )


def _vetoes_sizes_from_data(veto: Callable[[Node], str | None]) -> bool:
    with Builder() as b:
        return veto(b.nonzero(b.input("flags", "bool", [2])).producer) is not None


class _Measuring(Builder):
    """Works out sizes by their formulas. To read them from the pixels, the steps would have to run a second time."""

    def _holder(self, size: Size) -> Value | None:
        is_formula = isinstance(size, Expr) and not isinstance(size.atom, Symbol)
        return None if is_formula else super()._holder(size)


class _Tail:
    """The graph that comes behind a model. It takes the model's outputs, and other tensors for their sizes."""

    def __init__(self, model: Graph, steps: Preprocessing, veto: Callable[[Node], str | None]) -> None:
        self._metadata, self._steps = model.metadata, steps
        self._by_formula = vetoes_sizes_from_tensors(veto)
        self.nms = Nms(is_fixed=_vetoes_sizes_from_data(veto))
        self.sources, self.graph = [*model.inputs, *_holders_of_sizes(model), *model.outputs], Graph()
        twins = [self.graph.add_input(None, value.type) for value in self.sources]
        self._outputs = twins[-len(model.outputs) :]
        image = (steps.inputs or find_roles(model.input_types)).get("image")
        self._image = dict(zip(model.input_names, twins, strict=False)).get(image or "")

    def build(self, decoder: AnyDecoder) -> None:
        numbers = decoder.operands([value.type for value in self._outputs], self._metadata)
        frame = self._frame() if self._steps.embedded and decoder.has_places else None
        with Builder(self.graph) as b:
            input_size = (lambda: frame.input_size) if frame else functools.partial(self._input_size, b)
            context = Context(self._metadata, input_size, self.nms)
            parts = decoder.answer(b, context, frame, [self._outputs[number] for number in numbers])
        self.graph.set_outputs(parts.items())
        self.graph.remove_dead()

    def _frame(self) -> Frame:
        assert self._image is not None
        with _Measuring(self.graph) as b:
            return Frame.of(b, self._steps, pixels_of(b, self._image), by_formula=self._by_formula)

    def _input_size(self, b: Builder) -> Value:
        if self._image is None:
            message = "the postprocessing needs the image size, and the model does not have exactly one 4-D float input"
            raise OptionError(message, "leave out --with-postprocessing")
        return b.create_cast(b.size_tensor([self._image.shape[axis] for axis in picture_axes(self._steps)]), FLOAT32)


def _holders_of_sizes(model: Graph) -> list[Value]:
    """An output's size may be a formula, and a tensor further up has each of its symbols."""
    scope = Scope(model)
    for node in model.ordered():
        for value in node.outputs:
            scope.note(value)
    needed = {symbol for value in model.outputs for size in value.shape for symbol in sizes.symbols(size)}
    return [value for size, value in scope.holders.items() if size.atom in needed]


def _attach(graph: Graph, tail: _Tail) -> None:
    names = tail.graph.output_names
    if taken := [name for name in names if name in graph.input_names]:
        message = f"--with-postprocessing adds an output named {taken[0]!r}, but an input has that name"
        raise OptionError(message, f"--rename {shlex.quote(f'{taken[0]}=NEW')}")
    # If the model's ops have devices, the decoder runs on the last.
    device = max((node.device for node in graph.unordered() if node.device is not None), default=None)
    for node in tail.graph.throughout():
        node.origin, node.device = _ORIGIN, device if node.is_computation else None
    for name, value in zip(graph.output_names, graph.outputs, strict=True):
        if value not in graph.inputs:
            value.name = raw_name(name)
    twins = dict(zip(tail.graph.inputs, tail.sources, strict=True))
    graph.set_outputs(zip(names, copy_into(graph, tail.graph, twins, tail.graph.outputs), strict=True))
    graph.remove_dead()
