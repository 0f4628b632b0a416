"""Matrix products and other small linear algebra."""

import paddle

from tests.differential.drawing import FLOATS, draw


@draw("addmm")
def addmm(d):
    dtype, m, k, n = d.pick(*FLOATS), d.size(), d.integer(1, 5), d.integer(1, 5)
    start = d.input(d.pick([m, n], [1, n], [m, 1], [1, 1], [n]), dtype)
    x, y = d.input([m, k], dtype), d.pick(d.weight, d.tensor)(d.values([k, n], dtype))
    return d.call(paddle.addmm, start, x, y, beta=d.pick(1.0, 0.0, d.real(-2, 2)), alpha=d.real(-2, 2))
