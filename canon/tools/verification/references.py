"""What says how a model should behave: canon's interpreter, Paddle itself, or onnxruntime."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from canon.answers import Runnable
from canon.errors import CanonError, ModelError, OptionError, RunError
from canon.files import PathLike
from canon.files.source import Source
from canon.ir.dtypes import Array
from canon.ir.feeds import Feeds, check_feeds
from canon.ir.graph import Graph, Node
from canon.ir.ops import Constant
from canon.primitives.interpreter import Schedule
from canon.runtimes.isolation import Isolated
from canon.runtimes.worker import PATIENCE, Worker, WorkerLost
from canon.tools.original import copy_original
from canon.tools.verification.comparison import coarsest, precision_named

_SCRIPT = Path(__file__).with_name("paddle_worker.py")


def own_runtime(model: Graph) -> str:
    """Name the reference that owes nothing to canon."""
    return "onnxruntime" if model.provenance.is_onnx else "paddle"


class Interpreter:
    name = "canon's interpreter"

    def __init__(self, graph: Graph) -> None:
        self.graph, self._schedule = graph, Schedule(graph)
        # Why no reference that is independent of canon is used, or how to have one.
        self.remark = f"--against {own_runtime(graph)} checks those too"

    @property
    def description(self) -> str:
        return f"{self.name}, before patterns. It shares canon's handlers; {self.remark}"

    def run(self, feeds: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        wanted, found = set(names), {}

        def keep(node: Node, results: Sequence[Array]) -> None:
            found.update({v.name: a for v, a in zip(node.outputs, results, strict=True) if v.name and v.name in wanted})

        outputs = self._schedule.run(list(check_feeds(self.graph.input_types, feeds).values()), keep)
        return found | dict(zip(self.graph.output_names, outputs, strict=True))


class Paddle:
    """Runs in another process, since Paddle often needs an environment of its own."""

    name = "Paddle"

    def __init__(self, source: Source, saved: Graph, python: PathLike | None, scratch: Path) -> None:
        self._python, self._scratch = str(python or sys.executable), scratch
        self._inputs, self._outputs = saved.input_types, saved.output_names
        self._is_pir = saved.provenance.format.startswith("PIR")
        if not self._is_pir and saved.provenance.format != "legacy":
            raise OptionError(f"Paddle does not read the format {saved.provenance.format!r}", "leave out --against")
        self.description = "Paddle"
        # There, the script has none of canon's modules beside it to shadow Paddle's.
        shutil.copyfile(_SCRIPT, scratch / _SCRIPT.name)
        # Paddle wants plain files under its own names, and the model may lie in an archive or in memory.
        (scratch / ("model.json" if self._is_pir else "model.pdmodel")).write_bytes(source.program.data)
        weights = sorted({n.output.name for n in saved.ordered() if isinstance(n.op, Constant) and n.output.name})
        parts = [source.weights] if source.weights else [source.sibling(name) for name in weights]
        if parts:
            with (scratch / "model.pdiparams").open("wb") as file:
                file.writelines(part.data for part in parts if part)

    def run(self, feeds: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        # An input that a cut leaves unused must still be fed.
        sizes = {name: [s if isinstance(s, int) else 1 for s in type_.shape] for name, type_ in self._inputs.items()}
        arrays = {name: np.ones(sizes[name], type_.dtype) for name, type_ in self._inputs.items()} | dict(feeds)
        inner = [name for name in names if name not in self._outputs]
        request = {
            "inputs": list(arrays),
            "starts": [name for name in feeds if name not in self._inputs],
            "inner": inner,
            "columns": [column for column, name in enumerate(self._outputs) if name in names],
        }
        np.savez(self._scratch / "inputs.npz", *arrays.values())
        reply = self._ask(request)
        self.description = f"Paddle {reply['version']}, on the CPU, in {self._python}"
        with np.load(self._scratch / "outputs.npz") as results:
            given = [*(name for name in self._outputs if name in names), *inner]
            return {name: results[f"arr_{i}"] for i, name in enumerate(given)}

    def _ask(self, request: Mapping[str, object]) -> dict[str, str]:
        """Each request gets a new process, since Paddle keeps a program's variables for as long as it lives."""
        version = " 3.0 or later" if self._is_pir else "; 2.6 reads the most files of this format"
        hint = f"--paddle-python PATH, naming a Python that has paddlepaddle{version}"
        python = str(Path(self._python).absolute()) if Path(self._python).is_file() else self._python
        try:
            with closing(Worker([python, _SCRIPT.name], folder=self._scratch)) as worker:
                reply: dict[str, str] = worker.ask(request, PATIENCE)
        except OSError as error:
            raise OptionError(f"cannot start {self._python}: {error.strerror}", hint) from None
        except WorkerLost as lost:
            raise OptionError(f"{self._python} cannot run Paddle: {lost}", hint) from None
        if reply["stage"] == "run":
            raise RunError(f"Paddle rejects the inputs: {reply['error']}", "give others with --input-shape or --input")
        if reply["stage"] != "done":
            raise OptionError(f"{self._python} cannot {reply['stage']}: {reply['error']}", hint)
        return reply


class Original:
    """An ONNX model on onnxruntime, in a process of its own."""

    name = "onnxruntime"
    description = "the original on onnxruntime, with its optimizer off"

    def __init__(self, source: Source, ends: Graph, process: Isolated, scratch: Path) -> None:
        """`ends` has the inputs and outputs that the model is cut to."""
        self._process, self._path = process, copy_original(source, scratch, ends)
        try:
            interface = process.load(self._path)
        except CanonError as error:
            raise ModelError(f"onnxruntime cannot load the original: {self._reason(error)}") from None
        self._outputs = [port.name for port in interface.outputs]
        self.precision = coarsest(*map(precision_named, interface.precisions))

    def run(self, feeds: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        try:
            if not set(names).issubset(self._outputs):
                return self._process.inner_tensors(feeds, names)
            return dict(zip(self._outputs, self._process.run(feeds), strict=True))
        except RunError as error:
            hint = "give others with --input-shape or --input, or use --against interpreter"
            raise RunError(f"onnxruntime rejects the inputs: {self._reason(error)}", hint) from None

    def _reason(self, error: CanonError) -> str:
        return error.message.split(f"{self._path}: ", 1)[-1].replace(str(self._path), "the model")


# Its `run` gives the outputs and inner tensors of some names, or raises `RunError` if the feeds do not suit.
Reference: TypeAlias = Interpreter | Paddle | Original


def as_runnable(reference: Reference, model: Graph) -> Runnable:
    def run(feeds: Feeds) -> list[Array]:
        outputs = reference.run(feeds, model.output_names)
        return [np.asarray(outputs[name]) for name in model.output_names]

    return replace(Runnable.of(model), run=run)
