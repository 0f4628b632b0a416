from canon.primitives.norm import BatchNorm, InstanceNorm, LayerNorm, LocalResponseNorm, RmsNorm
from tests.support.sampling import FLOATS, Const, sampler

EPSILON = 2.0**-7


@sampler(BatchNorm)
def batch_norm(draw, _):
    x = draw.array(draw.shape(2), FLOATS)
    scale, bias, mean, spread = (draw.array(x.shape[1:2], x.dtype) for _ in range(4))
    return BatchNorm(epsilon=EPSILON), x, scale, bias, mean, abs(spread)


@sampler(LayerNorm)
def layer_norm(draw, _):
    x = draw.array((*draw.shape(1, 3), 5), FLOATS)
    axis = draw.integer(1, x.ndim - 1)
    weights = [Const(draw.array(x.shape[axis:], x.dtype)) for _ in range(draw.integer(1, 2))]
    return LayerNorm(axis=axis, epsilon=EPSILON), x, *weights


@sampler(RmsNorm)
def rms_norm(draw, _):
    op, x, scale, *_ = layer_norm(draw, LayerNorm)
    return RmsNorm(axis=op.axis, epsilon=EPSILON), x, scale


@sampler(InstanceNorm)
def instance_norm(draw, _):
    x = draw.array((*draw.shape(2), 5), FLOATS)
    return InstanceNorm(epsilon=EPSILON), x, draw.array(x.shape[1:2], x.dtype), draw.array(x.shape[1:2], x.dtype)


@sampler(LocalResponseNorm)
def local_response_norm(draw, _):
    op = LocalResponseNorm(size=draw.choice([1, 2, 3, 3, 5]), alpha=0.5, beta=0.75, bias=2.0)
    return op, draw.array(draw.shape(draw.choice([2, 4, 4])), FLOATS)
