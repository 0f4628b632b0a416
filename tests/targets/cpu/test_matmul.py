"""The operator's life cycle, its refusals, and the float path."""

import subprocess
import sys

import numpy as np
import pytest

from canon.errors import InvalidOp, OptionError, RunError
from canon.targets.cpu import Activation, MatMul, TensorInfo


def f32(*shape, **fields):
    return TensorInfo(shape, "float32", **fields)


def u8(*shape, scale=1.0, zero_point=0):
    return TensorInfo(shape, "uint8", scale, zero_point)


def product(a, b, **options):
    op = MatMul(**options)
    out = op.configure(TensorInfo(a.shape, a.dtype), TensorInfo(b.shape, b.dtype))
    result = op.run(a, b)
    assert (result.shape, result.dtype) == (out.shape, a.dtype)
    return result


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("batch", [(), (3,), (2, 1, 3, 1, 2), (0,)])
@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("right", [False, True])
def test_floats_match_numpy(dtype, batch, left, right):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 10, (*batch, *shape)).astype(dtype) / 4 for shape in [(4, 7), (7, 5)])
    stored = a.swapaxes(-1, -2).copy() if left else a, b.swapaxes(-1, -2).copy() if right else b
    np.testing.assert_array_equal(product(*stored, transpose_lhs=left, transpose_rhs=right), a @ b)


def test_leading_axes_of_size_one_are_not_a_broadcast():
    assert product(np.ones((1, 2), "f4"), np.ones((1, 1, 2, 1), "f4")).tolist() == [[[[2]]]]


def test_float16_sums_in_float32_and_overflows_quietly():
    assert product(np.ones((1, 4096), "f2"), np.ones((4096, 1), "f2")).item() == 4096
    with np.errstate(all="raise"):
        assert product(np.full((1, 1), 300, "f2"), np.full((1, 1), 300, "f2")).item() == np.inf


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        (Activation.relu(), [0, 0.5, 9, np.nan]),
        (Activation.bounded_relu(6), [0, 0.5, 6, np.nan]),
        (Activation.clamp(-1, 2), [-1, 0.5, 2, np.nan]),
    ],
)
def test_activations(dtype, activation, expected):
    result = product(np.ones((1, 1), dtype), np.array([[-3, 0.5, 9, np.nan]], dtype), activation=activation)
    np.testing.assert_array_equal(result[0], expected)


def test_fast_math_rounds_both_operands_to_bfloat16():
    from ml_dtypes import bfloat16

    upper = np.arange(2**16, dtype=np.uint32)[:, None] << 16
    x = (upper | np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)).view(np.float32).reshape(-1, 1)
    with np.errstate(invalid="ignore"):
        expected = x.astype(bfloat16).astype(np.float32)
    one = np.ones((1, 1), np.float32)
    np.testing.assert_array_equal(product(x, one, fast_math=True), expected)
    np.testing.assert_array_equal(product(one, x.T, fast_math=True), expected.T)


@pytest.mark.parametrize(("dtype", "fast_math"), [("float32", False), ("float16", True)])
def test_operands_otherwise_keep_their_precision(dtype, fast_math):
    x = np.array([[1 + 2**-10]], dtype)
    assert product(x, np.ones_like(x), fast_math=fast_math) == x


@pytest.mark.parametrize(
    ("tensors", "reason"),
    [
        ((f32(2, 3), TensorInfo((3, 4), "float16")), "mixed dtypes.*rhs is float16"),
        ((u8(2, 3), u8(3, 4), TensorInfo((2, 4), "int8", 1)), "mixed dtypes.*out is int8"),
        ((TensorInfo((2, 2), "float64"),) * 2, "lhs is float64"),
        ((f32(2, 3, constant=True), f32(3, 4)), "lhs is constant"),
        ((f32(2, 3), f32(3, 4, constant=True)), "rhs is constant"),
        ((f32(5, 2, 3), f32(1, 3, 4)), "broadcasting"),
        ((f32(5, 2, 3), f32(3, 4)), "broadcasting"),
        ((f32(2, 3, 1, 1), f32(3, 2, 1, 1)), "broadcasting"),
        ((f32(3), f32(3, 4)), "rank must be at least 2"),
        ((f32(2, 3), f32(4, 3)), "3 columns but .* 4 rows"),
        ((f32(2, 3), f32(3, 4), f32(4, 2)), r"the product is float32\[2, 4\]"),
        ((f32(2, 3, scale=0.5), f32(3, 4)), "takes no scale"),
        ((u8(2, 3), u8(3, 4)), "needs out"),
        ((u8(2, 3), u8(3, 4, scale=None), u8(2, 4)), "rhs .* needs a scale"),
        ((u8(2, 3), u8(3, 4, scale=[1, 2, 3]), u8(2, 4)), "rhs has 3 scales"),
        ((u8(2, 3, scale=[1, 2, 3, 4]), u8(3, 4), u8(2, 4)), "lhs has 4 scales"),
        ((u8(2, 3), u8(3, 4), u8(2, 4, zero_point=-1)), "zero point of out"),
        ((u8(1, 33026), u8(33026, 1), u8(1, 1)), "overflow int32.* 33025"),
        ((np.ones((2, 3)), f32(3, 4)), "must be a TensorInfo"),
    ],
)
def test_validate_gives_the_reason_that_configure_raises(tensors, reason):
    op = MatMul()
    with pytest.raises(InvalidOp, match=reason) as refusal:
        op.configure(*tensors)
    assert op.validate(*tensors) == refusal.value.message


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: f32(-1, 2), "shape"),
        (lambda: f32(None, 2), "shape"),
        (lambda: TensorInfo((2, 2), "qasymm8"), "dtype"),
        *[(lambda s=s: u8(2, 2, scale=s), "scale") for s in (0, -1, np.nan, 1e39, 1e-50, [[1]], "x")],
        (lambda: u8(2, 2, zero_point=0.5), "zero_point"),
        (lambda: Activation.clamp(1, 0), "lower <= upper"),
        (lambda: Activation.bounded_relu(np.nan), "lower <= upper"),
        (lambda: Activation.bounded_relu("6"), "two numbers"),
        (lambda: MatMul(activation="relu"), r"Activation.relu\(\)"),
    ],
)
def test_malformed_descriptions(make, reason):
    with pytest.raises(OptionError, match=reason):
        make()


def test_only_a_successful_configure_changes_the_operator():
    op = MatMul(transpose_lhs=True)
    assert op.validate(f32(3, 2), f32(3, 4)) is None
    for use in (op.workspace, lambda: op.run(np.ones((3, 2), "f4"), np.ones((3, 4), "f4"))):
        with pytest.raises(RunError, match="not configured"):
            use()
    op.configure(f32(3, 2), f32(3, 4))
    assert op.validate(f32(9, 9), f32(9, 9)) is None
    with pytest.raises(InvalidOp):
        op.configure(f32(9, 9), f32(8, 8))
    assert op.workspace() == 24
    op.configure(f32(9, 9), f32(9, 9))
    assert op.workspace() == 324


@pytest.mark.parametrize(("left", "right", "size"), [(0, 0, 0), (1, 0, 60), (0, 1, 120), (1, 1, 180)])
def test_workspace_is_the_size_of_the_transposed_operands(left, right, size):
    op = MatMul(transpose_lhs=left, transpose_rhs=right)
    shapes = (5, 3, 2) if left else (5, 2, 3), (5, 4, 3) if right else (5, 3, 4)
    op.configure(*(TensorInfo(shape, "float16") for shape in shapes))
    assert op.workspace() == size


@pytest.mark.parametrize(("dtype", "scale"), [("float32", None), ("float16", None), ("int8", 0.5)])
@pytest.mark.parametrize("transposed", [False, True])
def test_run_is_repeatable_and_only_reads_its_inputs(dtype, scale, transposed):
    a, b = np.random.default_rng(0).uniform(-5, 5, (2, 2, 3, 3)).astype(dtype)
    a.flags.writeable = b.flags.writeable = False
    op = MatMul(transpose_lhs=transposed, transpose_rhs=transposed, fast_math=True)
    op.configure(*[TensorInfo(a.shape, dtype, scale)] * 3)
    workspace = bytearray(op.workspace())
    first = op.run(a, b, workspace=workspace)
    assert workspace == (a.swapaxes(1, 2).tobytes() + b.swapaxes(1, 2).tobytes() if transposed else b"")
    assert not np.array_equal(op.run(b, a, workspace=workspace), first)
    np.testing.assert_array_equal(op.run(np.asfortranarray(a), b), first)


def test_run_refuses_what_was_not_configured():
    op = MatMul(transpose_rhs=True)
    op.configure(f32(2, 2), f32(2, 2))
    x = np.ones((2, 2), np.float32)
    for rhs, workspace, reason in [
        (x[:1], None, r"rhs is float32\[1, 2\], but was configured as float32\[2, 2\]"),
        (x.astype("f8"), None, "rhs is float64"),
        (x.tolist(), None, "numpy array"),
        (x, bytearray(15), "has 15 bytes.* need 16"),
        (x, bytes(16), "read-only"),
        (x, 16, "contiguous buffer"),
        (x, np.empty(64, np.uint8)[::2], "contiguous buffer"),
        (x, x, "overlaps"),
    ]:
        with pytest.raises(RunError, match=reason):
            op.run(x, rhs, workspace=workspace)


def test_import_is_light():
    code = "import sys, canon.targets.cpu; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"onnx", "onnxruntime", "ml_dtypes", "yaml"} & set(loaded.split())
