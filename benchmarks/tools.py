"""The tools that are compared: how each is installed, and how it is called."""

from __future__ import annotations

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.cases import Case
from benchmarks.process import Command, Failed, last_words, user_environment

CHECKOUT = Path(__file__).resolve().parent.parent
OPSET = "17"


@dataclass(frozen=True)
class Tool:
    """A command in a virtual environment of its own."""

    name: str
    executable: str
    requirements: tuple[str, ...]

    def python(self, work: Path) -> Path:
        return work / "venvs" / self.name / "bin" / "python"

    def path(self, work: Path) -> Path:
        return self.python(work).with_name(self.executable)

    def install(self, work: Path) -> list[str]:
        """Install the tool and compile its bytecode, if need be. Return the packages and their versions."""
        python = self.python(work)
        venv = python.parent.parent
        stamp, wanted = venv / "requirements.txt", "\n".join(self.requirements)
        # The checkout changes between runs; a released version does not.
        from_checkout = str(CHECKOUT) in self.requirements
        if from_checkout or not stamp.exists() or stamp.read_text(encoding="utf-8") != wanted:
            uv = shutil.which("uv")
            if not python.exists():
                _call([uv, "venv", "-p", sys.executable, venv] if uv else [sys.executable, "-m", "venv", venv])
            if uv:
                afresh = ["--reinstall-package", "paddle-canon"] if from_checkout else []
                _call([uv, "pip", "install", "-p", python, *afresh, *self.requirements])
            else:
                _call([python, "-m", "pip", "install", *self.requirements])
            # Its status is not checked: some packages ship templates named *.py that are not Python.
            compileall: Command = [python, "-I", "-m", "compileall", "-qq", "-j0", venv / "lib"]
            subprocess.run(compileall, capture_output=True)
            stamp.write_text(wanted, encoding="utf-8")
        return sorted(path.stem for path in venv.glob("lib/*/site-packages/*.dist-info"))


@dataclass(frozen=True)
class Converter(Tool):
    formats: tuple[str, ...]
    arguments: Callable[[Case, Path], Command]

    def command(self, work: Path, case: Case, output: Path) -> Command:
        return [self.path(work), *self.arguments(case, output)]


def _call(command: Command) -> None:
    done = subprocess.run(command, env=user_environment(), capture_output=True)
    if done.returncode:
        raise Failed(last_words(done.stderr))


def _paddle2onnx_arguments(case: Case, output: Path) -> Command:
    return [
        *("--model_dir", case.model),
        *("--model_filename", case.program.name),
        *("--params_filename", case.weights.name),
        *("--save_file", output),
        *("--opset_version", OPSET),
    ]


CANON = Converter(
    "canon",
    "canon",
    (str(CHECKOUT),),
    formats=("legacy", "pir"),
    arguments=lambda case, output: ["convert", case.model, "-o", output],
)
PEERS = (
    Converter(
        "paddle2onnx-1.3.1",
        "paddle2onnx",
        ("paddle2onnx==1.3.1", "paddlepaddle==2.6.2", "packaging", "setuptools"),
        formats=("legacy",),
        arguments=_paddle2onnx_arguments,
    ),
    Converter(
        "paddle2onnx-2.1.0",
        "paddle2onnx",
        # Without the last three it installs them as it runs, and that would count as its time.
        (
            *("paddle2onnx==2.1.0", "paddlepaddle==3.3.1", "packaging", "setuptools"),
            *("onnx_graphsurgeon", "onnxruntime", "sympy"),
        ),
        formats=("legacy", "pir"),
        arguments=_paddle2onnx_arguments,
    ),
    Converter(
        "p2o",
        "p2o",
        ("p2o==0.1.2",),
        formats=("pir",),
        arguments=lambda case, output: [case.program, case.weights, output, "--opset", OPSET],
    ),
)
CONVERTERS = {tool.name: tool for tool in (CANON, *PEERS)}
ONNXSLIM = Tool("onnxslim", "onnxslim", ("onnxslim==0.1.99", "onnxruntime"))
