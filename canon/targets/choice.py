"""From what the user names to a target."""

from __future__ import annotations

from canon import registry
from canon.errors import OptionError
from canon.options import Options
from canon.targets.base import Target


def choose_target(options: Options) -> Target:
    if isinstance(options.target, Target):
        return options.target
    if options.target not in registry.targets:
        raise OptionError(f"there is no target named {options.target!r}", "canon targets")
    return registry.targets[str(options.target)](options)
