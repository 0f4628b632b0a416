"""Runs a model or a converted file, on arrays or on a picture."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from canon.answers import Runnable
from canon.errors import CanonWarning, ModelError, RunError
from canon.files import PathLike
from canon.importers.labels import collect_metadata
from canon.ir.dtypes import Array
from canon.ir.graph import Graph
from canon.ir.types import TensorType
from canon.metadata import PREPROCESSING_KEY
from canon.ocr.model import Ocr
from canon.options import Options
from canon.pictures.aiming import aim, find_roles
from canon.pictures.decoding import decode
from canon.pictures.feeds import prepare
from canon.pictures.preprocessing import Preprocessing
from canon.pipeline.stages import check_lists, compile_graph, load_shaped
from canon.samples import naming
from canon.tools.converted import Converted, is_converted, is_foreign_onnx, is_onnx_file, open_converted, runs_as_it_is


@contextmanager
def open_runnable(model: str | Ocr, options: Options, *, is_shaped: bool = False) -> Iterator[Runnable]:
    """A file runs as it is, on its runtime, unless `is_shaped` says that the options change the model."""
    if isinstance(model, Ocr):
        yield _interpreted(model, options)
        return
    path = Path(model)
    with ExitStack() as stack:
        file = _open_file(path, options, stack) if is_converted(path) and not is_shaped else None
        if file is None:
            yield _interpreted(model, options)
        elif not file.interface.is_canons and (frontend := _as_model(path, options)):
            files = [*file.files, *frontend.provenance.paths]
            yield Runnable(file.input_types, file.output_names, frontend.metadata, file.run, files)
        else:
            metadata = _with_options(file.interface.metadata, file.input_types, options)
            yield Runnable(file.input_types, file.output_names, metadata, file.run, file.files)


def _interpreted(model: str | Ocr, options: Options) -> Runnable:
    last = "canonical" if options.target is None else "fitted"
    graph = compile_graph(load_shaped(model, options), options, last=last).graph
    check_lists(graph, options)
    return Runnable.of(graph)


def _open_file(path: Path, options: Options, stack: ExitStack) -> Converted | None:
    """Give None for an ONNX file that has to be run as a model."""
    if is_onnx_file(path) and not runs_as_it_is(path, options):
        return None
    try:
        return stack.enter_context(open_converted(path, options))
    except ModelError:
        if is_onnx_file(path):  # The importer says better what is wrong with it.
            return None
        raise
    except RunError as error:
        if options.target is not None or not is_foreign_onnx(path):
            raise
        warnings.warn(f"{error.message}; so canon's interpreter runs it", CanonWarning, stacklevel=1)
        return None


def _as_model(path: Path, options: Options) -> Graph | None:
    """The model knows its side files and its external data. A runtime may take a file that canon cannot read."""
    if is_onnx_file(path):
        with suppress(ModelError):
            return load_shaped(path, options)
    return None


def _with_options(stored: Mapping[str, str], inputs: Mapping[str, TensorType], options: Options) -> dict[str, str]:
    metadata = collect_metadata(None, options.metadata, options.preprocess, stored)
    if options.preprocess is not None and PREPROCESSING_KEY in metadata:
        own = Preprocessing.stored_in(stored) or Preprocessing()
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
    """Give the arrays, by input name, that a model takes for a picture's file.

    The other arguments are those of `canon.convert`.
    """
    graph = load_shaped(model, Options(preprocess=preprocess, params=params, input_shapes=input_shapes or {}))
    preprocessing, pixels = Preprocessing.required_in(graph.metadata), decode(Path(picture))
    with naming(picture):
        return prepare(pixels, preprocessing, graph.input_types)
