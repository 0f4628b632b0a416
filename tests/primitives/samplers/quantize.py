import numpy as np

from canon.primitives.fence import Fence
from canon.primitives.quantize import Dequantize, Quantize
from tests.support.sampling import FLOATS, Const, sampler


@sampler(Quantize, Dequantize)
def linear(draw, primitive):
    shape, floats, codes = draw.shape(2), draw.choice(FLOATS), draw.choice(["int8", "int8", "uint8", "int16"])
    axis = draw.choice([None, draw.integer(1, len(shape) - 1)])
    channels = () if axis is None else shape[axis : axis + 1]
    scale = np.asarray(draw.rng.uniform(0.005, 0.05, channels), floats)
    zero_point = draw.array(channels, codes) if draw.flag() else np.zeros(channels, codes)
    x = draw.array(shape, floats if primitive is Quantize else codes)
    return primitive(axis=axis), x, Const(scale), Const(np.asarray(zero_point))


@sampler(Fence)
def fence(draw, _):
    return Fence(), draw.array(draw.shape(), FLOATS)
