"""Whether a writer has a form for an op. A model asks the same few questions at every layer, so answers are kept."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from canon.formats.onnx.writer import OnnxWriter
from canon.ir.graph import Node, Value
from canon.ir.weights import load
from canon.primitives.base import NoOnnxForm

_MOST_ANSWERS = 4096
_UNKNOWN = ""

_answers: dict[Hashable, str | None] = {}


def why_no_form(node: Node, writer: type[OnnxWriter], opset: int) -> str | None:
    kind = type(node.op)
    if node.op.regions or not kind.__module__.startswith("canon.primitives."):
        return _try_writing(node, writer, opset)
    tensors = map(_essence, node.inputs + node.outputs)
    question: tuple[Any, ...] = (writer, opset, kind, *vars(node.op).values(), *tensors)
    if (answer := _answers.get(question, _UNKNOWN)) == _UNKNOWN:
        if len(_answers) >= _MOST_ANSWERS:
            _answers.clear()
        answer = _answers[question] = _try_writing(node, writer, opset)
    return answer


def _essence(value: Value) -> Hashable:
    """To decide whether they exist, canon's own forms read no constants but scalars and the integers in a type."""
    if (weight := value.weight) is None:
        return value.type
    return value.type, load(weight).tobytes() if weight.size == 1 else None


def _try_writing(node: Node, writer: type[OnnxWriter], opset: int) -> str | None:
    try:
        writer.steps(node, opset)
    except NoOnnxForm as error:
        return error.message
    return None
