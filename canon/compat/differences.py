"""Where paddle2onnx 2.1 gives a model another interface than the one that it was saved with.

It first translates a legacy program into PIR. That orders the inputs as their feed ops lie in the file, which is
usually backwards, and it renames the outputs of a model that has weights.
"""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator

from canon.files.source import Source
from canon.importers.paddle.framework import framework
from canon.importers.recognise import is_legacy_program
from canon.ir.graph import Graph


def interface_differences(source: Source, frontend: Graph, *, has_saved_outputs: bool) -> Iterator[str]:
    if not is_legacy_program(source.program):
        return
    theirs = {name: f"fetch_name_{position}" for position, name in enumerate(frontend.output_names)}
    if has_saved_outputs and source.weights is not None and list(theirs) != list(theirs.values()):
        yield (
            "the outputs keep the model's own names, which paddle2onnx 2.1 replaces; "
            f"for its names, pass --output_names {shlex.quote(json.dumps(theirs, ensure_ascii=False))}"
        )
    main = framework().Program.FromString(bytes(source.program.data)).blocks[0]
    fed = [name for op in main.ops if op.type == "feed" for slot in op.outputs for name in slot.variables]
    order = [name for name in fed if name in frontend.input_names]
    if order != [name for name in frontend.input_names if name in order]:
        yield (
            f"the inputs keep the model's own order, {frontend.input_names}, where paddle2onnx 2.1 has {order}; "
            "feed them by name"
        )
