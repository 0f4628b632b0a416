from canon.primitives.attention import Attention
from tests.support.sampling import sampler


@sampler(Attention)
def attention(draw, _):
    dtype, batch = draw.choice(("float32", "float32", "float64")), draw.choice([1, 1, 2])
    heads, depth, tokens, others = draw.shape(4, 4)
    widths = draw.shape(3, 3)
    outputs, shapes = draw.choice([widths[0], widths[0], 5]), []
    for count, width in zip((tokens, others, others), widths, strict=True):
        shapes += [(batch, count, width), (heads * depth, width), (heads * depth,)]
    shapes += [(outputs, heads * depth), (outputs,)]
    if draw.flag():
        shapes.append(draw.broadcastable((batch, heads, tokens, others)))
    return Attention(heads=heads, scale=draw.choice([1.0, 0.25])), *(draw.array(shape, dtype) for shape in shapes)
