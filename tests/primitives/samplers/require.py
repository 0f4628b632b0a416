import numpy as np

from canon.primitives.require import Require
from tests.support.sampling import DTYPES, sampler


@sampler(Require)
def require(draw, _):
    return Require(assumption="all is well"), draw.array(draw.shape(), DTYPES), np.zeros((), np.int64)
