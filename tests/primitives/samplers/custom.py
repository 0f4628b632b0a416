import numpy as np

from canon.ir.types import TensorType
from canon.primitives.custom import Custom
from tests.support.sampling import sampler


@sampler(Custom)
def quick_gelu(draw, _):
    x = draw.array(draw.shape(1))
    settings = {"domain": "com.microsoft", "op_type": "QuickGelu", "settings": [("alpha", 2.0)]}
    return Custom(**settings, results=[TensorType.of(x)], meaning=lambda x: x / (1 + np.exp(-2 * x))), x
