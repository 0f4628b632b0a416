"""Control flow built with Paddle's static API: branches, loops and tensor arrays, nested at random."""

import paddle
from paddle.static import nn
from paddle.tensor import array_length, array_read, array_write, create_array
from paddle.tensor.manipulation import tensor_array_to_tensor

from tests.differential.drawing import FLOATS, INTEGERS, Dynamic, draw


def index(value):
    return paddle.full([1], value, "int64")


class Programs:
    """Draws functions from a list of tensors to a list like it. Each comes with its description.

    Every choice is made before any op is added, because Paddle may trace a function more than once.
    """

    def __init__(self, d):
        self.d, self.dtype, width = d, d.pick(*FLOATS), d.integer(1, 4)
        self.shape = [*d.shape(1, 2, high=3), width]
        self.x = d.input(self.shape, self.dtype)
        self.matrix = d.weight(d.values([width, width], self.dtype, -1, 1))

    def block(self, depth, kind=None):
        kind = kind or self.d.pick("step", *(("cond", "case", "switch_case", "while") if depth else ()))
        return getattr(self, f"_{kind}")(depth - 1)

    def _step(self, _):
        steps = {
            "tanh(a) + x": lambda a, b: paddle.tanh(a) + self.x,
            "a * 0.5 - b": lambda a, b: a * 0.5 - b,
            "sin(a @ w)": lambda a, b: paddle.sin(paddle.matmul(a, self.matrix)),
            "relu(b) - mean(a)": lambda a, b: paddle.nn.functional.relu(b) - paddle.mean(a),
            "softmax(a)": lambda a, b: paddle.nn.functional.softmax(a),
            "full_like(a)": lambda a, b: paddle.full_like(a, 1.5),
            "copy(b)": lambda a, b: paddle.assign(b),
        }
        names = self.d.sample(steps, 2)
        return f"({', '.join(names)})", lambda a, b: [steps[name](a, b) for name in names]

    def _test(self):
        kind = self.d.pick("flag", "data", "data", "size")
        if kind == "flag":
            flag = self.d.input(self.d.pick([], [1]))
            return "flag > 0", lambda a: flag > 0
        if kind == "size":
            limit = self.d.integer(1, 4)
            return f"len(a) > {limit}", lambda a: paddle.shape(a)[0] > limit
        return "sum(a) > 0.123", lambda a: paddle.sum(a) > 0.123

    def _branches(self, depth, count):
        texts, functions = zip(*(self.block(depth) for _ in range(count)), strict=True)
        return " | ".join(texts), lambda *state: [lambda f=f: f(*state) for f in functions]

    def _cond(self, depth):
        (question, test), (text, branches) = self._test(), self._branches(depth, 2)
        return f"cond({question}: {text})", lambda a, b: nn.cond(test(a), *branches(a, b))

    def _case(self, depth):
        tests, (text, branches) = [self._test() for _ in range(2)], self._branches(depth, 3)

        def run(a, b):
            *chosen, default = branches(a, b)
            return nn.case([(test(a), branch) for (_, test), branch in zip(tests, chosen, strict=True)], default)

        return f"case({', '.join(question for question, _ in tests)}: {text})", run

    def _switch_case(self, depth):
        keys, selector = self.d.sample(range(4), 2), self.d.input([1], self.d.pick(*INTEGERS), 0, 3)
        text, branches = self._branches(depth, 3)

        def run(a, b):
            *chosen, default = branches(a, b)
            return nn.switch_case(selector, list(zip(keys, chosen, strict=True)), default)

        return f"switch_case({keys}: {text})", run

    def _while(self, depth):
        dtype, shape, early = self.d.pick(*INTEGERS), self.d.pick([], [1]), self.d.chance(0.3)
        trips = self.d.input(shape, dtype, 0, 3) if self.d.chance(0.7) else self.d.integer(0, 3)
        advance = self.d.pick(paddle.increment, lambda i: i + 1)
        text, body = self.block(depth)

        def proceed(i, a, _):
            return paddle.logical_and(i < trips, paddle.max(a) < 2.345) if early else i < trips

        def run(a, b):
            start = [paddle.zeros(shape, dtype), paddle.assign(a), paddle.assign(b)]
            return nn.while_loop(proceed, lambda i, a, b: [advance(i), *body(a, b)], start)[1:]

        return f"while(i < {self.d.show(trips)}{' and max(a) < 2.345' * early}: {text})", run


@draw("cond", "while", weight=3)
@draw("case", "switch_case")
def nested(d):
    programs = Programs(d)
    state = [programs.x * 0.7, d.input(programs.shape, programs.dtype)]
    for kind in [d.op] + [None] * d.chance(0.3):
        text, run = programs.block(d.pick(1, 2, 2, 3 if d.op in ("cond", "while") else 1), kind)
        d.note(f"a, b = {text}")
        state = run(*state)
    return state[: d.pick(1, 2, 2)]


@draw("cond_shapes_differ")
def cond_shapes_differ(d):
    x, flag = d.input(d.shape(2, 3, low=2), d.pick(*FLOATS, "int64")), d.input([1])
    changes = {
        "x * 2": lambda: x * 2,
        "x[1:]": lambda: x[1:],
        "concat(x, x)": lambda: paddle.concat([x, x], -1),
        "max(x, 0)": lambda: paddle.max(x, 0, keepdim=True),
    }
    names = d.sample(changes, 2)
    d.note(f"cond(x1 > 0: {' | '.join(names)})")
    result = nn.cond(flag > 0, *(changes[name] for name in names))
    return result * 3, paddle.shape(result)


@draw("while_variable_grows")
def while_variable_grows(d):
    x, trips, axis = d.input(d.shape(2, 3), d.pick(*FLOATS)), d.input([1], "int64", 0, 4), d.pick(0, 1)
    d.note(f"appends the mean along axis {axis} x1 times")

    def body(i, a):
        return [i + 1, paddle.concat([a, paddle.mean(a, axis, keepdim=True) * 1.5], axis)]

    # A size read from a tensor is dynamic, as the size of a variable that grows must be.
    start = paddle.gather(x, d.input([Dynamic(2)], "int64", 0, 0), axis)
    return nn.while_loop(lambda i, a: i < trips, body, [index(0), start])


def join(d, array, rank):
    stack = d.chance()
    joined, sizes = d.call(tensor_array_to_tensor, array, d.integer(0, rank - 1), stack)
    return [joined, sizes] if not (stack or d.legacy) and d.chance(0.3) else [joined]  # 2.6 writes no sizes


@draw("tensor_array", weight=2)
def tensor_array(d):
    dtype, shape, count = d.pick(*FLOATS, "int64"), d.shape(1, 3), d.integer(1, 4)
    array = create_array(dtype)
    for position in [*range(count), *d.sample(range(count), d.pick(0, 1))]:
        d.call(array_write, d.input(shape, dtype), index(position), array)
    if d.chance():
        return join(d, array, len(shape))
    if d.chance(0.4):
        return d.call(array.__getitem__, d.integer(0, count - 1)) * 2
    position = d.tensor(d.values([1], "int64", 0, count - 1))
    return d.call(array_read, array, position) * 2, array_length(array)


@draw("tensor_array_in_a_loop", weight=2)
def tensor_array_in_a_loop(d):
    programs, seeded = Programs(d), d.chance()
    trips, (text, step) = d.input([1], "int64", 1 - seeded, 4), programs.block(d.pick(0, 0, 1))
    d.note(f"appends the first of {text} to {'[x]' if seeded else '[]'}, {d.show(trips)} times")
    array = create_array(programs.dtype)
    if seeded:
        array_write(programs.x, index(0), array)

    def body(i, a, array):
        a, _ = step(a, array_read(array, i) if seeded else programs.x)
        return [i + 1, a, array_write(a, array_length(array), array)]

    _, last, array = nn.while_loop(lambda i, *_: i < trips, body, [index(0), programs.x * 0.7, array])
    return last, join(d, array, len(programs.shape))
