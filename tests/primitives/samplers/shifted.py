from canon.primitives.conv import Conv
from canon.primitives.shifted import Shifted
from tests.support.sampling import Const, sampler


@sampler(Shifted)
def shifted(draw, _):
    conv = Conv(strides=(1, 1), pads=(draw.integer(0, 1),) * 4, dilations=(1, 1))
    x, weight, bias = draw.array((1, 2, 4, 5)), Const(draw.array((3, 2, 3, 3))), Const(draw.array((3,)))
    return Shifted(op=conv, shift=draw.choice([0.5, -2.0])), x, weight, *([bias] if draw.flag() else [])
