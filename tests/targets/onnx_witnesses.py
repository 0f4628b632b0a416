"""Small ONNX models that some runtime gets wrong without a workaround. Each function gives a graph and its runs."""

import itertools

import numpy as np

from tests.support.onnx_models import canonical, parse
from tests.targets.narrow_witnesses import floats

# OpenVINO and MNN must both give the answers of these.
CASES = {}
ENDS = np.float32([0, -3, 3, -1, 1, np.inf, np.nan, 1e30])


def case(function):
    CASES[function.__name__] = function
    return function


def graph_of(text, **weights):
    return canonical(parse(text, **weights))


def in_a_branch(type_, result, steps, *arrays, **weights):
    """`steps` make `a` of `x`. The other branch gives its negative."""
    other = steps.replace("a =", "c =").replace("t =", "u =").replace("(t", "(u")
    text = f"""({type_} x, bool taken) => ({result} y) {{
        y = If (taken) <
            then_branch = yes () => ({result} a) {{ {steps} }},
            else_branch = no () => ({result} d) {{ {other} d = Neg(c) }}
        >
    }}"""
    return graph_of(text, **weights), [{"x": x, "taken": np.array(taken)} for x in arrays for taken in (True, False)]


@case
def line_convolved_in_a_branch():
    steps = "t = Unsqueeze(x, axes) a = Conv(t, w)"
    return in_a_branch("float[1, n]", "float[1, 4, m]", steps, floats(1, 8), axes=np.array([1]), w=floats(4, 1, 3))


@case
def truncated_in_a_branch():
    return in_a_branch("float[2, 4]", "float[2, 4]", "t = Cast<to=6>(x) a = Cast<to=1>(t)", floats(2, 4) * 9)


@case
def softmax_in_a_branch():
    text = """(float[2, 8, 7] x, bool taken) => (float[2, 8, 7] y) {
        y = If (taken) <
            then_branch = yes () => (float[2, 8, 7] a) { a = Softmax<axis=1>(x) },
            else_branch = no () => (float[2, 8, 7] b) { b = Softmax<axis=0>(x) }
        >
    }"""
    return graph_of(text), [{"x": floats(2, 8, 7), "taken": np.array(taken)} for taken in (True, False)]


@case
def rms_norm_along_the_channels():
    text = """(float[2, 4, 4] x) => (float[2, 4, 4] y) {
        square = Mul(x, x) mean = ReduceMean(square, axes) padded = Add(mean, epsilon) root = Sqrt(padded)
        factor = Reciprocal(root) normal = Mul(x, factor) y = Mul(normal, scale)
    }"""
    return graph_of(text, axes=np.array([1]), epsilon=np.float32(1e-5), scale=floats(4)), [{"x": floats(2, 4, 4)}]


@case
def stack_of_no_trips(rows="2"):
    item = f"float[{rows}, 3]"
    text = f"""({item} x, int64 trips) => ({item} y, float[t, {rows}, 3] stack) {{
        y, stack = Loop (trips, , x) <
            body = trip (int64 i, bool go, {item} s) => (bool again, {item} next, {item} item) {{
                again = Identity(go) next = Add(s, s) item = Neg(s)
            }}
        >
    }}"""
    runs = itertools.product([int(rows)] if rows.isdigit() else [2, 4], [0, 3, 0])
    return graph_of(text), [{"x": floats(count, 3), "trips": np.array(trips)} for count, trips in runs]


@case
def stack_of_no_trips_at_dynamic_sizes():
    return stack_of_no_trips("n")


@case
def stack_beside_a_growing_tensor():
    text = """(float[2] x) => (float[m] y, float[3, 2] stack) <int64 trips = {3}> {
        y, stack = Loop (trips, , x) <
            body = trip (int64 i, bool go, float[k] s) => (bool again, float[l] next, float[2] item) {
                again = Identity(go) next = Concat<axis=0>(s, x) total = ReduceSum(s) item = Mul(x, total)
            }
        >
    }"""
    return graph_of(text), [{"x": floats(2)}]


@case
def infinite_divisor():
    text = "(float[8] x, float[3, 1] y) => (float[3, 8] z) { z = Mod<fmod=1>(x, y) }"
    return graph_of(text), [{"x": np.clip(ENDS, -9, 9), "y": np.float32([[np.inf], [-np.inf], [2]])}]


@case
def power_of_nan():
    return graph_of("(float[8] x) => (float[8] y) { y = Exp(x) }"), [{"x": ENDS}]


@case
def sample_between_pixels():
    text = """(float[1, 1, 1, 5] x, float[1, 1, 4, 2] grid) => (float[1, 1, 1, 4] y) {
        y = GridSample<mode="nearest", align_corners=1>(x, grid)
    }"""
    grid = np.float32([[[[place, 0] for place in (-0.75, -0.25, 0.25, 0.75)]]])
    return graph_of(text), [{"x": floats(1, 1, 1, 5), "grid": grid}]


@case
def count_less_one():
    text = """(float[3, 4, 5] x) => (int64[3, 1, 5] y) <float zero = {0}, int64[1] one = {1}> {
        above = Greater(x, zero) ones = Cast<to=7>(above) count = ReduceSum(ones, one) y = Sub(count, one)
    }"""
    return graph_of(text), [{"x": floats(3, 4, 5)}]


@case
def nearly_whole_quotients():
    """Each dividend is a rounded multiple of its divisor, or the float below that."""
    text = """(float[2, 500] x, float[500] y) => (float[2, 500] a, float[2, 500] b) <float c = {0.7}> {
        p = Div(x, y) a = Floor(p) q = Div(x, c) b = Floor(q)
    }"""
    divisors = np.where(np.arange(500) % 2, np.abs(floats(500)) + np.float32(0.1), np.float32(0.7))
    multiples = np.arange(500, dtype="float32") * divisors
    return graph_of(text), [{"x": np.stack([multiples, np.nextafter(multiples, np.float32(0))]), "y": divisors}]


@case
def computed_recurrent_weights():
    text = """(float[3, 2, 2] x, float[1, 12, 2] w, float[1, 12, 3] r) => (float[3, 1, 2, 3] y) {
        y = LSTM<hidden_size=3>(x, w, r)
    }"""
    return graph_of(text), [{"x": floats(3, 2, 2), "w": floats(1, 12, 2), "r": floats(1, 12, 3)}]


def nearest_like_another(settings):
    """At each of these sizes, a tie goes another way if the division is not ONNX's."""
    coordinates, rounding = settings.split()
    text = f"""(float[1, 1, h, w] x, float[1, 1, u, v] like) => (float[1, 1, u, v] y) {{
        sizes = Shape(like)
        y = Resize<coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}">(x, , , sizes)
    }}"""
    sizes = [((14, 26), (46, 22)), ((2, 28), (110, 46)), ((6, 4), (74, 1)), ((2, 122), (3, 61))]
    return graph_of(text), [{"x": floats(1, 1, *old), "like": floats(1, 1, *new)} for old, new in sizes]


def product_of_no_terms():
    text = """(float[2, 3, 0] x, float[3, 0] rows, float[0, 5] w) => (float[2, 3, 5] y, float[3, 5] z) {
        product = MatMul(x, w) y = Add(product, c) z = Gemm(rows, w, c)
    }"""
    return graph_of(text, c=floats(5)), [{"x": floats(2, 3, 0), "rows": floats(3, 0), "w": floats(0, 5)}]


def large_unsigned():
    text = "(uint32[2] x) => (bool[2] y) <uint32 five = {5}> { y = Less(x, five) }"
    return graph_of(text), [{"x": np.uint32([3, 2**31 + 5])}]


def empty_halves():
    text = "(float[2] x) => (float[2] y, float16[2, 0] none) { y = Neg(x) none = Identity(empty) }"
    return graph_of(text, empty=np.empty((2, 0), "float16")), [{"x": floats(2)}]


def large_halves_in_a_norm():
    text = "(float16[1, 5, 1, 1] x) => (float16[1, 5, 1, 1] y) { y = LRN<size=3>(x) }"
    return graph_of(text), [{"x": np.full((1, 5, 1, 1), 300, "float16")}]


def attention_from_one_product():
    text = """(float[2, 9, 64] x) => (float[18, 64] y) <
        int64[2] flat = {18, 64}, int64[3] batch = {2, 9, 192}, int64[3] thirds = {64, 64, 64},
        int64[4] apart = {2, 9, 4, 16}
    > {
        rows = Reshape(x, flat) product = Gemm(rows, w, bias) joined = Reshape(product, batch)
        q, k, v = Split<axis=2>(joined, thirds)
        q4 = Reshape(q, apart) queries = Transpose<perm=[0, 2, 1, 3]>(q4)
        k4 = Reshape(k, apart) keys = Transpose<perm=[0, 2, 3, 1]>(k4)
        v4 = Reshape(v, apart) values = Transpose<perm=[0, 2, 1, 3]>(v4)
        scores = MatMul(queries, keys) weights = Softmax(scores) heads = MatMul(weights, values)
        steps = Transpose<perm=[0, 2, 1, 3]>(heads) y = Reshape(steps, flat)
    }"""
    return graph_of(text, w=floats(64, 192) / 16, bias=floats(192) / 4), [{"x": floats(2, 9, 64)}]


def attention_with_constant(part):
    """`part` is q, k or v."""
    text = """(float[2, 4, 8, 8] x) => (float[2, 8, 32] y) <int64[3] joined = {2, 8, 32}> {
        q = Relu(x) k = Tanh(x) v = Sigmoid(x)
        scores = MatMul(q, k) weights = Softmax(scores) heads = MatMul(weights, v)
        rows = Transpose<perm=[0, 2, 1, 3]>(heads) y = Reshape(rows, joined)
    }"""
    text = text.replace(f"{part} =", "unread =", 1)
    return graph_of(text, **{part: floats(2, 4, 8, 8) / 2}), [{"x": floats(2, 4, 8, 8)}]


def dynamically_quantized_layer():
    text = """(float[1, 8, 32] x) => (float[1, 8, 32] y) <float step = {0.002}> {
        codes, scale, zero = DynamicQuantizeLinear(x) rounded = DequantizeLinear(codes, scale, zero)
        w = DequantizeLinear(stored, step) y = MatMul(rounded, w)
    }"""
    return graph_of(text, stored=(floats(32, 32) * 30).astype("int8")), [{"x": floats(1, 8, 32)}]
