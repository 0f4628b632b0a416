import numpy as np

from canon.primitives.block_quantization import DequantizeBlocks
from canon.primitives.conv import Conv
from canon.primitives.dynamic_quantization import DynamicQuantize, DynamicRounding, HybridMatMul, IntegerProduct
from canon.primitives.fence import Fence
from canon.primitives.linalg import MatMul
from canon.primitives.quantize import Dequantize, Int8Weight, Quantize, TableWeight
from tests.support.sampling import FLOATS, Const, sampler


@sampler(Quantize, Dequantize)
def linear(draw, primitive):
    shape, floats, codes = draw.shape(2), draw.choice(FLOATS), draw.choice(["int8", "int8", "uint8", "int16"])
    axis = draw.choice([None, draw.integer(1, len(shape) - 1)])
    channels = () if axis is None else shape[axis : axis + 1]
    scale = np.asarray(draw.rng.uniform(0.005, 0.05, channels), floats)
    zero_point = draw.array(channels, codes) if draw.flag() else np.zeros(channels, codes)
    x = draw.array(shape, floats if primitive is Quantize else codes)
    return primitive(axis=axis), x, Const(scale), Const(np.asarray(zero_point))


@sampler(Fence)
def fence(draw, _):
    return Fence(), draw.array(draw.shape(), FLOATS)


@sampler(DynamicQuantize, DynamicRounding)
def dynamic(draw, primitive):
    x = draw.array(draw.shape(), "float32")
    return primitive(), np.asarray(draw.choice([x, x, np.abs(x), -np.abs(x), x * 0]))


@sampler(HybridMatMul)
def hybrid(draw, _):
    return HybridMatMul(), draw.array((2, 3, 8), "float32"), Const(draw.array((8, 4), "float32"))


@sampler(IntegerProduct)
def integer_product(draw, _):
    def codes(dtype, *shape):
        return np.asarray(draw.rng.integers(0, 256, shape)).astype(dtype)

    x, w = draw.choice(["int8", "uint8"]), draw.choice(["int8", "uint8"])
    if draw.flag():
        zeros = codes(w, 4) if draw.flag() else codes(w)
        return IntegerProduct(op=MatMul()), codes(x, 2, 3, 8), Const(codes(w, 8, 4)), codes(x), Const(zeros)
    op = IntegerProduct(op=Conv(strides=(1, 1), pads=(1, 0, 1, 0), dilations=(1, 1)))
    return op, codes(x, 1, 2, 4, 4), Const(codes(w, 3, 2, 3, 3)), codes(x), Const(codes(w, 3, 1, 1, 1))


@sampler(DequantizeBlocks)
def blocks(draw, _):
    bits, packed = draw.choice([2, 4, 8]), draw.rng.integers(0, 256, (3, 2, 4)).astype("uint8")
    zeros = draw.rng.integers(0, 2**bits, (3, 2) if draw.flag() else ())
    op = DequantizeBlocks(bits=bits, width=64 // bits - draw.integer(0, 3))
    return op, packed, draw.array((3, 2), "float32"), Const(np.asarray(zeros, "uint8"))


@sampler(Int8Weight)
def int8_weight(draw, _):
    shape = draw.shape(1)
    return Int8Weight(), draw.array(shape, ("int8",)), draw.array((*shape[:-1], 1), ("float32",))


@sampler(TableWeight)
def table_weight(draw, _):
    return TableWeight(), draw.array(draw.shape(1), ("uint8",)), draw.array((256,), ("float32",))
