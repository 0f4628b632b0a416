"""The oldest release of ncnn that runs a net. An older one does not load it."""

from __future__ import annotations

from collections.abc import Iterable

from canon.formats.ncnn.net import Layer

# Nothing older is tested.
_OLDEST = "20241226"
_WITH_FORMULAS = "20250428"
_LATER_LAYERS = {"Flip": "20250916"}


def least_release(layers: Iterable[Layer]) -> str:
    return max(map(_first_release, layers))


def _first_release(layer: Layer) -> str:
    has_formula = any(isinstance(setting, str) for setting in layer.params.values())
    return _LATER_LAYERS.get(layer.kind, _WITH_FORMULAS if has_formula else _OLDEST)
