"""Control flow as `paddle.jit.to_static` makes it from Python's own statements."""

import paddle
from paddle.base.dygraph import base
from paddle.jit.dy2static.program_translator import convert_to_static

from tests.differential.drawing import FLOATS, draw


def if_elif_else(x, count, limit):
    if x.mean() > limit:
        y = x * 2
    elif count > 2 and x.max() > 0:
        y = paddle.tanh(x)
    else:
        y = -x
    return y


def early_return(x, count, limit):
    if x.mean() > limit or count == 1:
        return x * 3
    return paddle.sin(x)


def for_range(x, count, limit):
    for i in range(1, count * 2, 2):
        x = x * limit + paddle.cast(i, x.dtype)
    return x


def for_break(x, count, limit):
    y = x * 0.5
    for _ in range(count):
        y = y + paddle.abs(x)
        if y.mean() > 3 + limit:
            break
    return y


def for_continue(x, count, limit):
    y = x * limit
    for i in range(count):
        if i % 2 == 1:
            continue
        y = paddle.sin(y) + x
    return y


def for_rows(x, count, limit):
    total = paddle.zeros_like(x[0])
    for i in range(paddle.shape(x)[0]):
        total = total * limit + x[i]
    return total / paddle.cast(count, x.dtype)


def while_converges(x, count, limit):
    steps = paddle.zeros_like(count)
    while paddle.abs(x).max() > 0.3 and steps < count + 2:
        x = x * 0.6
        steps += 1
    return x * limit, steps


def nested_loops(x, count, limit):
    for i in range(count):
        for _ in range(i):
            x = paddle.tanh(x) + limit
        x = x * 1.5
    return x


def append_and_stack(x, count, limit):
    rows = []
    for _ in range(count):
        x = paddle.sin(x) * 2 + limit
        rows.append(x)
    return paddle.stack(rows)


def append_until(x, count, limit):
    rows = [x * 2]
    for _ in range(count):
        x = x + paddle.abs(x) * 0.5
        if x.mean() > 2 + limit:
            break
        rows.append(x)
    return paddle.concat(rows, axis=1)


def fill_a_buffer(x, count, limit):
    buffer = paddle.zeros([5, x.shape[-1]], x.dtype)
    for i in range(count):
        x = paddle.cos(x) + limit
        buffer[i] = x.mean(axis=0)
    return buffer


def greedy_decode(x, count, limit):
    tokens = paddle.zeros([paddle.shape(x)[0], 1], "int64")
    for _ in range(count):
        token = paddle.argmax(x, axis=1, keepdim=True)
        tokens = paddle.concat([tokens, token], axis=1)
        x = paddle.sin(x * 2 + paddle.cast(token, x.dtype) + limit)
        if (token == 0).all():
            break
    return tokens


FUNCTIONS = {
    function.__name__: function
    for function in (
        *(if_elif_else, early_return, for_range, for_break, for_continue, for_rows, while_converges),
        *(nested_loops, append_and_stack, append_until, fill_a_buffer, greedy_decode),
    )
}


@draw(*FUNCTIONS)
def translated(d):
    x, count = d.input([d.size(), d.integer(2, 4)], d.pick(*FLOATS)), d.input([], "int64", 1, 4)
    # to_static runs only in eager mode. This is its translation, in the mode that it would set.
    mode = base._to_static_mode_guard_ if d.legacy else base.to_static_mode_guard
    with mode(True):
        return d.call(convert_to_static(FUNCTIONS[d.op]), x, count, d.real(-1, 1))
