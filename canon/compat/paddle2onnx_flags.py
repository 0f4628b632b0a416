"""paddle2onnx's command line. It uses argparse, as they do, so that `-mf` and unique prefixes work."""

from __future__ import annotations

import argparse
import ast
import re
from collections.abc import Callable, Sequence
from typing import Any

# Each flag, and the argument of `export` that it stands for.
_BOOLEANS = {
    "--enable_auto_update_opset": "auto_upgrade_opset",
    "--enable_onnx_checker": "enable_onnx_checker",
    "--export_fp16_model": "export_fp16_model",
    "--enable_paddle_fallback": "enable_paddle_fallback",
    "--enable_dist_prim_all": "dist_prim_all",
    "--enable_verbose": "verbose",
    "--enable_dev_version": "enable_dev_version",
}


def _literal(*kinds: type) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            value = ast.literal_eval({"true": "True", "false": "False"}.get(text.lower(), text))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = text
        if value is not None and not isinstance(value, kinds):
            raise argparse.ArgumentTypeError(f"{text!r} is not a Python {kinds[0].__name__}")
        return value

    return parse


def _shapes(text: str) -> Any:
    """Python has no literal for `null`, `none` or `?`, which stand for a dynamic size as `None` does."""
    return _literal(dict)(re.sub(r"(?i)(?<=[\[(,])\s*(none|null|\?)\s*(?=[\]),])", "None", text))


def parse_flags(arguments: Sequence[str], version: str) -> dict[str, Any]:
    """Give only the flags that were passed. Wrong usage exits with 2."""
    parser = argparse.ArgumentParser(
        prog="canon paddle2onnx",
        description="Takes the flags of paddle2onnx 1.3 and 2.1. docs/paddle2onnx.md says what each one does here.",
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument
    add("--version", "-v", action="version", version=f"canon {version}, as paddle2onnx 1.3 and 2.1")
    add("--model_dir", "-m", required=True)
    add("--save_file", "-s", required=True)
    add("--opset_version", "-ov", type=int)
    add("--deploy_backend", "-d", type=str.lower, choices=["onnxruntime", "tensorrt", "rknn", "others"])
    add("--optimize_tool", choices=["polygraphy", "onnxoptimizer", "None"])
    add("--custom_ops", dest="custom_op_info", type=_literal(dict), metavar="DICT")
    add("--input_shape_dict", type=_shapes, metavar="DICT")
    add("--output_names", type=_literal(list, dict), metavar="LIST|DICT")
    add("--model_filename", "-mf", metavar="NAME")
    add("--params_filename", "-pf", metavar="NAME")
    add("--save_calibration_file", dest="calibration_file", metavar="NAME")
    add("--external_filename", dest="external_file", metavar="NAME")
    for flag, name in _BOOLEANS.items():
        add(flag, dest=name, type=_literal(bool, int), metavar="True|False")
    return vars(parser.parse_args(arguments))
