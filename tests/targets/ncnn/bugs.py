"""Graphs on which ncnn fails without a workaround. tests/sweep/witnesses/ncnn.toml names them."""

import numpy as np

from canon.primitives.transcendental import Transcendental

ENDS = np.array([[0, 1, -2, 41, -82, 0.25, np.inf, -np.inf] * 4], "float32")
FINITE = ENDS.clip(-9, 9)

BUGS = {
    "division": (lambda b, x: 1 / x, ENDS),
    "logarithm": (lambda b, x: b.log(x), ENDS),
    "arctangent": (lambda b, x: b.create_base_op(Transcendental, [x], name="atan"), ENDS),
    "arcsine": (lambda b, x: b.create_base_op(Transcendental, [x], name="asin"), FINITE * 0.7),
    "cube": (lambda b, x: x**3, FINITE),
    "power": (lambda b, x, y: x**y, FINITE, np.full_like(FINITE, 3)),
}
