import typing

from canon.primitives.activation import Elu, Gelu, HardSigmoid, HardSwish, LeakyRelu, PRelu, Softplus
from canon.primitives.transcendental import Function, Transcendental
from tests.support.sampling import FLOATS, sampler


@sampler(Elu, Gelu, HardSigmoid, HardSwish, LeakyRelu, Softplus, Transcendental)
def activation(draw, primitive):
    options = {
        "alpha": draw.choice([0.1, 1.0, 1.5, -0.5]),
        "beta": draw.choice([0.5, 0.3]),
        "approximate": draw.flag(),
        "name": draw.choice(typing.get_args(Function)),
    }
    return primitive(**{name: options[name] for name in primitive.model_fields}), draw.array(draw.shape(), FLOATS)


@sampler(PRelu)
def prelu(draw, _):
    x = draw.array(draw.shape(), FLOATS)
    return PRelu(), x, draw.array(draw.broadcastable(x.shape), x.dtype)
