"""The base of every target that reads ONNX."""

from __future__ import annotations

from canon.legalization.target import BaseTarget


class OnnxTarget(BaseTarget):
    """A runtime that reads ONNX. A subclass names its `profile_file` and its `runtime`."""
