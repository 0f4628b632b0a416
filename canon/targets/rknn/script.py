"""The script that is written beside the model, and builds the `.rknn` file from it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from canon.files.atomic_write import companion_of
from canon.formats.onnx.assembly import Assembly
from canon.formats.onnx.format import Onnx
from canon.ir.graph import Graph

_SCRIPT = """\
# Builds the .rknn file. It needs: pip install "rknn-toolkit2>=2.5" "setuptools<81"

import os
import subprocess
import sys
from pathlib import Path

model = Path(__file__).with_name({model!r})
built = model.with_name({built!r})
{sizes}

def build():
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # The toolkit starts onnxruntime, which reports its usage.
    from rknn.api import RKNN

    rknn = RKNN()  # With verbose=True, it prints where each layer runs.
    # The inputs are the model's. Give mean_values and std_values here to feed raw pixels instead.
    rknn.config(target_platform={chip!r}{dynamic_input})
    return (
        rknn.load_onnx(str(model))
        or rknn.build(do_quantization=False)  # A quantized model keeps its own scales.
        or rknn.export_rknn(str(built))
    )


def build_and_check():
    # Where a size overflows a register, the compiler only prints a line, and writes a file that is wrong on the chip.
    command, overflowed = [sys.executable, __file__, "--worker"], False
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as toolkit:
        for line in toolkit.stdout:
            sys.stdout.buffer.write(line)
            sys.stdout.flush()
            overflowed = overflowed or b"The bit width of field value exceeds the limit" in line
    if overflowed or toolkit.returncode:
        built.unlink(missing_ok=True)
    if overflowed:
        return "A tensor is too large for this chip: use smaller sizes, or cut the model before it with --outputs"
    return toolkit.returncode


sys.exit(build() if "--worker" in sys.argv else build_and_check())
"""
_SIZES = """\
# A row for each set of sizes that the chip is to serve, with the shapes of {names!r}.
sizes = [
    {shapes!r},
]
if any(None in shape for row in sizes for shape in row):
    sys.exit(f"The chip needs fixed sizes: put numbers in place of None in {{__file__}}")
"""


class OnnxWithScript(Onnx):
    """The script has the toolkit build the model. That halves the weights itself."""

    def lower(self, graph: Graph, target: Any, fit: object) -> Assembly:
        assembly = super().lower(graph, target, fit)
        assembly.scripts = lambda model: _script(graph, model, target.settings.chip)
        return assembly


def _script(graph: Graph, model: Path, chip: str) -> dict[str, bytes]:
    shapes = [[size if isinstance(size, int) else None for size in value.shape] for value in graph.inputs]
    is_dynamic = any(None in shape for shape in shapes)
    text = _SCRIPT.format(
        model=model.name,
        built=companion_of(model, ".onnx", ".rknn").name,
        chip=chip,
        sizes=_SIZES.format(names=graph.input_names, shapes=shapes) if is_dynamic else "",
        dynamic_input=", dynamic_input=sizes" if is_dynamic else "",
    )
    return {companion_of(model, ".onnx", ".build_rknn.py").name: text.encode()}
