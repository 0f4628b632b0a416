"""The arrays that a model or a file runs on, by input name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from canon.errors import RunError
from canon.ir.dtypes import Array, is_float, is_integer
from canon.ir.sizes import Expr
from canon.ir.types import TensorType

Feeds: TypeAlias = dict[str, Array]
Inputs: TypeAlias = Mapping[str, TensorType]


def check_feeds(inputs: Inputs, feeds: Mapping[str, Any]) -> Feeds:
    """Give read-only views of the feeds in the inputs' order, after checking them against the inputs' types."""
    signature = "give " + (", ".join(f"{name}: {type_}" for name, type_ in inputs.items()) or "no input")
    if unknown := [name for name in feeds if name not in inputs]:
        raise RunError(f"the model has no input named {unknown[0]!r}", signature)
    checked: Feeds = {}
    bound: dict[Expr, int] = {}
    for name, type_ in inputs.items():
        if name not in feeds:
            raise RunError(f"the input {name!r} is missing", signature)
        array = np.asarray(feeds[name])
        plain_numbers = not isinstance(feeds[name], np.ndarray | np.generic) and array.dtype.kind in "if"
        if plain_numbers and (is_float(type_.dtype) or (is_integer(type_.dtype) and is_integer(array.dtype))):
            array = array.astype(type_.dtype)
        pairs = zip(type_.shape, array.shape, strict=False)
        suits = all(n == (bound.setdefault(size, n) if isinstance(size, Expr) else size) for size, n in pairs)
        if array.dtype != type_.dtype or array.ndim != type_.rank or not suits:
            raise RunError(f"the input {name!r} is {array.dtype.name}{list(array.shape)}", signature)
        checked[name] = array.view()
        checked[name].flags.writeable = False
    return checked
