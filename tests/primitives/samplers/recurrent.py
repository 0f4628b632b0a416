import numpy as np

from canon.primitives.recurrent import Recurrent
from tests.support.sampling import FLOATS, Const, sampler


@sampler(Recurrent)
def recurrent(draw, _):
    cell, gates = draw.choice([("lstm", 4), ("gru", 3), ("tanh", 1), ("relu", 1)])
    op = Recurrent(cell=cell, padded=draw.flag())
    (time, batch, width, hidden), directions, dtype = draw.shape(4), draw.integer(1, 2), draw.choice(FLOATS)
    shapes = (gates * hidden, width), (gates * hidden, hidden), (2 * gates * hidden,)
    weights = [Const(draw.array((directions, *shape), dtype) / 2) for shape in shapes]
    lengths = [draw.rng.integers(0, time + 1, batch, np.int32)] * op.padded
    states = [draw.array((directions, batch, hidden), dtype) for _ in range(op.state_count * draw.flag())]
    return op, draw.array((time, batch, width), dtype), *weights, *lengths, *states
