import gc

import pytest

import canon
from tests.support.cases import DIGITS


def test_the_collectors_setting_is_restored(tmp_path):
    usual = gc.get_threshold()
    gc.set_threshold(123)
    try:
        canon.convert(DIGITS / "model", tmp_path / "out.onnx")
        with pytest.raises(canon.CanonError):
            canon.convert(DIGITS / "model", tmp_path)
        assert gc.get_threshold() == (123, *usual[1:])
    finally:
        gc.set_threshold(*usual)
