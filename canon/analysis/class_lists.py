"""Holds the lists of characters and of labels against the classes that the model has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from canon.errors import OptionError
from canon.ir.dtypes import is_float
from canon.ir.graph import Graph
from canon.ir.sizes import Size
from canon.ir.types import TensorType
from canon.metadata import NMS_KEY, stored_lines
from canon.pictures.preprocessing import Preprocessing
from canon.primitives.nms import DetectorNms
from canon.primitives.nms.stored import stored_nms
from canon.primitives.reduce import ArgReduce


def require_fitting_lists(graph: Graph) -> None:
    """With a list of another length, each name may stand for another class."""
    metadata = graph.metadata
    if "character" not in metadata and "labels" not in metadata:
        return
    suppressions = [(node.op, node.inputs[1]) for node in graph.nodes_of(DetectorNms)]
    for nms, scores in suppressions:
        _require_labels(metadata, scores.shape[1], has_background=nms.background_label >= 0)
    if not suppressions:  # A detector's rows would pass for the scores of six classes.
        require_lists_for(metadata, [value.type for value in graph.outputs])
    if _told_answer(metadata) == "mask" and len(graph.outputs) == 1 and not is_float(graph.outputs[0].dtype):
        for node in graph.ordered():
            if isinstance(node.op, ArgReduce) and node.inputs[0].rank == 4:
                _require_labels(metadata, node.inputs[0].shape[node.op.axis])


def require_lists_for(metadata: Mapping[str, str], outputs: Sequence[TensorType]) -> None:
    """Check as much as the outputs show."""
    if len(outputs) > 1:
        if metadata.get(NMS_KEY) == "none" and outputs[1].rank > 1:
            _require_labels(metadata, outputs[1].shape[1], has_background=stored_nms(metadata, 0).background_label >= 0)
    elif outputs and is_float(outputs[0].dtype):
        _require_lists_for_scores(metadata, outputs[0])


def _require_lists_for_scores(metadata: Mapping[str, str], scores: TensorType) -> None:
    told = _told_answer(metadata)
    if scores.rank == 3 and told in ("text", None):
        _require_characters(metadata, scores.shape[2])
    # One score stands for two classes.
    elif (scores.rank, told) in ((2, None), (2, "labels"), (4, "mask")) and scores.shape[1] != 1:
        _require_labels(metadata, scores.shape[1])


def _told_answer(metadata: Mapping[str, str]) -> str | None:
    preprocessing = Preprocessing.stored_in(metadata)
    return preprocessing.answer if preprocessing else None


def _require_labels(metadata: Mapping[str, str], classes: Size, *, has_background: bool = False) -> None:
    labels = stored_lines(metadata, "labels")
    if labels and isinstance(classes, int) and len(labels) not in (classes, classes - int(has_background)):
        raise _misfit("labels", labels, f"the model has {classes} classes")


def _require_characters(metadata: Mapping[str, str], classes: Size) -> None:
    """The classes are CTC's blank, the characters, and in most recognisers a space."""
    characters = stored_lines(metadata, "character")
    if not characters or not isinstance(classes, int) or len(characters) == classes - 2:
        return
    if len(characters) != classes - 1:
        raise _misfit("character", characters, f"the model's {classes} classes need {classes - 2}, or one more")
    # It may be for a model without a space, or else have one line too many.
    longer = [number for number, character in enumerate(characters, 1) if len(character) != 1]
    if stray := [1] if characters[0] == " " else longer if len(longer) == 1 else []:
        raise OptionError(
            f"line {stray[0]} of the list of characters is {characters[stray[0] - 1]!r:.40}, "
            f"and without that line the list would fit the model's {classes} classes",
            "delete that line",
        )


def _misfit(key: str, lines: Sequence[str], needed: str) -> OptionError:
    blank = next((f"; line {number} is blank" for number, line in enumerate(lines, 1) if not line), "")
    return OptionError(
        f"the list of {key.removesuffix('s')}s has {len(lines)} lines, from {lines[0]!r:.30} to {lines[-1]!r:.30}, "
        f"but {needed}{blank}",
        f"--metadata {key}=@FILE with the list that the model was trained on, one on each line; "
        f"or --metadata {key}= to use no list",
    )
