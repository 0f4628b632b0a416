"""Write docs/ops.md, and the index of which module holds each handler, from the registry."""

import json
from pathlib import Path

from canon import registry
from canon.frontend.catalogue import ops_by_family

PAGE = Path(__file__).parent.parent / "docs" / "ops.md"
INDEX = PAGE.parents[1] / "handlers" / "index.json"
PACKAGE = "canon.handlers."
INTRODUCTION = """# Supported ops

<!-- Written by tools/generate_op_table.py. -->

canon converts {legacy} legacy ops and {pir} PIR ops. `canon ops [--json]` gives this list with your plugins' ops too.
PIR names are shown without `pd_op.`, and each also stands for its in-place form, such as `relu_`, and for its
`onednn_op.` form. An attribute, input or dtype that a handler does not honour is [refused by name](errors.md).

| Family | Legacy | PIR |
|---|---|---|
"""


def render():
    families = {name: ops for name, ops in ops_by_family().items() if (INDEX.parent / "paddle" / f"{name}.py").exists()}
    counts = {dialect: sum(len(ops[dialect]) for ops in families.values()) for dialect in ("legacy", "pir")}
    rows = []
    for family, ops in families.items():
        cells = [" ".join(f"`{name.removeprefix('pd_op.')}`" for name in ops[dialect]) for dialect in counts]
        rows.append(f"| {family.replace('_', ' ')} | {' | '.join(cells)} |\n")
    return INTRODUCTION.format(**counts) + "".join(rows)


def render_index():
    modules = {op: handler.function.__module__ for op, handler in registry.handlers.items()}
    homes = {op: module.removeprefix(PACKAGE) for op, module in modules.items() if module.startswith(PACKAGE)}
    return json.dumps(homes, indent=0, sort_keys=True) + "\n"


if __name__ == "__main__":
    INDEX.write_text(render_index(), encoding="utf-8")
    PAGE.write_text(render(), encoding="utf-8")
