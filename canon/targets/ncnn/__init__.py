"""ncnn."""

from canon.targets.ncnn.target import NcnnTarget

__all__ = ["NcnnTarget"]
