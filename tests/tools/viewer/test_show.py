"""The command's flags."""

import pytest

from canon.cli.commands.convert import command as convert
from canon.cli.commands.show import command as show_command
from canon.options import Options
from tests.tools.viewer.support import MODEL, show


def test_stages():
    assert "BatchNorm" in show(MODEL).output and "BatchNorm" not in show(MODEL, "--stage", "optimized").output
    assert "float32[4, 10]" in show(MODEL, "--target", "ipu", "--input-shape", "image=4,1,28,28").output


def test_it_takes_every_option_that_convert_does():
    options = {parameter.name for parameter in convert.params} & set(Options.__dataclass_fields__)
    assert options <= {parameter.name for parameter in show_command.params}


def test_flags_shape_the_graph():
    assert "float16" in show(MODEL, "--fp16").output
    assert "BatchNorm" in show(MODEL, "--stage", "fitted", "--no-optimize").output


@pytest.mark.parametrize(
    "flags", [["--target", "npu"], ["--fp16"], ["--int8", "samples"], ["--with-preprocessing"], ["--no-optimize"]]
)
def test_a_flag_that_the_stage_would_ignore_is_an_error(flags):
    result = show(MODEL, *flags, "--stage", "canonical")
    assert result.exit_code == 2 and "comes before" in result.output
