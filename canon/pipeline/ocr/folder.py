"""Fits an OCR pipeline to a target whose files cannot hold all of it. Each network is fitted and written alone."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from canon.analysis.input_axes import shape_flags
from canon.errors import OptionError, Problem
from canon.files import PathLike
from canon.formats.base import Progress
from canon.formats.manifests import MANIFEST
from canon.formats.ocr_folder import NetworkEntry, OcrManifest, check_folder, save_folder
from canon.ir.graph import Graph
from canon.legalization.fit import Fit
from canon.legalization.passes import Fitting, run_passes, target_pass
from canon.legalization.target import BaseTarget
from canon.metadata import CHARACTERS_READ_KEY
from canon.ocr.settings import IMAGE, OUTPUTS, ROLES, Between, Role
from canon.pipeline.ocr.ends import PIXELS, pixels_for, split_steps, with_ends
from canon.pipeline.ocr.sizes import at_shapes, between_in, usual_shapes
from canon.primitives.network import networks_in


@target_pass
def fix_sizes(work: Fitting) -> None:
    """Give each network its usual sizes, if the target needs fixed ones and the user chose none."""
    if (work.graph.input_names, work.graph.output_names) != ([IMAGE], list(OUTPUTS)):
        message = f"for the target {work.target.name!r} a pipeline is a folder, whose input and outputs cannot change"
        raise OptionError(message, "leave out --rename, --inputs and --outputs")
    if work.target.for_networks.needs_fixed_inputs and (shapes := usual_shapes(work.graph)):
        work.graph = at_shapes(work.graph, shapes)
        flags = shape_flags(work.graph, shapes)
        work.fit.summary.append(f"dynamic shapes are not supported, so the shapes are those of {flags}")
    work.target = work.target.replace(between=between_in(work.graph))


@target_pass
def fit_networks(work: Fitting) -> None:
    """Take each network through the target's passes."""
    fit, bodies = work.fit, networks_in(work.graph)
    fit.program = {role: _fitted(work, role, bodies[role]) for role in ROLES if role in bodies}
    for role, network in fit.program.items():
        fit.illegal |= network.fit.illegal
        fit.summary += [f"{role}: {line}" for line in network.fit.notes()]
        fit.report[role] = network.fit.report
    if any(network.fit.next_step for network in fit.program.values()):
        fit.next_step = functools.partial(_next_steps, fit.program)
    work.take_as_checked()


def _next_steps(networks: Mapping[Role, Fitting], folder: Path) -> str:
    steps = ((each.fit.next_step, folder / f"{role}{each.target.suffix}") for role, each in networks.items())
    return "; ".join(step(file) for step, file in steps if step)


def _fitted(work: Fitting, role: Role, body: Graph) -> Fitting:
    """A recogniser picks each step's class itself, unless the target cannot."""
    inside = split_steps(work.target.between.steps[role]).inside
    for gives_best in (True, False) if role == "rec" else (False,):
        graph = with_ends(role, body, inside, gives_best=gives_best)
        fit = Fit(half_weights=work.fit.half_weights, in_half=work.fit.in_half)
        network = Fitting(graph, work.target.for_networks, work.options, fit)
        run_passes(network, "canonical")
        run_passes(network, "clean")
        if not network.fit.illegal:
            break
    return network


class FolderTarget(BaseTarget):
    """Stands for a target in the conversion of one pipeline."""

    passes = (fix_sizes.on("frontend"), fit_networks)
    suffix = ""
    between: Between | None = None

    def __init__(self, inner: BaseTarget) -> None:
        self._inner = inner
        self.name, self.opset, self.format, self.runtime = inner.name, inner.opset, inner.format, inner.runtime
        self.stands_in_for, self.int8_scheme = inner.stands_in_for, inner.int8_scheme

    @property
    def for_networks(self) -> BaseTarget:
        return self._inner

    def problems(self, graph: Graph, fit: Fit) -> list[Problem]:
        """Flags that cut a model do not reach into a pipeline."""
        found = [p for each in fit.program.values() for p in each.target.problems(each.graph, each.fit)]
        return [replace(problem, hint="another model for that role, or another target") for problem in found]

    def place(self, output: PathLike, stem: str, inputs: frozenset[Path]) -> tuple[Path, Path]:
        check_folder(Path(output), self.name, inputs)
        return Path(output), Path(output, MANIFEST)

    def write(self, graph: Graph, fit: Fit, output: Path, progress: Progress | None = None) -> list[Path]:
        assert self.between is not None
        self.require_legal(graph, fit)
        entries, written, bodies = {}, dict[str, Path](), networks_in(graph)
        splits = {role: split_steps(steps) for role, steps in self.between.steps.items()}
        with tempfile.TemporaryDirectory(prefix="canon-") as scratch:
            for role, network in fit.program.items():
                main = Path(scratch, role + network.target.suffix)
                files = dict.fromkeys([main, *network.target.write(network.graph, network.fit, main)])
                written |= {file.name: file for file in files}
                entries[role] = NetworkEntry(
                    files=[file.name for file in files],
                    input=PIXELS,
                    shape=[
                        size if isinstance(size, int) else None
                        for size in pixels_for(bodies[role], splits[role].inside)
                    ],
                    outputs=network.graph.output_names,
                )
            between = self.between.model_copy(update={"steps": {role: each.outside for role, each in splits.items()}})
            metadata = {key: text for key, text in graph.metadata.items() if key != CHARACTERS_READ_KEY}
            manifest = OcrManifest(target=self.name, networks=entries, metadata=metadata, between=between)
            return save_folder(output, manifest, written, graph.provenance.paths)
