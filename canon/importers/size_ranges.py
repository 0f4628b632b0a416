"""The sizes that a toolkit expects a model to serve, which it lists for TensorRT in `inference.yml`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from canon.errors import ModelError
from canon.files.source import Source
from canon.importers.side_files import parse, side_files
from canon.ir.graph import SizeRange

_KEYS = ("trt_dynamic_shapes", "dynamic_shapes")


def read_size_ranges(source: Source, rename: Mapping[str, str]) -> dict[str, SizeRange]:
    """Give the ranges by the inputs' new names. What is not three ascending shapes is left out."""
    own, _ = side_files(source)
    for name in own:
        with suppress(ModelError):  # Reading its labels has warned of that.
            file = source.sibling(name)
            for key, listed in parse(file).entries if file else ():
                if key in _KEYS and isinstance(listed, dict):
                    ranges = {rename.get(own_name, own_name): _range(shapes) for own_name, shapes in listed.items()}
                    return {new_name: found for new_name, found in ranges.items() if found}
    return {}


def _range(shapes: Any) -> SizeRange | None:
    if not isinstance(shapes, list) or not all(isinstance(shape, list) for shape in shapes):
        return None
    try:
        found = SizeRange(*(tuple(map(int, shape)) for shape in shapes))
        is_ascending = all(0 <= low <= usual <= high for low, usual, high in zip(*found, strict=True))
    except (TypeError, ValueError):
        return None
    return found if is_ascending else None
