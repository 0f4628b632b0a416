import numpy as np

from canon.primitives.control import Append, If, While
from canon.primitives.network import Network
from tests.support.graphs import build
from tests.support.sampling import sampler


def spec(array):
    return f"{array.dtype}[{', '.join(f'size{axis}' for axis in range(array.ndim))}]"


@sampler(If)
def branch(draw, _):
    x = draw.array(draw.shape(1), ("float32", "int64"))
    then = build(lambda b, x: (b.concat([x, x], 0), x), x=spec(x))
    otherwise = build(lambda b, x: (x * 3, b.full([1] * x.rank, 7, x.dtype)), x=spec(x))
    return If(then=then, otherwise=otherwise), np.array(draw.flag()), x


@sampler(While)
def loop(draw, _):
    x, trips = draw.array(draw.shape(1), ("float32", "int64")), draw.integer(0, 3)
    body = build(lambda b, x, i, n: (i + 1 < n, b.concat([x, x + 1], 0), i + 1), x=spec(x), i="int64[]", n="int64[]")
    return While(body=body), np.array(trips > 0), x, np.array(0, np.int64), np.array(trips, np.int64)


@sampler(Append)
def append(draw, _):
    item = draw.array(draw.shape(), ("float32", "int64"))
    return Append(), draw.array((draw.integer(0, 2), *item.shape), (item.dtype.name,)), item


@sampler(Network)
def network(draw, _):
    x = draw.array(draw.shape(1), ("float32", "int64"))
    return Network(role="det", body=build(lambda b, x: b.concat([x, x * 3], 0), x=spec(x))), x
