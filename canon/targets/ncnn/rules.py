"""What ncnn takes: an op is legal if the writer has a form for it, and its tensors are ones that a blob can hold."""

from __future__ import annotations

from canon.formats.ncnn import forms  # noqa: F401 (importing the forms registers them)
from canon.formats.ncnn.net import NoLayer
from canon.formats.ncnn.ports import DTYPES
from canon.formats.ncnn.writer import Probe, follows_from_inputs, is_sizes
from canon.ir.graph import Node


def objection(node: Node) -> str | None:
    if all(map(is_sizes, node.outputs)):
        return None
    if reason := veto(node):
        return reason
    if any(0 in value.shape for value in (*node.inputs, *node.outputs) if not is_sizes(value)):
        return "ncnn has no empty blobs"
    try:
        Probe(node)
    except NoLayer as error:
        return error.message
    return None


def veto(node: Node) -> str | None:
    if node.op.regions:  # Unrolling may settle its sizes.
        return None
    for value in (*node.inputs, *node.outputs):
        if value.dtype not in DTYPES:
            return f"ncnn computes in float32, which cannot stand for {value.dtype.name}"
        if not all(map(follows_from_inputs, value.shape)):
            return "ncnn has no sizes that depend on data"
    return None
