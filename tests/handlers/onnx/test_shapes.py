"""ONNX's ops on shapes, slices and indices, against onnxruntime, or against numbers where that lacks the op."""

import numpy as np
import pytest

import canon
from tests.support.graphs import kinds, random_feeds
from tests.support.onnx_models import assert_converts, canonical, converted, parse

END = 2**63 - 1


def check(op, x, *operands, opset=18, gives="float[] y", want=None, at_run_time=(False, True), sizes=(3,)):
    """Apply an op to x and the operands, as weights and as inputs. A list holds int64, and None is left out."""
    named = {f"p{i}": np.asarray(each) for i, each in enumerate(operands) if each is not None}
    arguments = ", ".join(["x", *(f"p{i}" if f"p{i}" in named else '""' for i in range(len(operands)))])
    results = ", ".join(output.split()[1] for output in gives.split(", "))
    for is_fed in at_run_time if named else [False]:
        fed = named if is_fed else {}
        inputs = [f"{x} x", *(f"{_type(array)} {name}" for name, array in fed.items())]
        text = f"({', '.join(inputs)}) => ({gives}) {{ {results} = {op}({arguments}) }}"
        model = parse(text, opset, **({} if is_fed else named))
        runs = [random_feeds(canonical(model), n=n, m=4) | fed for n in sizes]
        assert_converts(model, *runs, want=want)


def _type(array):
    name = {"float32": "float", "float64": "double"}.get(array.dtype.name, array.dtype.name)
    return f"{name}{list(array.shape) or ''}"


@pytest.mark.parametrize(
    ("op", "operands", "opset"),
    [
        ("Reshape", [[0, -1]], 7),
        ("Reshape", [[-1, 0, 2, 2]], 14),
        ("Reshape<allowzero = 1>", [[2, -1]], 14),
        ("Flatten<axis = 0>", [], 9),
        ("Flatten<axis = -1>", [], 13),
        ("Flatten<axis = 3>", [], 13),
        ("Squeeze<axes = [1]>", [], 7),
        ("Squeeze", [[-2]], 13),
        ("Unsqueeze<axes = [4, 0]>", [], 11),
        ("Unsqueeze", [[-1, 1]], 13),
        ("Transpose", [], 13),
        ("Expand", [[2, 1, 3, 1]], 8),
        ("Tile", [[2, 1, 3]], 13),
        ("Slice<starts = [1], ends = [1000], axes = [2]>", [], 9),
        ("Slice", [[-2, 1], [END, -1], [0, -1]], 13),
        ("Slice", [[100, -1], [-END, -100], [2, 0], [-2, -1]], 13),
        ("Slice", [[-100], [-100], None, [-1]], 13),
        ("Slice", [[2], [1]], 10),
        ("Pad<pads = [0, 1, 0, 1, 0, 2], value = 2.5>", [], 7),
        ("Pad", [[1, -1, 0, 2], np.float32(3), [0, -1]], 18),
        ('Pad<mode = "reflect">', [[1, 0, 2, 0, 0, -1]], 13),
        ('Pad<mode = "edge">', [[0, 2, -1, 1, 0, 3]], 11),
        ('Pad<mode = "wrap">', [[1, 0, 1, 2, 0, 2]], 19),
        ("Trilu<upper = 0>", [1], 14),
        ("CenterCropPad<axes = [0, -1]>", [[6, 1]], 18),
        ("Gather<axis = -1>", [[[-1, 0], [2, -4]]], 13),
        ("GatherElements<axis = 2>", [[[[-1, 0]], [[2, -4]]]], 13),
        ("GatherND", [[[-1, 0], [1, -1]]], 11),
        ("GatherND<batch_dims = 2>", [[[[[1], [-1]]], [[[0], [2]]], [[[3], [3]]]]], 12),
        ("Scatter<axis = 2>", [[[[1, 3]]], np.float32([[[7, 8]]])], 9),
        ('ScatterElements<axis = -1, reduction = "max">', [[[[-1, 3]]], np.float32([[[7, 8]]])], 18),
        ('ScatterND<reduction = "add">', [[[0, 0, -1], [0, 0, 3]], np.float32([7, 8])], 16),
        ("ReverseSequence<batch_axis = 1, time_axis = 0>", [[2]], 10),
        ("Compress<axis = -1>", [[False, True, True]], 11),
        ("Compress", [[True, False, False, False, False, True]], 9),
    ],
)
def test_an_op_on_a_tensor_of_dynamic_sizes(op, operands, opset):
    check(op, "float[n, 1, m]", *operands, opset=opset)


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("Reshape", [[0, 2, 2]]),
        ("Reshape<allowzero = 1>", [[4, 0]]),
        ("Flatten", []),
        ("Unsqueeze", [[0]]),
        ("Slice", [[-1], [-END], [0], [-1]]),
        ("Pad", [[1, 0, 0, 1]]),
        ("Tile", [[2, 2]]),
    ],
)
def test_an_op_on_an_empty_tensor(op, operands):
    check(op, "float[n, m]", *operands, sizes=[0])


@pytest.mark.parametrize("op", ["Shape", "Shape<start = -2>", "Shape<start = 1, end = -9>", "Size", "NonZero"])
def test_an_op_that_gives_integers(op):
    check(op, "float[n, 2, m]", gives="int64[] y", sizes=[3, 0])


@pytest.mark.parametrize(
    ("op", "operands", "opset"),
    [
        ("Split<axis = -1>", [], 11),
        ("Split<axis = 1, split = [1, 3]>", [], 11),
        ("Split<axis = 1>", [[4, 0]], 13),
        ("Split<num_outputs = 2>", [], 18),
    ],
)
def test_split(op, operands, opset):
    check(op, "float[n, m]", *operands, opset=opset, gives="float[] y, float[] z", sizes=[3, 4])


@pytest.mark.parametrize(
    ("op", "operands", "opset"),
    [("TopK<k = 2>", [], 9), ("TopK<axis = 0>", [[2]], 10), ("TopK<largest = 0>", [[3]], 11)],
)
def test_top_k(op, operands, opset):
    check(op, "float[n, m]", *operands, opset=opset, gives="float[] y, int64[] z")


@pytest.mark.parametrize("op", ["Unique", "Unique<axis = -1>", "Unique<axis = 1, sorted = 0>"])
def test_unique(op):
    model = parse(f"(float[n, 2, 3] x) => (float[] y, int64[] f, int64[] i, int64[] c) {{ y, f, i, c = {op}(x) }}")
    assert_converts(model, {"x": np.float32([[[1, 1, 1], [0, 2, 0]], [[5, 4, 5], [0, 2, 0]]])})


@pytest.mark.parametrize(
    "op", ["DepthToSpace<blocksize = 2>", 'DepthToSpace<blocksize = 2, mode = "CRD">', "SpaceToDepth<blocksize = 2>"]
)
def test_moves_between_channels_and_pixels(op):
    check(op, "float[n, 12, m, 6]", opset=13)


@pytest.mark.parametrize(
    ("attributes", "image", "block", "patches"),
    [("strides = [2, 1], pads = [1, 0, 0, 1]", [4, 3], [2, 2], 6), ("dilations = [2, 1]", [9, 1], [4, 1], 3)],
)
def test_col2im(attributes, image, block, patches):
    check(f"Col2Im<{attributes}>", f"float[n, 8, {patches}]", image, block)


def test_reverse_sequence_with_the_batch_first():
    check("ReverseSequence<batch_axis = 0, time_axis = 1>", "float[n, m, 2]", [4, 1, 2])


@pytest.mark.parametrize("axis", [0, -1])
def test_one_hot(axis):
    check(f"OneHot<axis = {axis}>", "int64[n, m]", np.float32(5), np.float32([-1, 2]), opset=11)


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64", "float32", "float64"])
@pytest.mark.parametrize("bounds", [(2, 9, 3), (5, -1.5, -2), (4, 1, 1)])
def test_range(dtype, bounds):
    feeds = {name: np.array(bound).astype(dtype) for name, bound in zip("abc", bounds, strict=True)}
    kind = _type(feeds["a"])
    assert_converts(parse(f"({kind} a, {kind} b, {kind} c) => ({kind}[k] y) {{ y = Range(a, b, c) }}"), feeds)


def test_tensors_made_from_a_shape():
    assert_converts(
        parse("""(float[n, 4] x) => (float[] z, bool[] y, int32[] e) {
            s = Shape(x)  z = ConstantOfShape(s)  y = ConstantOfShape<value = bool[1] {1}>(s)
            e = EyeLike<k = -1, dtype = 6>(x)
        }""")
    )


@pytest.mark.parametrize(
    ("line", "opset", "want"),
    [
        ('Pad<mode = "reflect", pads = [0, 4, 0, 0]>(x)', 10, [[1, 2, 3, 2, 1, 2, 3]]),
        ('Pad<mode = "wrap">(x, pads)', 19, [[2, 3, 2, 3]]),
        ('ScatterElements<axis = 1, reduction = "mean">(x, places, new)', 29, [[1, 2, 6]]),
        ('TensorScatter<axis = 1, mode = "circular">(x, new, start)', 24, [[8, 2, 7]]),
        ("TensorScatter<axis = 1>(x, new)", 24, [[7, 8, 3]]),
        ("OneHot(places, start, pair)", 9, [[[4, 4], [4, 4]]]),
        ("Concat<axis = 1>(x, nothing, new)", 13, [[1, 2, 3, 7, 8]]),
    ],
)
def test_what_only_the_specification_settles(line, opset, want):
    integers = {"pads": [0, -1, 0, 2], "places": [[2, -1]], "start": [2]}
    weights = {name: np.int64(each) for name, each in integers.items()}
    weights |= {"new": np.float32([[7, 8]]), "pair": np.float32([4, 5]), "nothing": np.float32([])}
    model = parse(f"(float[n, 3] x) => (float[] y) {{ y = {line} }}", opset, **weights)
    assert_converts(model, {"x": np.float32([[1, 2, 3]])}, want=[np.float32(want)])


def test_a_squeeze_without_axes_fails_the_run_where_a_dynamic_size_is_1():
    with pytest.warns(canon.CanonWarning, match="no axes"):
        run = converted(parse("(float[n, 1] x) => (float[] y) { y = Squeeze(x) }"))
    assert run({"x": np.zeros((2, 1), np.float32)})[0].shape == (2,)
    with pytest.raises(Exception, match="Reshape"):
        run({"x": np.zeros((1, 1), np.float32)})


def test_a_shape_of_unknown_length_is_refused_with_a_hint():
    with pytest.raises(canon.CanonError, match="--input-shape"):
        canonical(parse("(float[6] x, int64[k] s) => (float[] y) { y = Reshape(x, s) }"))


def test_the_parts_of_a_dynamic_split_have_their_sizes():
    graph = canonical(
        parse("(float[n, 2] x) => (float[] y, float[] z) { d = Concat<axis = 0>(x, x)  y, z = Split(d) }")
    )
    assert [part.shape for part in graph.outputs] == [graph.inputs[0].shape] * 2
    assert kinds(graph).count("Slice") == 2
