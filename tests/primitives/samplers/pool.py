from canon.primitives.pool import AveragePool, GlobalAveragePool, MaxPool
from tests.support.sampling import FLOATS, sampler


@sampler(MaxPool, AveragePool)
def pool(draw, primitive):
    rank, same = draw.choice([1, 2, 2, 3]), draw.integer(0, 3) == 0
    kernel, strides = ([draw.integer(1, 3) for _ in range(rank)] for _ in range(2))
    pads = [0 if same else draw.integer(0, size - 1) for size in kernel * 2]
    attributes = {"include_pads": draw.flag()} if primitive is AveragePool else {}
    x = draw.array([*draw.shape(2, 2), *(draw.integer(3, 6) for _ in kernel)], FLOATS)
    return primitive(kernel=kernel, strides=strides, pads=pads, same=same, **attributes), x


@sampler(GlobalAveragePool)
def global_average_pool(draw, _):
    return GlobalAveragePool(), draw.array(draw.shape(3, 5), FLOATS)
