"""The feeds of a model for a text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from canon.errors import OptionError
from canon.files import PathLike
from canon.ir.dtypes import Array
from canon.ir.graph import Graph
from canon.options import Options
from canon.pipeline.stages import load_shaped
from canon.samples import Sample
from canon.samples.texts import Text, as_text


def prepare_text(
    model: PathLike | bytes | Graph,
    text: Text,
    *,
    preprocess: PathLike | None = None,
    params: PathLike | bytes | None = None,
    input_shapes: Mapping[str, Sequence[int | str | None]] | None = None,
) -> dict[str, Array]:
    """Give the arrays, by input name, that a model takes for one text, or for a tuple of two as a pair.

    The other arguments are those of `canon.convert`.
    """
    if isinstance(text, list) or as_text(text) is None:
        raise OptionError(f"the text is a {type(text).__name__}", "give one string, or a tuple of two for a pair")
    graph = load_shaped(model, Options(preprocess=preprocess, params=params, input_shapes=input_shapes or {}))
    return Sample("the text", text=text).prepared(graph.metadata, graph.input_types).pieces[0]
