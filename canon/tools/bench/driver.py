"""Converts or opens the files, judges their answers, and times them in turns."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from canon.analysis.typical_sizes import Shapes
from canon.answers import AnyReader, Runnable, wanted_from
from canon.errors import CanonWarning, CompileError, RunError
from canon.formats.base import Interface
from canon.importers.labels import collect_metadata
from canon.importers.loading import load, open_source, read
from canon.ir.dtypes import Array
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph
from canon.ir.types import TensorType
from canon.metadata import PREPROCESSING_KEY
from canon.ocr.model import Ocr
from canon.options import Options
from canon.pictures.aiming import own_preprocessing
from canon.pipeline.choice import choose_target
from canon.pipeline.destination import total_size
from canon.pipeline.reference import reference_for
from canon.pipeline.reuse import reusing_work
from canon.pipeline.stages import canonical_graph, load_shaped
from canon.pipeline.ways_round import without_warnings
from canon.runtimes.base import clock_for
from canon.runtimes.onnxruntime import OnnxRuntime
from canon.runtimes.timing import time_in_turns
from canon.support.progress import StageProgress, part_of, silent
from canon.tools.bench.converting import convert_for_target, runtime_of, timed_targets
from canon.tools.bench.entrant import Entrant, noting_failure
from canon.tools.bench.results import Benchmark, Row
from canon.tools.bench.workload import Workload, generated_workload, given_workload, shapes_of
from canon.tools.converted import is_foreign_onnx, open_converted, runs_as_it_is, runtime_for
from canon.tools.original import copy_original
from canon.tools.verification.pages import with_characters_of

# For the progress bar, the shares of the work that come before judging and before timing.
_JUDGING_STARTS, _TIMING_STARTS = 0.6, 0.8
_SECONDS_FOR_EACH_FILE = 0.5


@dataclass(frozen=True)
class Request:
    # Without files, the model is converted. Without a model, the first file stands for it.
    model: str | Ocr | None
    files: Sequence[Path] = ()
    options: Options = field(default_factory=Options)
    # Left empty, these are all that can be had.
    targets: Sequence[str] = ()
    precisions: Sequence[str] = ()
    inputs: Mapping[str, Array | Path] = field(default_factory=dict)
    threads: int = 1


def bench(request: Request, progress: StageProgress = silent) -> Benchmark:
    with reusing_work(), ExitStack() as stack:
        return _Contest(request, stack, progress).hold()


def is_to_be_converted(path: Path, targets: Sequence[str]) -> bool:
    """Tell whether an ONNX file that comes alone is a model. Otherwise it is measured as it is."""
    if not all(runs_as_it_is(path, Options(target=target)) for target in targets):
        return True
    if not is_foreign_onnx(path):
        return False
    try:
        with without_warnings():
            canonical_graph(load(path))
    except CompileError as refusal:
        warnings.warn(f"{refusal.args[0]}, so it is measured only as it is", CanonWarning, stacklevel=1)
        return False
    return True


class _Contest:
    """The stack holds the temporary folders and the runtimes' processes."""

    def __init__(self, request: Request, stack: ExitStack, progress: StageProgress) -> None:
        self.request, self.stack, self.progress = request, stack, progress
        self.rows: list[Row] = []
        self.entrants: list[Entrant] = []

    def hold(self) -> Benchmark:
        request = self.request
        self.progress("loading", 0)
        for path in request.files:
            self._enter_given(path)
        frontend = self._load()
        if request.model is None:
            reference = self.entrants[0].runnable(frontend, request.options)
        else:
            reference = reference_for(frontend, request.options.nms)
        given = given_workload(frontend, request.inputs, request.options)
        workload = given or self._generated_workload(frontend, reference)
        if not request.files:
            self._enter_original(frontend)
            self._convert(frontend, shapes_of(workload.timed))
        reader = self._judge(reference, frontend, workload)
        self._time(workload.timed)
        return Benchmark(
            threads=request.threads,
            clock=clock_for(request.threads),
            inputs={name: str(TensorType(array.dtype, array.shape)) for name, array in workload.timed.items()},
            sizes_from=workload.sizes_from,
            reference="the model" if request.model else str(request.files[0]),
            measure=reader.measure,
            samples=len(workload.samples),
            samples_from=workload.samples_from,
            rows=self.rows,
        )

    def _enter_given(self, path: Path) -> None:
        """A file that cannot be read is the user's mistake. One that its runtime rejects is a finding."""
        for target in self.request.targets or (None,):
            runtime = runtime_for(path, Options(target=target))
            row = Row(runtime.name, _precision_of(runtime.describe(path)), file=str(path))
            self.rows.append(row)
            if entrant := self._enter(row, path, target):
                row.size = total_size([file for file in entrant.file.files if file.exists()])

    def _enter_original(self, frontend: Graph) -> None:
        """It runs on each of the named targets that reads ONNX, or else on onnxruntime."""
        model, options = self.request.model, self.request.options
        is_cut = options.inputs or options.outputs or options.nms != "exact"
        if not isinstance(model, str) or not frontend.provenance.is_onnx or is_cut:
            return
        source, folder = open_source(model, options.params), self._temporary_folder()
        path = copy_original(source, folder, read(source) if options.input_shapes else None)
        precision = _precision_of(OnnxRuntime.describe(path))
        size = len(source.program.data) + total_size([file for file in folder.iterdir() if file != path])
        targets = [target for target in self.request.targets if runs_as_it_is(path, Options(target=target))]
        for target in targets or [OnnxRuntime.name]:
            runtime = runtime_of(choose_target(Options(target=target)))
            self.rows.append(row := Row(runtime.name, precision, file=source.program.name, size=size))
            self._enter(row, path, target)

    def _temporary_folder(self) -> Path:
        return Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="canon-bench-")))

    def _enter(self, row: Row, path: Path, target: str | None) -> Entrant | None:
        with noting_failure(row, path):
            file = self.stack.enter_context(open_converted(path, Options(target=target), self.request.threads))
            self.entrants.append(Entrant(row, file))
            return self.entrants[-1]
        return None

    def _signature(self) -> Graph:
        if self.rows[0].why_not is not None:
            raise RunError(self.rows[0].why_not, "put a file that runs first: the others are compared with it")
        file, graph = self.entrants[0].file, Graph()
        beside = open_source(file.path) if is_foreign_onnx(file.path) else None
        graph.metadata = collect_metadata(beside, {}, stored=file.interface.metadata)
        for name, type_ in file.input_types.items():
            graph.add_output(name, graph.add_input(name, type_))
        return graph

    def _load(self) -> Graph:
        """A dynamic input takes the sizes of the first file that has fixed them."""
        model, options = self.request.model, self.request.options
        if model is not None and self.entrants:
            options = with_characters_of(self.entrants[0].file.interface.metadata, options)
        frontend = load_shaped(self._signature() if model is None else model, options)
        if model and PREPROCESSING_KEY not in frontend.metadata and (steps := self._steps_in_files()):
            frontend = load_shaped(model, replace(options, metadata=steps))
        dynamic = [name for name, type_ in frontend.input_types.items() if type_.fixed_shape is None]
        fixed: Shapes = {}
        for entrant in self.entrants:
            for name, type_ in entrant.file.input_types.items():
                if name in dynamic and type_.fixed_shape is not None:
                    fixed.setdefault(name, type_.fixed_shape)
        return load_shaped(frontend, Options(input_shapes=fixed)) if fixed else frontend

    def _steps_in_files(self) -> dict[str, str]:
        """Give the steps that the model was converted with, from the first file that knows them."""
        for entrant in self.entrants:
            if own := own_preprocessing(entrant.file.interface.metadata):
                return own.model_copy(update={"inputs": {}, "embedded": False, "picture_size": None}).as_metadata()
        return {}

    def _generated_workload(self, graph: Graph, reference: Runnable) -> Workload:
        if self.request.model is not None:
            graph = canonical_graph(graph, self.request.options.nms)
            reference = Runnable.of(graph)
        return generated_workload(graph, reference.run, is_shaped=bool(self.request.options.input_shapes))

    def _convert(self, frontend: Graph, shapes: Shapes) -> None:
        options = self.request.options
        targets = self.request.targets or timed_targets()
        precisions = self.request.precisions or ["float32", "float16", *([] if options.int8 is None else ["int8"])]
        for target in targets:  # A mistaken name is refused before the long work.
            runtime_of(choose_target(replace(options, target=target)))
        converting = part_of(self.progress, 0, _JUDGING_STARTS)
        for number, target in enumerate(targets):
            folder = self._temporary_folder()
            progress = part_of(converting, number / len(targets), (number + 1) / len(targets))
            asked = replace(options, target=target)
            for row, path in convert_for_target(frontend, asked, precisions, shapes, folder, progress):
                self.rows.append(row)
                if row.why_not is None:
                    self._enter(row, path, target)

    def _judge(self, reference: Runnable, frontend: Graph, workload: Workload) -> AnyReader:
        progress = part_of(self.progress, _JUDGING_STARTS, _TIMING_STARTS)
        files = {entrant: entrant.runnable(frontend, self.request.options) for entrant in self.entrants}
        samples, reader = workload.samples, None
        for number, sample in enumerate(samples):
            progress("comparing results", number / len(samples))
            want = wanted_from(reference, sample)
            reader = reader or reference.reader(want)
            for entrant, file in files.items():
                if not entrant.has_failed:
                    entrant.judge(reader, want, file, workload.timed)
        assert reader is not None
        return reader

    def _time(self, feeds: Feeds) -> None:
        self.progress("timing", _TIMING_STARTS)
        if running := [entrant for entrant in self.entrants if not entrant.has_failed]:
            times = time_in_turns(running, feeds, _SECONDS_FOR_EACH_FILE * len(running))
            for entrant, seconds in zip(running, times, strict=True):
                entrant.conclude(seconds)


def _precision_of(interface: Interface) -> str:
    if "quantized" in interface.precisions:
        return "int8"
    return "float16" if "float16" in interface.precisions else "float32"
