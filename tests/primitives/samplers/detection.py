import numpy as np

from canon.primitives.detection_nms import NmsByScore, NonMaxSuppression
from canon.primitives.detection_roi import MaxRoiPool, RoiAlign
from tests.support.sampling import Const, sampler

DTYPES = ("float32", "float32", "float64")


def boxes(draw, leading, extent, least):
    corners = draw.rng.uniform(-0.1, 0.5, (*leading, 2)) * extent
    return np.concatenate([corners, corners + draw.rng.uniform(least, 0.6, corners.shape) * extent], -1)


@sampler(NonMaxSuppression)
def non_max_suppression(draw, _):
    shape, plain = (draw.integer(1, 3), draw.integer(0, 20)), draw.integer(0, 3) == 0
    op = NonMaxSuppression(
        threshold=draw.choice([0.125, 0.25, 0.625]),
        limit=draw.choice([None, 3]),
        inclusive=not plain and draw.flag(),
        decay=draw.choice([1.0, 1.0, 0.75]),
        plain=plain,
    )
    # Rounding makes boxes with no area, and a negative side one that is inside out.
    corners = boxes(draw, shape, draw.choice([3, 30]), 0 if plain else draw.choice([-0.2, 0.3]))
    return op, corners.round(draw.choice([0, 5])).astype(draw.choice(DTYPES)), draw.rng.random(shape) < 0.8


@sampler(NmsByScore)
def nms_by_score(draw, _):
    images, classes, count = draw.integer(1, 2), draw.integer(1, 3), draw.integer(1, 12)
    corners, scores = boxes(draw, (images, count), 30, 0.3), draw.rng.random((images, classes, count), np.float32)
    thresholds = [Const(np.array(number, np.float32)) for number in (0.125, 0.25)[: draw.integer(1, 2)]]
    limit = Const(np.array(draw.choice([2, 100]), np.int64))
    return NmsByScore(centred=draw.flag()), corners.astype(np.float32), scores, limit, *thresholds


@sampler(RoiAlign, MaxRoiPool)
def region_pool(draw, primitive):
    x = draw.array((draw.integer(1, 2), 2, draw.integer(3, 8), draw.integer(3, 8)), DTYPES)
    count, scale = draw.integer(0, 6), draw.choice([1.0, 0.25])
    sampling = {"samples": draw.integer(0, 2), "aligned": draw.flag()} if primitive is RoiAlign else {}
    op = primitive(bins=(draw.integer(1, 3), draw.integer(1, 3)), scale=scale, **sampling)
    return op, x, boxes(draw, [count], 8 / scale, 0.01).astype(x.dtype), draw.rng.integers(len(x), size=count)
