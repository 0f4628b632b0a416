"""Whatever the model and the target, the flags that canon suggests work when they are pasted."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import canon
from canon import registry
from canon.analysis.typical_sizes import prepared_ranges
from canon.cli import main
from canon.ir.graph import SizeRange
from canon.options import Options
from canon.pipeline.stages import load_shaped
from tests.support.cases import ROOT
from tests.support.programs import Pir

PADDED_TO_488 = """
PreProcess:
  transform_ops:
  - ResizeTableImage: {max_len: 488}
  - PaddingTableImage: {size: [488, 488]}
  - ToCHWImage:
"""
LISTED_FOR_TENSORRT = "Hpi: {trt_dynamic_shapes: {x: [[1, 3, 8, 8], [1, 3, 40, 56], [8, 3, 64, 64]]}}"
SHELLS_NAME = "-it's=$x;*"


def of_a_picture(name="x", side_file=None):
    model = Pir()
    model.output(model.op("relu", model.input(name, [-1, 3, -1, -1])), "y").save(Path("model"))
    if side_file is not None:
        Path("model/inference.yml").write_text(side_file, encoding="utf-8")


def decoder():
    """Its mask covers the cache and the new tokens."""
    model = Pir()
    past, new = model.input("past_key", [-1, -1]), model.input("tokens", [-1, -1])
    axis = model.op("full", shape=[1], value=1.0, dtype="int32", type_=("int32", [1]))
    keys = model.op("concat", model.op("0.combine", past, new), axis)
    model.output(model.op("add", keys, model.input("mask", [-1, -1])), "y").save(Path("model"))


def detector():
    shutil.copytree(ROOT / "tests/cases/regressions/multiclass_nms3.ties_and_odd_boxes.pir/model", "model")


# How each is saved, the flags that it is first converted with, and the shape that a hint must give.
MODELS = {
    "side file": (lambda: of_a_picture(side_file=PADDED_TO_488), [], "x=1,3,488,488"),
    "listed sizes": (lambda: of_a_picture(side_file=LISTED_FOR_TENSORRT), [], "x=1,3,40,56"),
    "classifier": (of_a_picture, ["--preprocess", "ppocr-cls"], "x=1,3,48,192"),
    "recogniser": (of_a_picture, ["--preprocess", "ppocr-rec", "--rename", "x=line"], "x=1,3,48,320"),
    "partly fixed": (of_a_picture, ["--input-shape", "x=1,3,32,w"], "x=1,3,32,224"),
    "quoted": (lambda: of_a_picture(SHELLS_NAME), [], f"{SHELLS_NAME}=1,3,224,224"),
    "decoder": (decoder, [], "mask=1,256"),
    "detector": (detector, [], None),
}


def canon_command(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def pasted(flags):
    words = shlex.split(flags)
    assert shlex.join(words) == flags, "a shell would read these otherwise"
    return words


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("target", sorted(registry.targets))
@pytest.mark.parametrize("name", MODELS)
def test_convert_and_inspect_suggest_the_same_flags_and_those_work(name, target):
    save, given, shape = MODELS[name]
    save()
    command = ["model", "--target", target, *given]
    verdict = json.loads(canon_command("inspect", *command, "--json").stdout)["target"]
    result = canon_command("convert", *command, "-o", "out")
    assert (result.exit_code == 0) == verdict["fits"]
    hints = set(re.findall(r"try: (--(?:input-shape|nms) .*?)(?: \(or with .*)?$", result.output, re.MULTILINE))
    assert hints == {verdict["flags"]} - {None}
    if shape is not None:
        assert verdict["fits"] or shape in pasted(verdict["flags"])
    for hint in hints:
        result = canon_command("convert", *command, "-o", "out", *pasted(hint))
        assert result.exit_code == 0, result.output


def test_fixed_sizes_are_not_suggested_where_they_do_not_help():
    model = Pir()
    model.output(model.op("nonzero", model.input("x", [-1])), "y").save(Path("model"))
    with pytest.raises(canon.CanonError, match=r"(?s)even with fixed shapes.*nonzero") as refusal:
        canon.convert("model", "out.onnx", target="rknn")
    assert "--input-shape" not in str(refusal.value)
    assert canon.inspect("model", target="rknn").target.in_one_line.startswith("does not fit: pd_op.nonzero")


def test_no_sizes_are_suggested_that_the_model_rejects():
    model = Pir()
    total = model.op("add", model.input("x", [1, -1]), model.weight("w", np.ones(7, np.float32)))
    model.output(total, "y").save(Path("model"))
    with pytest.raises(canon.CanonError, match="try: --input-shape NAME=SIZES"):
        canon.convert("model", "out.onnx", target="rknn")


@pytest.mark.parametrize(
    ("preset", "least", "usual", "most"),
    [("ppocr-rec", (48, 320), (48, 320), (48, 1920)), ("ppocr-det", (32, 32), (960, 960), (960, 960))],
)
def test_the_steps_give_a_range_of_sizes(preset, least, usual, most):
    of_a_picture()
    ranges = prepared_ranges(load_shaped("model", Options(preprocess=preset)))
    assert ranges == {"x": SizeRange(*((1, 3, *sides) for sides in (least, usual, most)))}


def test_ncnns_hint_takes_the_place_of_a_batch_that_was_asked_for():
    of_a_picture()
    command = ["convert", "model", "-o", "out.param", "--input-shape", "x=2,3,8,8"]
    (hint,) = re.findall(r"try: (--input-shape [^;]*)", canon_command(*command).output)
    assert canon_command(*command, *pasted(hint)).exit_code == 0
