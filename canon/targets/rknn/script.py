"""The script that is written beside the model, and builds the `.rknn` file from it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from canon.files.atomic_write import companion_of
from canon.formats.onnx.assembly import Assembly
from canon.formats.onnx.format import Onnx
from canon.ir.graph import Graph
from canon.metadata import DISABLED_RULES_KEY, stored_lines
from canon.targets.rknn.chips import INTEGER_CHIPS, ON_SMALL_CPU
from canon.targets.rknn.pixels import Levels, levels_of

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

    rknn = RKNN({verbose})  # With verbose=True, it prints where each layer runs.
    # {about_inputs}
    rknn.config(
        {config},
    )
    return (
        rknn.load_onnx(str(model))
        or rknn.build(do_quantization=False)  # A quantized model keeps its own scales.
        or rknn.export_rknn(str(built))
    )


def build_and_check():
    # Where a size overflows a register, the compiler only prints a line, and writes a file that is wrong on the chip.
    command, problem = [sys.executable, __file__, "--worker"], None
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as toolkit:
        for line in toolkit.stdout:
            sys.stdout.buffer.write(line)
            sys.stdout.flush()
            if b"The bit width of field value exceeds the limit" in line:
                problem = "A tensor is too large for this chip: use smaller sizes, or cut the model with --outputs"
{check_layers}\
    if toolkit.returncode < 0:
        problem = "The toolkit crashed on this model: cut it with --outputs to find the op"
    if problem or toolkit.returncode:
        built.unlink(missing_ok=True)
    return problem or toolkit.returncode


sys.exit(build() if "--worker" in sys.argv else build_and_check())
"""
_CHECK_LAYERS = """\
            # A row of the table of layers. The compiler also lists ops that the board has no kernel for.
            row = line.decode(errors="replace").partition("] ")[2].split()
            on_cpu = {kernels!r}
            is_float_sum = row[2:4] == ["FLOAT16", "NPU"] and row[1].startswith(("Add", "Sub", "Mul"))
            if is_float_sum or (row[3:4] == ["CPU"] and row[1] not in on_cpu):
                problem = f"This chip cannot run {{row[-1]}}: cut the model before it with --outputs"
"""
_SIZES = """\
# A row for each set of sizes that the chip is to serve, with the shapes of {names!r}.
sizes = [
    {shapes!r},
]
if any(None in shape for row in sizes for shape in row):
    sys.exit(f"The chip needs fixed sizes: put numbers in place of None in {{__file__}}")
"""
_MODELS_INPUTS = "The inputs are the model's. Give mean_values and std_values here to feed raw pixels instead."


class OnnxWithScript(Onnx):
    """The script has the toolkit build the model. That halves the weights itself."""

    def lower(self, graph: Graph, target: Any, fit: object) -> Assembly:
        assembly = super().lower(graph, target, fit)
        assembly.scripts = lambda model: _script(graph, model, target.settings)
        return assembly


def _script(graph: Graph, model: Path, settings: Any) -> dict[str, bytes]:
    shapes = [[size if isinstance(size, int) else None for size in value.shape] for value in graph.inputs]
    is_dynamic = any(None in shape for shape in shapes)
    is_small, levels = settings.chip in INTEGER_CHIPS, levels_of(graph) if settings.normalize else None
    config = [f"target_platform={settings.chip!r}", *(["dynamic_input=sizes"] if is_dynamic else [])]
    if rules := stored_lines(graph.metadata, DISABLED_RULES_KEY):
        config.append(f"disable_rules={rules}")
    text = _SCRIPT.format(
        model=model.name,
        built=companion_of(model, ".onnx", ".rknn").name,
        verbose="verbose=True" if is_small else "",
        about_inputs=_MODELS_INPUTS if levels is None else f"With these values, {levels.advice}.",
        config=",\n        ".join(config + ([] if levels is None else _normalization(graph, levels))),
        check_layers=_CHECK_LAYERS.format(kernels=ON_SMALL_CPU) if is_small else "",
        sizes=_SIZES.format(names=graph.input_names, shapes=shapes) if is_dynamic else "",
    )
    return {companion_of(model, ".onnx", ".build_rknn.py").name: text.encode()}


def _normalization(graph: Graph, levels: Levels) -> list[str]:
    """The toolkit wants an entry for each input."""
    entries = {"mean_values": levels.means, "std_values": levels.deviations}
    return [
        f"{key}={[numbers if name == levels.input else None for name in graph.input_names]}"
        for key, numbers in entries.items()
    ]
