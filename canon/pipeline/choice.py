"""From what the user names to a target."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from canon import registry
from canon.errors import OptionError
from canon.files import PathLike
from canon.files.atomic_write import file_for
from canon.formats.onnx.signatures import OPSETS
from canon.formats.suffixes import SUFFIXES
from canon.ir.graph import Graph
from canon.legalization.target import BaseTarget
from canon.options import Options
from canon.targets.onnxruntime import OnnxRuntimeTarget


def choose_target(options: Options) -> BaseTarget:
    """Give a target that is set up for these options. One that the caller made is never changed."""
    if options.opset is not None and options.opset not in OPSETS:
        raise OptionError(f"canon does not write opset {options.opset!r}", f"one from {OPSETS[0]} to {OPSETS[-1]}")
    if options.opset_is_minimum and options.opset is not None:
        target = choose_target(replace(options, opset=None))
        return target.at(target.nearest_opset(options.opset)) if target.may_raise_opset else target
    target = _find(options)
    if options.opset is not None and not target.format.has_opset:
        raise OptionError(f"the target {target.name!r} does not write ONNX, so it has no opset", "leave out --opset")
    if options.opset not in (None, target.opset):
        raise OptionError(
            f"the target {target.name!r} writes opset {target.opset}, not {options.opset}", "leave out --opset"
        )
    if target.profiles and target.opset not in (opsets := target.opsets):
        written = f"opsets {opsets[0]} to {opsets[-1]}" if opsets else "no opset that this profile allows"
        raise OptionError(f"the target {target.name!r} writes {written}, not {target.opset}", "leave out --opset")
    return target


def target_for(model: Graph, target: BaseTarget) -> BaseTarget:
    """A pipeline becomes a folder of networks, unless one of the target's files can hold it."""
    if not model.provenance.is_pipeline or target.holds_pipelines or target.for_networks is not target:
        return target
    from canon.pipeline.ocr.folder import FolderTarget

    return FolderTarget(target)


def with_target_for(output: PathLike, options: Options) -> Options:
    """Where no target is named, name the one whose files end as this output does."""
    suffix = file_for(output, "model").suffix.lower()
    if options.target is not None or suffix in ("", OnnxRuntimeTarget.suffix):
        return options
    for name in _likeliest_first(suffix):
        if getattr(registry.targets.get(name), "suffix", None) == suffix:
            return replace(options, target=name)
    return options


def _likeliest_first(suffix: str) -> Iterator[str]:
    """A target is mostly named after its format. To list them all is to import them all."""
    yield SUFFIXES.get(suffix, "").lower()
    yield from registry.targets


def _find(options: Options) -> BaseTarget:
    if options.target is None or isinstance(options.target, BaseTarget):
        if not options.target_options:
            return options.target or OnnxRuntimeTarget(options.opset)
        if options.target is None:
            raise OptionError("target options are given, but no target", "--target NAME; `canon targets` lists them")
        raise OptionError("target options are given for a target that is already made", "give the target by its name")
    if not isinstance(options.target, str | os.PathLike):
        raise OptionError(f"{options.target!r} is not a target", "a name, the path of a profile, or a Target")
    spec = os.fspath(options.target)
    return _from_profile(Path(spec), options) if spec.lower().endswith(".toml") else _make(spec, options)


def _from_profile(path: Path, options: Options) -> BaseTarget:
    from canon.legalization.profile_rules import ProfileRules

    rules = ProfileRules.read(path)
    profile = rules.profile
    if options.opset not in (None, *profile.opset_range):
        raise OptionError(f"the profile {path} is not for opset {options.opset}", "leave out --opset")
    if profile.target == "npu":  # The profile is then the whole device.
        return _make("npu", options)
    target = _make(profile.target, replace(options, target=profile.target)).replace(narrowed_by=[rules])
    return target.at(target.nearest_opset(profile.opset or target.opset)) if target.may_raise_opset else target


def _make(name: str, options: Options) -> BaseTarget:
    """A registered function is called with the options, and so is a registered class's `from_options`."""
    if name not in registry.targets:
        known = ", ".join(sorted(registry.targets))
        raise OptionError(f"there is no target named {name!r}", f"one of {known}, or a profile that ends in .toml")
    factory = registry.targets[name]
    target: BaseTarget = getattr(factory, "from_options", factory)(options)
    return target.replace(name=name) if target.name in (BaseTarget.name, OnnxRuntimeTarget.name) else target
