from canon.primitives.random import Random
from tests.support.sampling import ints, sampler


@sampler(Random)
def random(draw, _):
    distribution, dtype = draw.choice(["uniform", "normal"]), draw.choice(["float32", "float64"])
    return Random(distribution=distribution, dtype=dtype, seed=draw.choice([None, 7])), ints(draw.shape())
