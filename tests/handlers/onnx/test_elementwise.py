import numpy as np
import pytest

import canon
from tests.handlers.onnx.single_ops import check, floats, model_of
from tests.support.onnx_models import canonical

X = floats(3, 4)
SIGNED = np.array([[-7, 7, -8, 0, 9]]), np.array([[2], [-2], [4]])
SPECIAL = np.array([0, -0.0, 1, -2.5, np.inf, -np.inf, np.nan], np.float32)
FUNCTIONS = """
    Abs Neg Sign Floor Ceil Round Sqrt Exp Log Log1p Expm1 Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh
    Erf Reciprocal Relu LeakyRelu<alpha=0.3> ThresholdedRelu Elu<alpha=2.0> Selu Celu<alpha=2.0> Celu<alpha=-2.0> Gelu
    Gelu<approximate="tanh"> Sigmoid HardSigmoid<alpha=0.3> HardSwish Swish<alpha=2.0> Softplus Mish Softsign
    Shrink<bias=0.2> Hardmax<axis=0>
"""


@pytest.mark.parametrize("op", FUNCTIONS.split())
def test_a_function_of_one_tensor(op):
    check(f"y = {op}(x)", 29, x=X)


@pytest.mark.parametrize(
    "op", ["SwiGLU<alpha=2.0>", "GeGLU", "PRelu", "Mod", "Mod<fmod=1>", "Mean", "Sum", "Min", "Max"]
)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_function_of_two(op, dtype):
    check(
        f"y = {op}(x, z)", 29, x=X.astype(dtype), z=floats(3, 4, dtype=dtype, seed=1), atol=1e-6 if "Ge" in op else None
    )


@pytest.mark.parametrize(
    "op", ["Div", "Mod", "Mod<fmod=1>", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "BitwiseXor"]
)
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64"])
def test_integers(op, dtype):
    check(f"y = {op}(x, z)", x=SIGNED[0].astype(dtype), z=SIGNED[1].astype(dtype))


@pytest.mark.parametrize(
    ("base", "exponent", "want"),
    [
        (np.int32([4, 9, 10]), np.float32([0.5, 1.5, 2]), np.int32([2, 27, 100])),
        (np.float16([-1, 2]), np.int64([2049, 3]), np.float16([-1, 8])),
        (np.int64([3, -2]), np.int32([39, 3]), np.int64([3**39, -8])),
    ],
)
def test_a_power_has_the_dtype_of_its_base(base, exponent, want):
    check("y = Pow(x, z)", x=base, z=exponent, want=want)


@pytest.mark.parametrize(
    ("opset", "call", "low", "high"),
    [
        (7, "<min=-1.0>(x)", -1, None),
        (7, "<min=-1.0, max=2.0>(x)", -1, 2),
        (13, '(x, "", c)', None, 2),
        (13, "(x)", None, 99),
    ],
)
def test_clip_takes_its_bounds_from_attributes_or_inputs(opset, call, low, high):
    check(f"y = Clip{call}", opset, x=X, c=np.float32(2), want=np.clip(X, low, high))


def test_hardmax_of_an_old_opset_takes_the_last_axes_as_one():
    x = floats(2, 3, 4)
    check("y = Hardmax(x)", 11, x=x, want=(x == x.max((1, 2), keepdims=True)).astype(np.float32))


@pytest.mark.parametrize("op", ["IsNaN", "IsInf", "IsInf<detect_negative=0>", "IsInf<detect_positive=0>"])
def test_tests_of_floats(op):
    check(f"y = {op}(x)", x=SPECIAL)


@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "int64", "uint64"])
def test_shifts(direction, dtype):
    x, amounts = np.array([[1], [-1], [-77], [93]]), np.array([0, 1, 7, 31, 63, 64])
    check(f'y = BitShift<direction="{direction}">(x, z)', 28, x=x.astype(dtype), z=amounts.astype(dtype))


@pytest.mark.parametrize(
    ("dtype", "code", "bits", "bits_code"), [("f2", 10, "u2", 4), ("f4", 1, "i4", 6), ("f8", 11, "i8", 7)]
)
def test_the_bits_of_floats(dtype, code, bits, bits_code):
    info = np.finfo(dtype)
    edges = [0, -0.0, 1, 2 - info.eps, info.max, -info.tiny, info.smallest_subnormal * 3, np.inf, -np.inf]
    x = np.concatenate([np.array(edges, dtype), floats(20, dtype=dtype)])
    check(f"y = BitCast<to={bits_code}>(x)", 26, x=x, want=x.view(bits))
    check(f"y = BitCast<to={code}>(x)", 26, x=x.view(bits), want=x, rtol=0, atol=0)


@pytest.mark.parametrize(("code", "saturate"), [(17, 0), (17, 1), (18, 0), (18, 1), (19, 1), (20, 0), (20, 1)])
def test_a_cast_to_float8(code, saturate):
    x = np.float32([0.3, -17, 247, 248, 464, 465, -61439, 61440, 1e9, -np.inf, np.nan])
    check(f"z = Cast<to={code}, saturate={saturate}>(x) y = CastLike(z, x)", 24, x=x, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("mode", "want"), [("up", [0.5, 1, 2, 2, 8]), ("down", [0.25, 1, 1, 1, 4]), ("nearest", [0.25, 1, 1, 2, 8])]
)
def test_a_cast_to_a_power_of_two(mode, want):
    body = f'z = Cast<to=24, round_mode="{mode}">(x) y = Cast<to=1>(z)'
    check(body, 24, x=np.float32([0.3, 1, 1.45, 1.5, 7]), want=np.float32(want))


def test_an_overflow_to_the_infinity_of_float8_is_refused():
    with pytest.raises(canon.CanonError, match="saturate=1"):
        canonical(model_of("z = Cast<to=19, saturate=0>(x) y = Cast<to=1>(z)", {"x": X}))
