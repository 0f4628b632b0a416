"""Bridges that any target may use. A profile names those that it wants, by their functions' names."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Mapping

from canon.legalization.bridging import Bridge


@functools.cache
def shared_bridges() -> Mapping[str, Bridge]:
    modules = [importlib.import_module(found.name) for found in pkgutil.iter_modules(__path__, f"{__name__}.")]
    return {name: member for module in modules for name, member in vars(module).items() if isinstance(member, Bridge)}
