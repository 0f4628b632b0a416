"""Runs a Paddle model or a converted file, on arrays or on a picture."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from canon.analysis.class_lists import require_fitting_lists
from canon.answers import Runnable
from canon.errors import OptionError
from canon.files import PathLike
from canon.importers.labels import collect_metadata
from canon.ir.dtypes import Array
from canon.ir.graph import Graph
from canon.ir.types import TensorType
from canon.options import Options
from canon.pictures.aiming import aim, find_roles
from canon.pictures.decoding import decode
from canon.pictures.feeds import prepare
from canon.pictures.preprocessing import Preprocessing
from canon.pipeline.stages import compile_graph, load_shaped
from canon.samples import naming
from canon.tools.converted import is_converted, open_converted


@contextmanager
def open_runnable(model: str, options: Options) -> Iterator[Runnable]:
    if is_converted(Path(model)):
        with open_converted(Path(model), options) as file:
            metadata = _with_options(file.interface.metadata, file.input_types, options)
            yield Runnable(file.input_types, file.output_names, metadata, file.run, file.files)
        return
    last = "canonical" if options.target is None else "fitted"
    graph = compile_graph(load_shaped(model, options), options, last=last).graph
    if not options.outputs:
        require_fitting_lists(graph)
    yield Runnable.of(graph)


def _with_options(stored: Mapping[str, str], inputs: Mapping[str, TensorType], options: Options) -> dict[str, str]:
    metadata = {**stored, **collect_metadata(None, options.metadata, options.preprocess)}
    if options.preprocess is not None:
        own = Preprocessing.stored_in(stored) or Preprocessing()
        if own.embedded:
            raise OptionError("the file prepares its pictures itself", "leave out --preprocess")
        metadata |= aim(Preprocessing.required_in(metadata), inputs, own.inputs or find_roles(inputs)).as_metadata()
    return metadata


def prepare_picture(
    model: PathLike | bytes | Graph,
    picture: PathLike,
    *,
    preprocess: PathLike | None = None,
    params: PathLike | bytes | None = None,
    input_shapes: Mapping[str, Sequence[int | str | None]] | None = None,
) -> dict[str, Array]:
    """Give the arrays, by input name, that a Paddle model takes for a picture's file.

    The other arguments are those of `canon.convert`.
    """
    graph = load_shaped(model, Options(preprocess=preprocess, params=params, input_shapes=input_shapes or {}))
    preprocessing, pixels = Preprocessing.required_in(graph.metadata), decode(Path(picture))
    with naming(picture):
        return prepare(pixels, preprocessing, graph.input_types)
