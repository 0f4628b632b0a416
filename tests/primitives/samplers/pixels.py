from canon.primitives.pixels import DepthToSpace
from tests.support.sampling import DTYPES, sampler


@sampler(DepthToSpace)
def depth_to_space(draw, _):
    block, (batch, channels, height, width) = draw.integer(2, 3), draw.shape(4, 4)
    return DepthToSpace(block=block), draw.array([batch, channels * block**2, height, width], DTYPES)
