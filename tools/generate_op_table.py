"""Write docs/ops.md from the registry."""

from pathlib import Path

from canon.frontend.catalogue import ops_by_family

PAGE = Path(__file__).parent.parent / "docs" / "ops.md"
INTRODUCTION = """# Supported ops

<!-- Written by tools/generate_op_table.py. -->

canon converts {legacy} legacy ops and {pir} PIR ops. `canon ops [--json]` gives this list with your plugins' ops too.
PIR names are shown without `pd_op.`, and each also stands for its in-place form, such as `relu_`. An attribute, input
or dtype that a handler does not honour is [refused by name](errors.md).

| Family | Legacy | PIR |
|---|---|---|
"""


def render():
    families = {
        name: ops for name, ops in ops_by_family().items() if (PAGE.parents[1] / "handlers" / f"{name}.py").exists()
    }
    counts = {dialect: sum(len(ops[dialect]) for ops in families.values()) for dialect in ("legacy", "pir")}
    rows = []
    for family, ops in families.items():
        cells = [" ".join(f"`{name.removeprefix('pd_op.')}`" for name in ops[dialect]) for dialect in counts]
        rows.append(f"| {family.replace('_', ' ')} | {' | '.join(cells)} |\n")
    return INTRODUCTION.format(**counts) + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
