"""Matrix products and other small linear algebra."""

import paddle

from tests.differential.drawing import FLOATS, NUMBERS, draw


@draw("addmm")
def addmm(d):
    dtype, m, k, n = d.pick(*FLOATS), d.size(), d.integer(1, 5), d.integer(1, 5)
    start = d.input(d.pick([m, n], [1, n], [m, 1], [1, 1], [n]), dtype)
    x, y = d.input([m, k], dtype), d.pick(d.weight, d.tensor)(d.values([k, n], dtype))
    return d.call(paddle.addmm, start, x, y, beta=d.pick(1.0, 0.0, d.real(-2, 2)), alpha=d.real(-2, 2))


@draw("dot")
def dot(d):
    shape, dtype = d.shape(1, 2), d.pick(*NUMBERS)
    return d.call(paddle.dot, d.input(shape, dtype), d.input(shape, dtype))


@draw("mv")
def mv(d):
    shape, dtype = d.shape(2, 2), d.pick(*FLOATS)
    return d.call(paddle.mv, d.input(shape, dtype), d.input(shape[1:], dtype))


@draw("outer", "kron")
def all_pairs(d):
    dtype = d.pick(*NUMBERS)
    return d.call(getattr(paddle, d.op), *(d.input(d.shape(1, 3, high=3), dtype) for _ in range(2)))


@draw("cross")
def cross(d):
    shape, dtype = d.shape(1), d.pick(*NUMBERS)
    axis = d.axis(len(shape))
    shape[axis] = 3
    # With no axis Paddle takes the first of size 3, so no other may be 3.
    if d.chance(0.3):
        return d.call(paddle.cross, *(d.input([2] * (axis % len(shape)) + [3, 4], dtype) for _ in range(2)))
    return d.call(paddle.cross, d.input(shape, dtype), d.input(shape, dtype), axis)


@draw("trace")
def trace(d):
    shape = d.shape(2, low=3)
    axes = d.axes(len(shape), 2, 2)
    if d.legacy:  # 2.6 takes the wrong diagonal when the axes descend
        axes.sort(key=lambda axis: axis % len(shape))
    return d.call(paddle.trace, d.input(shape, d.pick(*NUMBERS)), d.integer(-2, 2), *axes)


@draw("einsum", weight=5)
def einsum(d):
    dtype, sizes = d.pick(*FLOATS), {letter: d.size(high=4) for letter in "ijkbZ"}
    batch = d.shape(1, 2, high=3) if d.chance(0.25) else []
    terms = [d.sample(sizes, d.integer(1, 3)) for _ in range(d.pick(1, 2, 2, 2, 3))]
    if d.chance(0.15) and not (d.legacy and batch):  # a diagonal
        terms[0].append(terms[0][0])
    tensors = [d.input(batch + [sizes[letter] for letter in term], dtype) for term in terms]
    dots, letters = "..." * bool(batch), sorted({letter for term in terms for letter in term})
    equation = ",".join(dots + "".join(term) for term in terms)
    if d.chance(0.8):
        equation += f"->{dots}{''.join(d.sample(letters, d.integer(0, len(letters))))}"
    return d.call(paddle.einsum, equation, *tensors)
