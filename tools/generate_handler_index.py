"""Write the index of which module holds each handler, from the registry."""

import json
from pathlib import Path

from canon import registry

INDEX = Path(__file__).parent.parent / "handlers" / "index.json"
PACKAGE = "canon.handlers."


def render():
    modules = {handler.spelling.op: handler.function.__module__ for handler in registry.handlers.values()}
    homes = {op: module.removeprefix(PACKAGE) for op, module in modules.items() if module.startswith(PACKAGE)}
    return json.dumps(homes, indent=0, sort_keys=True) + "\n"


if __name__ == "__main__":
    INDEX.write_text(render(), encoding="utf-8")
