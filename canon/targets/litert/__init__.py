"""LiteRT, formerly TensorFlow Lite."""

from canon.targets.litert.target import LiteRtTarget

__all__ = ["LiteRtTarget"]
