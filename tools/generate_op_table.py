"""Write docs/ops.md, and the index of which module holds each handler, from the registry."""

import json
from pathlib import Path

from canon import registry
from canon.frontend.catalogue import ops_by_family

PAGE = Path(__file__).parent.parent / "docs" / "ops.md"
INDEX = PAGE.parents[1] / "handlers" / "index.json"
PACKAGE = "canon.handlers."
PAGE_TEXT = """# Supported ops

<!-- Written by tools/generate_op_table.py. -->

`canon ops [--json]` gives this list with your plugins' ops too. An attribute, input or dtype that a handler does not
honour is [refused by name](errors.md).

## Paddle

canon converts {legacy} legacy ops and {pir} PIR ops. PIR names are shown without `pd_op.`, and each also stands for its
in-place form, such as `relu_`, and for its `onednn_op.` form.

| Family | Legacy | PIR |
|---|---|---|
{paddle_rows}

## ONNX

canon converts {onnx} ops, in each opset that has them.

| Family | Ops |
|---|---|
{onnx_rows}
"""


def render():
    paddle, onnx = _families("paddle", ["legacy", "pir"]), _families("onnx", ["onnx"])
    legacy, pir = (sum(len(columns[i]) for columns in paddle.values()) for i in (0, 1))
    count = sum(len(names) for (names,) in onnx.values())
    return PAGE_TEXT.format(legacy=legacy, pir=pir, onnx=count, paddle_rows=_rows(paddle), onnx_rows=_rows(onnx))


def _families(frontend, dialects):
    """Give the names of each built-in family's ops, in a list for each dialect."""
    families = {name: [ops[dialect] for dialect in dialects] for name, ops in ops_by_family().items()}
    return {
        name: ops for name, ops in families.items() if any(ops) and (INDEX.parent / frontend / f"{name}.py").exists()
    }


def _rows(families):
    rows = []
    for family, columns in families.items():
        cells = [" ".join(f"`{name.removeprefix('pd_op.')}`" for name in names) for names in columns]
        rows.append(f"| {family.replace('_', ' ')} | {' | '.join(cells)} |")
    return "\n".join(rows)


def render_index():
    modules = {handler.spelling.op: handler.function.__module__ for handler in registry.handlers.values()}
    homes = {op: module.removeprefix(PACKAGE) for op, module in modules.items() if module.startswith(PACKAGE)}
    return json.dumps(homes, indent=0, sort_keys=True) + "\n"


if __name__ == "__main__":
    INDEX.write_text(render_index(), encoding="utf-8")
    PAGE.write_text(render(), encoding="utf-8")
