from canon.primitives.attention import Attention, AttentionCore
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


@sampler(AttentionCore)
def attention_core(draw, _):
    dtype, is_packed = draw.choice(("float32", "float32", "float64")), draw.flag()
    batch, heads, tokens, others = draw.shape(4, 4)
    depth, value_depth = draw.shape(2, 2)
    parts = (tokens, depth), (others, depth), (others, value_depth)
    shapes = [(batch, count, heads * width) if is_packed else (batch, heads, count, width) for count, width in parts]
    if draw.flag():
        scores = (batch, heads, tokens, others)
        shapes.append(draw.choice([scores, (1, 1, tokens, others), draw.broadcastable(scores)]))
    op = AttentionCore(scale=draw.choice([1.0, 0.25]), heads=heads if is_packed else None)
    return op, *(draw.array(shape, dtype) for shape in shapes)
