from canon.ir.dtypes import INT8
from canon.primitives.activation import HardSwish, LeakyRelu
from canon.primitives.conv import Conv
from canon.primitives.elementwise import Clip, Relu, Sigmoid
from canon.primitives.fused import Fused, Int8Layer, OnCodes, Quantization, Shifted
from canon.primitives.linalg import MatMul
from tests.support.sampling import Const, sampler


@sampler(Fused)
def fused(draw, _):
    x, y = draw.array((2, 3, 4), "float32"), draw.array((4, 5), "float32")
    bias = [Const(draw.array((5,), "float32"))] if draw.flag() else []
    choices = [
        (None, ()),
        (Relu(), ()),
        (Clip(), (-1, 2)),
        (LeakyRelu(alpha=0.25), ()),
        (Sigmoid(), ()),
        (HardSwish(), ()),
    ]
    activation, bounds = choices[draw.integer(0, len(choices) - 1)]
    return Fused(op=MatMul(), has_bias=bool(bias), activation=activation, bounds=bounds), x, Const(y), *bias


@sampler(OnCodes)
def on_codes(draw, _):
    # With powers of two for scales, the sums are exact in any order.
    of_x, of_weight = Quantization(INT8, (0.5,), (3,)), Quantization(INT8, (0.25, 0.5), (0, 0), 1)
    op = OnCodes(op=MatMul(), quantizations=(of_x, of_weight), result=Quantization(INT8, (2.0,), (-5,)))
    return op, draw.array((3, 4), "int8"), Const(draw.array((4, 2), "int8"))


@sampler(Int8Layer)
def int8_layer(draw, _):
    steps = draw.choice([(), (0.013,), (0.13, 0.37, 0.0013)])
    op = Int8Layer(op=MatMul(), steps=steps, weight=Quantization(INT8, (0.25, 0.5), (0, 0), 1))
    return op, draw.array((4, 3), "float32"), Const(draw.array((3, 2), "int8"))


@sampler(Shifted)
def shifted(draw, _):
    conv = Conv(strides=(1, 1), pads=(draw.integer(0, 1),) * 4, dilations=(1, 1))
    x, weight, bias = draw.array((1, 2, 4, 5)), Const(draw.array((3, 2, 3, 3))), Const(draw.array((3,)))
    return Shifted(op=conv, shift=draw.choice([0.5, -2.0])), x, weight, *([bias] if draw.flag() else [])
