from canon.primitives.conv import Conv, ConvTranspose
from tests.support.sampling import FLOATS, sampler


@sampler(Conv, ConvTranspose)
def conv(draw, primitive):
    rank, dtype, groups = draw.choice([1, 2, 2, 3]), draw.choice(FLOATS), draw.integer(1, 3)
    kernel, strides, dilations = ([draw.integer(1, high) for _ in range(rank)] for high in (3, 3, 2))
    inputs, outputs = draw.integer(1, 2), draw.integer(1, 2)
    attributes = {"strides": strides, "dilations": dilations, "groups": groups}
    attributes["pads"] = [draw.integer(0, 2) for _ in range(2 * rank)]
    if primitive is ConvTranspose:
        attributes["output_padding"] = [draw.integer(0, stride - 1) for stride in strides]
    elif draw.integer(0, 3) == 0:
        attributes |= {"same": True, "pads": [0] * 2 * rank, "dilations": [1] * rank}
    channels = (groups * outputs, inputs) if primitive is Conv else (groups * inputs, outputs)
    x = draw.array([draw.integer(1, 2), groups * inputs, *(draw.integer(5, 7) for _ in kernel)], dtype)
    bias = [draw.array([groups * outputs], dtype)] if draw.flag() else []
    return primitive(**attributes), x, draw.array([*channels, *kernel], dtype), *bias
