"""The default target. Its kernel table, its workarounds and its guards on fusions lie here alone."""

from canon.targets.onnxruntime.target import Target

__all__ = ["Target"]
