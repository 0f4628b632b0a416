from canon.primitives.reduce import ArgReduce, CumSum, Reduce, Softmax
from tests.support.sampling import DTYPES, FLOATS, NUMBERS, sampler


@sampler(Reduce)
def reduce(draw, _):
    how = draw.choice(["sum", "mean", "max", "min", "prod"])
    x = draw.array(draw.shape(1), {"mean": FLOATS, "max": DTYPES, "min": DTYPES}.get(how, NUMBERS))
    huge = x.dtype.kind in "iu" and how in ("sum", "prod")
    if huge and x.dtype == "int64":
        x += 2**53
    return Reduce(how=how, axes=draw.axes(x.ndim, 1), keepdims=draw.flag(), huge=huge), x


@sampler(ArgReduce, CumSum, Softmax)
def along_an_axis(draw, primitive):
    x = draw.array(draw.shape(1), FLOATS if primitive is Softmax else NUMBERS)
    chosen = {"axis": draw.integer(0, x.ndim - 1), "how": draw.choice(["max", "min"])}
    return primitive(**{name: chosen.get(name, draw.flag()) for name in primitive.model_fields}), x
