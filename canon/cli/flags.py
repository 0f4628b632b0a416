"""Flags that several commands share. Those of `conversion_flags` are the fields of `Options`."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from canon.errors import OptionError
from canon.files.atomic_write import file_for
from canon.files.inputs import as_input

Command = TypeVar("Command", bound=Callable[..., Any])


def _pairs(parse: Callable[[str], Any] = str) -> Callable[[click.Context, click.Parameter, tuple[str, ...]], Any]:
    def callback(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
        found = {}
        for text in given:
            key, equals, value = text.partition("=")
            if not key or not equals:
                raise click.BadParameter(f"{text!r} does not have the form {parameter.metavar}")
            if key in found:
                raise click.BadParameter(f"{key!r} is given twice")
            found[key] = parse(value)
        return found

    return callback


def _shapes(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, list[int | str]]:
    """Of two shapes for one input the later counts, so that a hint can be added to the command that was refused."""
    found: dict[str, list[int | str]] = {}
    for text in given:
        name, _, sizes = text.rpartition("=")
        if not name:
            raise click.BadParameter(f"{text!r} does not have the form {parameter.metavar}")
        found[name] = _shape(sizes)
    return found


def _names(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> list[str]:
    return [name.strip() for text in given for name in text.split(",") if name.strip()]


def _shape(text: str) -> list[int | str]:
    parts = [part.strip() for part in text.strip("[]() ").split(",") if part.strip()]
    for part in parts:
        if not (part.isidentifier() or part in ("-1", "?") or (part.isascii() and part.isdigit() and len(part) < 20)):
            raise click.BadParameter(f"{part!r} is not a size; write a shape such as x=1,3,48,width")
    return [part if part.isidentifier() or part == "?" else int(part) for part in parts]


def _setting(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _text_or_file(text: str) -> str:
    if not text.startswith("@"):
        return text
    try:
        return as_input(Path(text[1:])).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not in UTF-8"
        raise OptionError(f"cannot read {text[1:]}: {cause}", "name a text file in UTF-8") from None


def output_file(name: str) -> Callable[[click.Context, click.Parameter, str | None], Path | None]:
    """Give the callback of a flag that names a file to write, which has this name if the flag names a folder."""
    return lambda context, parameter, given: None if given is None else file_for(given, name)


def together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _many(*names: str, **settings: Any) -> Callable[[Any], Any]:
    return click.option(*names, multiple=True, **settings)


def _agreement_flag(name: str) -> Callable[[Any], Any]:
    about = "Keep layers in float32 until the results agree this much.  [default: 0.9 to 0.99, by task]"
    return click.option(name, type=click.FloatRange(0, 1), metavar="SHARE", help=about)


def _with_pipeline(command: Callable[..., None]) -> Callable[..., None]:
    """Give the command one `model`, whether that is named by the argument, or by --det, --rec and --cls."""

    @functools.wraps(command)
    def with_model(model: str | None, det: str | None, rec: str | None, cls: str | None, **flags: Any) -> None:
        if (det, rec, cls) != (None, None, None):
            from canon.ocr.model import Ocr

            return command(Ocr(det, rec, cls, file=model), **flags)
        if model is None:
            raise click.UsageError("Missing argument 'MODEL'. For OCR, give --det and --rec instead.")
        return command(model, **flags)

    return with_model


model_flags = together(
    _with_pipeline,
    click.argument("model", required=False),
    click.option("--det", metavar="MODEL", help="For OCR of whole pages, instead of MODEL: the text detection model."),
    click.option("--rec", metavar="MODEL", help="With --det: the text recognition model."),
    click.option("--cls", metavar="MODEL", help="With --det: the text direction classifier. Optional."),
    click.option(
        "--params", metavar="FILE", help="The weights file (.pdiparams), if it is not next to the model file."
    ),
    _many(
        "--input-shape",
        "input_shapes",
        metavar="NAME=SIZES",
        callback=_shapes,
        help="Set an input's shape, as in x=1,3,48,320. For a dynamic shape, use -1, None, ? or a name as a size.",
    ),
    _many("--inputs", metavar="A,B", callback=_names, help="Cut the model: make these tensors its inputs."),
    _many("--outputs", metavar="A,B", callback=_names, help="Cut the model: make these tensors its outputs."),
    _many("--rename", metavar="OLD=NEW", callback=_pairs(), help="Rename an input or an output."),
    click.option(
        "--nms",
        type=click.Choice(["exact", "fixed", "none"]),
        default="exact",
        help="A detector's NMS: keep it as it is, pad its output to a fixed shape, or remove it.  [default: exact]",
    ),
    click.option(
        "--preprocess",
        metavar="FILE|PRESET",
        help="How to preprocess the input. For images, a config file (inference.yml, preprocessor_config.json) or a "
        "preset: ppocr-det, ppocr-rec, ppocr-cls, imagenet. For text, a tokenizer.json or vocab.txt.",
    ),
)

target_flags = together(
    click.option(
        "--opset", type=click.IntRange(11, 23), help="The ONNX opset.  [default: 17, or higher if the model needs it]"
    ),
    click.option(
        "--target", metavar="NAME|FILE.toml", help="The runtime or device to convert for. See `canon targets`."
    ),
    _many(
        "--target-option",
        "target_options",
        metavar="KEY=VALUE",
        callback=_pairs(_setting),
        help="Set an option of the target. See `canon targets NAME`.",
    ),
)

metadata_flag = _many(
    "--metadata",
    metavar="KEY=VALUE",
    callback=_pairs(_text_or_file),
    help="Add metadata, such as labels. KEY=@FILE reads the value from a file.",
)

conversion_flags = together(
    model_flags,
    target_flags,
    click.option("--fp16", is_flag=True, help="Store the weights in float16 (FP16). Inputs and outputs stay float32."),
    click.option(
        "--fp16-samples",
        metavar="SAMPLES",
        help="Mixed precision: --fp16, and compute in float16 in the layers that stay accurate on these samples.",
    ),
    _agreement_flag("--fp16-agreement"),
    click.option(
        "--int8",
        metavar="SAMPLES",
        help="Post-training quantization to int8. Give about 100 calibration samples: "
        "a folder of images or .npz files, or a .txt file with one text on each line.",
    ),
    _agreement_flag("--int8-agreement"),
    click.option(
        "--int8-mode",
        type=click.Choice(["static", "dynamic", "weights"]),
        help="Static, dynamic or weight-only quantization.  [default: the fastest]",
    ),
    click.option(
        "--optimize/--no-optimize", default=True, help="Optimize the graph with the default patterns.  [default: on]"
    ),
    _many(
        "--enable-pattern",
        "enable_patterns",
        metavar="NAME",
        callback=_names,
        help="Turn an optimization on. See `canon patterns`.",
    ),
    _many(
        "--disable-pattern",
        "disable_patterns",
        metavar="NAME",
        callback=_names,
        help="Turn an optimization off. See `canon patterns`.",
    ),
    click.option(
        "--with-preprocessing",
        is_flag=True,
        help="Put the preprocessing into the file. It then takes an RGB image: uint8[height, width, 3].",
    ),
    click.option(
        "--with-postprocessing",
        is_flag=True,
        help="Put the postprocessing into the file. It then outputs text, labels, boxes or a mask.",
    ),
    metadata_flag,
)

runtime_flag = click.option(
    "--target", metavar="NAME", help="Run the file on this target's runtime.  [default: the one it was converted for]"
)

input_flag = _many(
    "--input",
    "input_files",
    metavar="NAME=FILE",
    callback=_pairs(Path),
    help="An .npy file, an image, a folder of images or .npz files, or a .txt file with one text on each line.",
)


def _with_texts(command: Callable[..., None]) -> Callable[..., None]:
    """Give the command its texts among `input_files`, for whichever input takes them."""

    @functools.wraps(command)
    def with_texts(*arguments: Any, text: tuple[str, ...], text_pair: tuple[str, ...], **flags: Any) -> None:
        if text_pair and len(text_pair) != len(text):
            raise click.UsageError("give one --text-pair for each --text")
        if text:
            from canon.samples.texts import Texts

            flags["input_files"][""] = Texts(tuple(zip(text, text_pair, strict=True)) if text_pair else text)
        command(*arguments, **flags)

    return with_texts


text_flags = together(
    _with_texts,
    _many("--text", metavar="TEXT", help="The input of a text model. May be repeated."),
    _many("--text-pair", metavar="TEXT", help="The second text of a pair, such as the passage after a question."),
)
