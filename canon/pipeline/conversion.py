"""From a model's files, or from a graph, to a target's files."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from canon.analysis.input_axes import describe_ties
from canon.files import PathLike
from canon.files.inputs import recording_inputs
from canon.ir.graph import Graph
from canon.legalization.input_sizes import DynamicInputs
from canon.legalization.target import BaseTarget
from canon.ocr.model import Ocr
from canon.options import Int8Mode, Options, Samples
from canon.pipeline.choice import choose_target, target_for, with_target_for
from canon.pipeline.destination import choose_destination, total_size
from canon.pipeline.stages import WRITING_STARTS, Compilation, Model, compile_graph, load_shaped
from canon.support.garbage import rare_collections
from canon.support.progress import StageProgress, part_of, silent
from canon.support.text import format_bytes, format_rows

if TYPE_CHECKING:
    from canon.pipeline.precision.outcome import Fp16Outcome, Int8Outcome


@dataclass(frozen=True)
class Report:
    """What a conversion did. `str(report)` is the summary that the command prints."""

    files: tuple[Path, ...]
    # None for a format other than ONNX.
    opset: int | None
    # Each name with its type, such as "float32[batch, 3, 48, 320]".
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    ops_before: int
    ops_after: int
    size: int
    seconds: float
    # Which patterns fired, and why near misses declined.
    explanation: str
    # What the target has to say, in short and in full.
    notes: tuple[str, ...]
    target_report: Mapping[str, Any]
    # The input sizes that a repeated name promises to be equal.
    ties: tuple[str, ...] = ()
    # The model's main file, or its folder.
    output: Path = Path()
    # What `int8=` or `fp16_samples=` achieved.
    int8: Int8Outcome | None = None
    fp16: Fp16Outcome | None = None
    # The target's name.
    target: str = ""

    def __str__(self) -> str:
        rows = [("input", f"{name}: {type_}") for name, type_ in self.inputs.items()]
        rows += [("tied", tie) for tie in self.ties]
        rows += [("output", f"{name}: {type_}") for name, type_ in self.outputs.items()]
        opset = "" if self.opset is None else f", at opset {self.opset}"
        rows += [("ops", f"{self.ops_before} -> {self.ops_after}{opset}")]
        rows += [("target", note) for note in self.notes]
        rows += [("int8", line) for line in (self.int8.lines() if self.int8 else ())]
        rows += [("fp16", line) for line in (self.fp16.lines() if self.fp16 else ())]
        in_folder = f"{len(self.files)} files in {self.files[0].parent}" if len(self.files) > 2 else ""
        written = in_folder or ", ".join(map(str, self.files))
        rows += [("wrote", f"{written} ({format_bytes(self.size)}) in {self.seconds:.2f} s")]
        return format_rows(rows, 7)


def convert(
    model: PathLike | bytes | Graph | Ocr,
    output: PathLike,
    opset: int | None = None,
    *,
    params: PathLike | bytes | None = None,
    input_shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    nms: Literal["exact", "fixed", "none"] = "exact",
    fp16: bool = False,
    optimize: bool = True,
    enable_patterns: Sequence[str] = (),
    disable_patterns: Sequence[str] = (),
    target: PathLike | BaseTarget | None = None,
    target_options: Mapping[str, Any] | None = None,
    metadata: Mapping[str, str] | None = None,
    report: PathLike | None = None,
    preprocess: PathLike | None = None,
    with_preprocessing: bool = False,
    with_postprocessing: bool = False,
    int8: Samples | None = None,
    int8_agreement: float | None = None,
    int8_mode: Int8Mode | None = None,
    fp16_samples: Samples | None = None,
    fp16_agreement: float | None = None,
) -> Report:
    """Convert a Paddle or ONNX model, to ONNX or for a target. The output appears whole or not at all.

    Args:
        model: What `canon.load` takes; an `Ocr` pipeline; or a graph, at any stage, which is left unchanged.
        output: The file to write, or with a slash at its end the folder for it; for a bundle, the folder.
            Without `target`, a suffix such as `.tflite` chooses the target that writes it.
        opset: From 11 to 23. By default 17, or the lowest higher one that the model needs.
        params: Weights that do not lie beside the program.
        input_shapes: New sizes, by input name. -1, None or a name in place of a number is a dynamic size.
        inputs: The tensors at which to start the model.
        outputs: The tensors at which to cut the model.
        rename: New names for inputs and outputs.
        nms: What a detector gives: its own rows, `keep_top_k` rows an image, or all its boxes and scores.
        fp16: Store the weights in float16. Only layers that cannot overflow compute in it.
        optimize: False leaves only the mandatory patterns, and those in `enable_patterns`.
        enable_patterns: Patterns to switch on, by name.
        disable_patterns: Patterns to switch off, by name.
        target: A target's name, or the path of a TOML profile.
        target_options: Settings for that target.
        metadata: Entries for the file's metadata.
        report: Where to write the target's report, as JSON.
        preprocess: How to prepare a picture, in place of the model's side file: another such file, or a preset.
        with_preprocessing: Put those steps into the file, which then takes RGB as uint8[height, width, 3].
        with_postprocessing: Put the decoding into the file, which then gives the answer: text, labels, boxes or a mask.
        int8: Quantize, on these samples: a folder of pictures or of .npz files, or feeds as {name: array}.
        int8_agreement: Leave layers in float until the answers agree this far, from 0 to 1. By default by their kind.
        int8_mode: Integer layers with calibrated or run-time ranges, or int8 weights alone. By default the fastest.
        fp16_samples: `fp16`, and compute in float16 too, in the layers that bear it on these samples.
        fp16_agreement: As `int8_agreement`, for `fp16_samples`.
    """
    return convert_with(Options.from_arguments(locals()), model, output, report)


@rare_collections
def convert_with(
    options: Options,
    model: Model,
    output: PathLike,
    report_path: PathLike | None = None,
    progress: StageProgress = silent,
) -> Report:
    start = time.perf_counter()
    options = with_target_for(output, options)
    with recording_inputs():
        frontend = load_shaped(model, options)
        target = target_for(frontend, choose_target(options))
        destination = choose_destination(output, report_path, frontend.provenance, target)
        done = _compile_or_advise(frontend, options, target, progress)
        graph = done.graph
        with destination.reporting(_reported(done)):
            writing = part_of(progress, WRITING_STARTS, 1)
            files = done.target.write(graph, done.fit, destination.output, lambda n, of: writing("writing", n / of))
    return Report(
        output=destination.output,
        files=tuple(files),
        opset=done.target.written_opset,
        inputs={name: str(type_) for name, type_ in graph.input_types.items()},
        outputs={name: str(value.type) for name, value in zip(graph.output_names, graph.outputs, strict=True)},
        ops_before=frontend.count_ops(),
        ops_after=graph.count_ops(),
        size=total_size(files),
        seconds=time.perf_counter() - start,
        explanation=str(done.explanation),
        notes=done.fit.notes(destination.output),
        target_report=done.fit.report,
        ties=describe_ties(graph),
        int8=done.int8,
        fp16=done.fp16,
        target=done.target.name,
    )


def _reported(done: Compilation) -> dict[str, Any]:
    """Give what `--report` writes. A target whose report has changed its form says so with its own `version`."""
    common = {"target": done.target.name, "opset": done.target.written_opset, "version": 1}
    outcomes = {"int8": done.int8, "fp16": done.fp16}
    return common | done.fit.report | {name: outcome.as_data() for name, outcome in outcomes.items() if outcome}


def _compile_or_advise(frontend: Graph, options: Options, target: BaseTarget, progress: StageProgress) -> Compilation:
    """Where further flags make a refused model fit, name them."""
    try:
        done = compile_graph(frontend, options, progress, target=target)
    except DynamicInputs as refusal:
        from canon.pipeline.ways_round import advised, at_prepared_sizes

        if options.int8 is not None and (sized := at_prepared_sizes(frontend, options)) is not None:
            return _compile_or_advise(sized, options, target, progress)
        raise advised(refusal, frontend, options) from None
    if done.fit.illegal and options.target is not None:
        from canon.pipeline.ways_round import at_prepared_sizes, hint_for, way_that_fits, without_file_ties

        if other := without_file_ties(frontend, done):
            return other
        if options.int8 is not None and (sized := at_prepared_sizes(frontend, options)) is not None:
            return _compile_or_advise(sized, options, target, progress)
        if way := way_that_fits(frontend, options):  # If no flags help, the target's own refusal follows.
            done.target.require_legal(done.graph, done.fit, hint_for(way, frontend))
    return done


@rare_collections
def export(graph: Graph, output: PathLike, opset: int | None = None) -> None:
    """Write a canonical graph as ONNX, as it is, apart from what the opset lacks. The graph is left unchanged."""
    done = compile_graph(graph, Options(opset=opset, optimize=False), first="fitted")
    done.target.write(done.graph, done.fit, choose_destination(output, None, graph.provenance, done.target).output)
