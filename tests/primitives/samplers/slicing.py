from canon.primitives.slicing import Concat, Pad, Slice, Split, Triangle
from tests.support.sampling import DTYPES, Const, ints, sampler


@sampler(Concat)
def concat(draw, _):
    shape, dtype = draw.shape(1), draw.choice(DTYPES)
    axis = draw.integer(0, len(shape) - 1)
    shapes = [(*shape[:axis], draw.integer(0, 3), *shape[axis + 1 :]) for _ in range(draw.integer(1, 3))]
    return Concat(axis=axis), *(draw.array(each, dtype) for each in shapes)


@sampler(Split)
def split(draw, _):
    sections, before = draw.shape(2), draw.shape(0, 2)
    return Split(axis=len(before), sections=sections), draw.array((*before, sum(sections), *draw.shape(0, 1)), DTYPES)


@sampler(Slice)
def slice_(draw, _):
    x = draw.array(draw.shape(1), DTYPES)
    axes = draw.axes(x.ndim, 1)
    starts, ends = ([draw.integer(-6, 6) for _ in axes] for _ in range(2))
    return Slice(axes=axes), x, ints(starts), ints(ends), ints([draw.choice([1, 1, 2, -1, -2]) for _ in axes])


@sampler(Pad)
def pad(draw, _):
    x, mode = draw.array(draw.shape(1), DTYPES), draw.choice(["constant", "reflect", "edge", "wrap"])
    pads = [draw.integer(0, size - 1 if mode == "reflect" else 5) for size in x.shape * 2]
    return Pad(mode=mode), x, ints(pads), Const(draw.array((), x.dtype.name))


@sampler(Triangle)
def triangle(draw, _):
    return Triangle(upper=draw.flag(), offset=draw.integer(-3, 3)), draw.array(draw.shape(2), DTYPES)
