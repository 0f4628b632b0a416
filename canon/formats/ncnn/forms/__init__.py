"""The layers that each primitive becomes, one file a family. Importing this registers them."""

from canon.formats.ncnn.forms import (
    activations,
    arithmetic,
    checks,
    indexing,
    logic,
    movement,
    products,
    recurrent,
    reductions,
    resampling,
    windows,
)

__all__ = [
    "activations",
    "arithmetic",
    "checks",
    "indexing",
    "logic",
    "movement",
    "products",
    "recurrent",
    "reductions",
    "resampling",
    "windows",
]
