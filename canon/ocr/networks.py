"""Puts each model of a pipeline to work in its role, if it has the outputs for that."""

from __future__ import annotations

from canon.builder import Builder
from canon.errors import OptionError
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, is_float
from canon.ir.graph import Graph, Value
from canon.ocr.page import Networks
from canon.ocr.settings import Role
from canon.pictures.aiming import as_input
from canon.pictures.preprocessing import Preprocessing
from canon.postprocessing.ctc import best_of
from canon.primitives.network import Network

# What a model gives in each role. None stands for any size.
_RESULTS: dict[Role, tuple[tuple[int | None, ...], str]] = {
    "det": ((None, 1, None, None), "a map of where text is, [batch, 1, height, width]"),
    "rec": ((None, None, None), "CTC's scores, [batch, steps, classes]"),
    "cls": ((None, 2), "the scores of 0 and 180 degrees, [batch, 2]"),
}


def networks_of(b: Builder, det: Graph, rec: Graph, cls: Graph | None) -> Networks:
    """The models are canonical, and each has one input."""
    return Networks(
        det=lambda pixels: _result(b, "det", det, pixels)[0],
        rec=lambda pixels: best_of(b, _result(b, "rec", rec, pixels)),
        cls=None if cls is None else lambda pixels: _result(b, "cls", cls, pixels)[1],
    )


def _result(b: Builder, role: Role, model: Graph, pixels: Value) -> Value:
    """Give the model's output for one sample."""
    require_result(role, model)
    result = b.create_base_op(Network, [as_operand(b, model, pixels)], role=role, body=model)
    return b.create_cast(result[0], FLOAT32)


def as_operand(b: Builder, model: Graph, pixels: Value) -> Value:
    """Give what the steps made in the layout, the dtype and the batch that the model takes."""
    ((name, wanted),) = model.input_types.items()
    if Preprocessing.required_in(model.metadata).layout == "nhwc":
        pixels = b.transpose(pixels, [0, 2, 3, 1])
    return as_input(b, pixels, name, wanted)


def require_result(role: Role, model: Graph) -> None:
    shape, words = _RESULTS[role]
    first, *others = model.outputs
    differs = (wanted and sizes.differ(size, wanted) for size, wanted in zip(first.shape, shape, strict=False))
    if others or not is_float(first.dtype) or first.rank != len(shape) or any(differs):
        given = " and ".join(str(value.type) for value in model.outputs)
        raise OptionError(
            f"{model.provenance.name} gives {given}, but the model for --{role} must give {words}",
            "check which model goes with which of --det, --rec and --cls",
        )
