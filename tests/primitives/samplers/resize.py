from canon.primitives.resize import GridSample, Resize
from tests.support.sampling import FLOATS, ints, sampler


@sampler(Resize)
def resize(draw, _):
    mode, rank = draw.choice(["nearest", "linear", "cubic"]), draw.choice([1, 2, 2, 3])
    roundings = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
    rounding = draw.choice(roundings) if mode == "nearest" and draw.flag() else None
    half_pixels = [] if mode == "nearest" and not rounding else ["half_pixel", "half_pixel_or_edge"]
    coordinates = draw.choice(["asymmetric", "align_corners", *half_pixels])
    x = draw.array([*draw.shape(2, 2), *(draw.integer(2, 6) for _ in range(rank))], ("float32", "float32", "float64"))
    if draw.flag():
        return (
            Resize(mode=mode, coordinates=coordinates, rounding=rounding),
            x,
            ints([draw.integer(1, 9) for _ in range(rank)]),
        )
    return Resize(
        mode=mode,
        coordinates=coordinates,
        rounding=rounding,
        scales=[draw.choice([0.5, 0.7, 1.1, 2, 3]) for _ in range(rank)],
    ), x


@sampler(GridSample)
def grid_sample(draw, _):
    rank, dtype = draw.choice([2, 2, 3]), draw.choice(FLOATS)
    x = draw.array(draw.shape(rank + 2, rank + 2), dtype)
    op = GridSample(
        mode=draw.choice(["linear", "linear", "cubic", "nearest", "nearest_away"]),
        padding=draw.choice(["zeros", "border", "reflection"]),
        align_corners=draw.flag(),
    )
    return op, x, draw.array([len(x), *draw.shape(rank, rank), rank], dtype)
