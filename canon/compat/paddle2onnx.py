"""paddle2onnx's `export`, as versions 1.3 and 2.1 have it. docs/paddle2onnx.md says what becomes of each argument."""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from canon.compat.backends import convert_for_backend
from canon.compat.custom_ops import pass_through
from canon.compat.differences import interface_differences
from canon.errors import CanonWarning, ModelError, OptionError, OutputError, Unsupported
from canon.files import PathLike
from canon.files.source import File, Source
from canon.formats.onnx.signatures import OPSETS
from canon.importers.loading import open_source, read
from canon.options import Options
from canon.pipeline.conversion import Report
from canon.pipeline.stages import load_shaped
from canon.version import __version__ as canon_version

__all__ = ["dygraph2onnx", "export"]
# Callers compare this with paddle2onnx's own releases, so it is the latest whose interface is taken.
__version__ = f"2.1.0+canon.{canon_version}"

_ORDER_1_3 = (
    *("opset_version", "auto_upgrade_opset", "verbose", "enable_onnx_checker", "enable_experimental_op"),
    *("enable_optimize", "custom_op_info", "deploy_backend", "calibration_file", "external_file", "export_fp16_model"),
)
_ORDER_2_1 = (*_ORDER_1_3[:2], "dist_prim_all", *_ORDER_1_3[2:], "optimize_tool")
# Arguments that cannot change the result, and why.
_HARMLESS = {
    "enable_experimental_op": "no op is experimental",
    "enable_paddle_fallback": "paddle2onnx does not use it either",
    "enable_dev_version": "there is one exporter",
    "dist_prim_all": "ops are decomposed wherever the opset needs it",
    "calibration_file": "a quantized model carries its scales in Q/DQ pairs",
    "external_file": "weights over 2 GB go into a file that is named after the model",
}


def export(
    model_filename: PathLike,
    params_filename: PathLike | None = None,
    save_file: PathLike | None = None,
    *arguments: Any,
    **keywords: Any,
) -> bytes | None:
    """Convert a model, and give the ONNX file's bytes if there is no `save_file`."""
    # Version 2.1 inserted an argument, which moves a flag to where 1.3 has `custom_op_info`.
    is_2_1 = len(arguments) > 6 and isinstance(arguments[6], bool)
    order = _ORDER_2_1 if is_2_1 else _ORDER_1_3
    settings = dict(zip(order, arguments, strict=False))
    wrong = [name for name in keywords if name in settings or name not in _ORDER_2_1]
    if wrong or len(arguments) > len(order):
        raise TypeError(f"export() got an unexpected or repeated argument {wrong[0] if wrong else arguments[-1]!r}")
    settings |= keywords
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "model.onnx") if save_file is None else save_file
        report = convert_as_paddle2onnx(model_filename, output, settings, Options(params=params_filename or None))
        if settings.get("verbose"):
            print(report)
        if save_file is None and any(file.suffix == ".data" for file in report.files):
            raise OutputError("the model is over 2 GB, so it cannot be given as bytes", "pass save_file")
        return report.output.read_bytes() if save_file is None else None


def dygraph2onnx(*arguments: Any, **keywords: Any) -> NoReturn:
    raise Unsupported("canon reads saved models, not live layers", "paddle.jit.save(layer, PATH), then canon.convert")


def convert_as_paddle2onnx(model: PathLike, output: PathLike, settings: Mapping[str, Any], options: Options) -> Report:
    """Convert with the settings that the caller gave, under the names that `export` has for them."""
    for name, reason in _HARMLESS.items():
        if settings.get(name):
            _note(f"{name} has no effect: in canon, {reason}")
    source = _open(model, options.params)
    frontend = load_shaped(source, options)
    if custom_ops := settings.get("custom_op_info"):
        for name in pass_through(frontend, custom_ops, resized=_changes_fixed_sizes(source, options)):
            _note(f"custom_ops names {name!r}, but the model has no such op")
    backend = str(settings.get("deploy_backend", "onnxruntime")).lower()
    report = convert_for_backend(backend, _compiling_options(settings), frontend, output)
    if settings.get("enable_onnx_checker", True):
        _check_file(report.output)
    for text in interface_differences(source, frontend, has_saved_outputs=not (options.outputs or options.rename)):
        _note(text)
    return report


def _open(model: PathLike, params: PathLike | bytes | None) -> Source:
    """Paddle saves no weights file for a model without weights, and users' commands name one all the same."""
    if params is None or isinstance(params, bytes) or os.path.lexists(params):
        return open_source(model, params)
    with suppress(ModelError):
        source = open_source(model)
        read(replace(source, weights=File("no weights", memoryview(b""))))
        return source
    return open_source(model, params)


def _changes_fixed_sizes(source: Source, options: Options) -> bool:
    if not options.input_shapes:
        return False
    saved = {value.name: value.shape for value in read(source).inputs}
    pairs = (pair for name, shape in options.input_shapes.items() for pair in zip(saved[name], shape, strict=True))
    return any(isinstance(old, int) and old != new for old, new in pairs)


def _compiling_options(settings: Mapping[str, Any]) -> Options:
    tool = settings.get("optimize_tool", "canon")
    if tool not in ("canon", "None", None):
        _note(f"canon's own patterns take the place of {tool}")
    upgrade = bool(settings.get("auto_upgrade_opset", True))
    return Options(
        opset=_opset(settings.get("opset_version", OPSETS[0]), upgrade),
        opset_is_minimum=upgrade,
        fp16=bool(settings.get("export_fp16_model")),
        optimize=bool(settings.get("enable_optimize", True)) and tool not in ("None", None),
    )


def _note(text: str) -> None:
    warnings.warn(text, CanonWarning, stacklevel=4)


def _opset(asked: int, upgrade: bool) -> int:
    if asked >= OPSETS[0]:
        return asked
    if not upgrade:
        raise OptionError(f"canon does not write opset {asked}", "opset 11 or higher, or leave automatic upgrade on")
    _note(f"opset {asked} is raised to {OPSETS[0]}, the lowest that canon writes")
    return OPSETS[0]


def _check_file(path: Path) -> None:
    import onnx

    try:
        onnx.checker.check_model(str(path))
    except onnx.checker.ValidationError as error:
        raise OutputError(f"{path} fails onnx's checker: {error}", "report this; it is a bug in canon") from None
