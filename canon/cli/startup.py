"""Shortens the command's start. Only for a process that canon owns: the library leaves other packages alone."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any

# A conversion needs only networkx's graph classes. Importing the rest takes a sixth of a small one's time.
_DEFERRED = [f"networkx.{part}" for part in ("generators", "readwrite", "algorithms", "linalg", "drawing")]


def import_networkx_lazily() -> None:
    """Import networkx without these packages. Each still comes in when one of its names is first used."""
    if "networkx" in sys.modules:
        return
    sys.modules.update({name: ModuleType(name) for name in _DEFERRED})
    try:
        networkx = importlib.import_module("networkx")
    except (ImportError, AttributeError):  # This version needs them at once, and will be imported as usual.
        for name in [name for name in sys.modules if name.startswith("networkx.")]:
            del sys.modules[name]
        return
    for name in _DEFERRED:
        del sys.modules[name]
        vars(networkx).pop(name.removeprefix("networkx."), None)
    vars(networkx)["__getattr__"] = _deferred_attribute


def _deferred_attribute(name: str) -> Any:
    if f"networkx.{name}" in _DEFERRED:
        return importlib.import_module(f"networkx.{name}")
    for package in map(importlib.import_module, [] if name.startswith("_") else _DEFERRED):
        if hasattr(package, name):
            return getattr(package, name)
    raise AttributeError(f"module 'networkx' has no attribute {name!r}")
