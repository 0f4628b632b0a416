from canon.primitives.unique import Unique
from tests.support.sampling import NUMBERS, sampler


@sampler(Unique)
def unique(draw, _):
    shape = (draw.integer(1, 9), *draw.choice([(), (), (2,), (1, 2)]))
    return Unique(ascending=draw.flag()), draw.rng.integers(0, 3, shape).astype(draw.choice(NUMBERS))
