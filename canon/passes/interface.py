"""Changes to a model's interface: where it starts and ends, its input sizes, and its names.

They are made on the frontend graph, so that every handler already sees the new sizes, and an op outside a cut
needs no handler.
"""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from canon.errors import CanonWarning, CompileError, OptionError
from canon.frontend.lowering import canonicalize
from canon.ir import sizes
from canon.ir.graph import Graph, Value, nodes_behind
from canon.ir.ops import Output
from canon.ir.types import UNTYPED, TensorType
from canon.metadata import TOKENIZER_KEY
from canon.options import Options
from canon.passes.input_sizes import InputShapes, keep_needed_sizes, set_input_shapes


def shape_interface(graph: Graph, options: Options) -> None:
    """Apply `inputs`, `input_shapes`, `outputs` and `rename`, in place. All four use the model's own names."""
    starts, ends = listed(options.inputs), listed(options.outputs)
    bypassed = _start_at(graph, starts, options.input_shapes) if starts else []
    loosened = set_input_shapes(graph, options.input_shapes)
    if ends:
        cut(graph, ends)
    if starts:
        drop_unused_inputs(graph)
        _check_start(graph, starts, bypassed)
    keep_needed_sizes(graph, loosened)
    rename(graph, options.rename)
    if options.rename and graph.metadata.get(TOKENIZER_KEY):
        from canon.samples.tokenizer import Tokenizer

        tokenizer = Tokenizer.stored_in(graph.metadata) or Tokenizer()
        graph.metadata |= tokenizer.renamed(options.rename).as_metadata()


def listed(names: Sequence[str]) -> list[str]:
    """Read a list of names, which may come as one text with commas."""
    return [name for name in names.split(",") if name] if isinstance(names, str) else list(names)


def named_tensors(graph: Graph) -> dict[str, Value]:
    """Give the tensors outside branches and loops. Of a variable that is written several times, the last counts."""
    known = {value.name: value for node in graph.ordered() for value in node.outputs if value.name}
    return known | dict(zip(graph.output_names, graph.outputs, strict=True))


def _find(graph: Graph, names: Sequence[str], side: str) -> dict[str, Value]:
    known = named_tensors(graph)
    for name in names:
        if name not in known:
            hint = "`canon show MODEL --stage frontend` prints every name"
            if near := difflib.get_close_matches(name, list(known)):
                hint = f"{_listing(near)}; {hint}"
            raise OptionError(f"the model has no tensor named {name!r} outside its branches and loops", hint)
    if len(set(names)) < len(names):
        raise OptionError(f"an {side} is listed twice", "list each once")
    return {name: known[name] for name in names}


def cut(graph: Graph, names: Sequence[str]) -> None:
    """Make these tensors the outputs, and drop the ops and inputs that they do not need."""
    graph.set_outputs(_find(graph, names, "output").items())
    drop_unused_inputs(graph)


def drop_unused_inputs(graph: Graph) -> None:
    graph.remove_dead()
    for value in [value for value in graph.inputs if not value.is_used]:
        graph.remove_input(value)


def _start_at(graph: Graph, names: Sequence[str], shapes: InputShapes) -> list[Value]:
    """Make these tensors the first inputs. Give the model's other inputs from which they were computed."""
    starts = _find(graph, names, "input")
    inner = {name: value for name, value in starts.items() if name not in graph.input_names}
    types = {name: _type_as_input(graph, name, shapes) for name in inner}
    sources = nodes_behind(value.producer for value in inner.values())
    others = [value for value in graph.inputs if value.name not in starts]
    for name, value in inner.items():
        graph.replace(value, graph.add_input(name, types[name]))
        if value.name == name:
            value.name = None
    by_name = dict(zip(graph.input_names, graph.inputs, strict=True))
    graph.inputs = [*(by_name[name] for name in names), *others]
    return [value for value in others if value.producer in sources]


def _type_as_input(graph: Graph, name: str, shapes: InputShapes) -> TensorType:
    """Recorded sizes are only hints, so they count only where the ops before the tensor cannot be converted."""
    before = graph.clone()
    set_input_shapes(before, {each: shape for each, shape in shapes.items() if each in before.input_names})
    cut(before, [name])
    type_ = before.outputs[0].type
    with suppress(CompileError):
        type_ = canonicalize(before).outputs[0].type
    if type_ == UNTYPED:
        raise OptionError(f"{name!r} is not a tensor of a known dtype", "start the model at a tensor next to it")
    return type_.with_shape(
        size if isinstance(size, int) else sizes.of_input(name, axis) for axis, size in enumerate(type_.shape)
    )


def _check_start(graph: Graph, starts: Sequence[str], bypassed: Sequence[Value]) -> None:
    if unused := [name for name in starts if name not in graph.input_names]:
        raise OptionError(f"no output is computed from {_listing(unused)}", "leave that out of --inputs")
    for value in bypassed:
        if value in graph.inputs:
            message = f"{value.name!r} stays an input, since a path from it to the outputs avoids {_listing(starts)}"
            warnings.warn(f"{message}; add a tensor on that path to --inputs", CanonWarning, stacklevel=1)


def rename(graph: Graph, names: Mapping[str, str]) -> None:
    current = list(dict.fromkeys([*graph.input_names, *graph.output_names]))
    renamed = [names.get(name, name) for name in current]
    for old, new in names.items():
        if old not in current:
            raise OptionError(f"the model has no input or output named {old!r}", f"one of {_listing(current)}")
        if not new or renamed.count(new) > 1:
            raise OptionError(f"{old!r} cannot be renamed to {new!r}", "a name that no other input or output has")
    for value, name in zip(graph.inputs, graph.input_names, strict=True):
        value.name = names.get(name, name)
    for node, name in zip(graph.output_nodes, graph.output_names, strict=True):
        node.op = Output(names.get(name, name))
    if names:
        graph.provenance = replace(graph.provenance, saved_names={new: old for old, new in names.items()})


def _listing(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
