import itertools
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import canon
from canon.errors import CompileError, ModelError
from canon.files.protobuf import fields
from canon.frontend.template import starting_handler
from canon.importers.onnx import opsets
from canon.ir.dtypes import as_dtype
from canon.testing import check_handler
from tests.importers.file_samples import HTML, LFS_POINTER
from tests.support.cases import DIGITS
from tests.support.graphs import assert_same
from tests.support.onnx_models import assert_converts, canonical, converted, parse

W = np.arange(1200, dtype=np.float32).reshape(3, 400)
X = np.ones((2, 3), np.float32)


def product(w=W):
    return parse("(float[n, 3] x) => (float[n, 400] y) { y = MatMul(x, w) }", w=w)


def inputs_of(model, tmp_path, **options):
    return canon.convert(model.SerializeToString(), tmp_path / "out.onnx", **options).inputs


def assert_multiplies(path, w=W, **options):
    assert_same(canon.run(canon.canonicalize(canon.load(path, **options)), {"x": X}), [X @ w])


def test_names_and_metadata_are_kept_and_a_weight_is_no_input(tmp_path):
    model = parse("(float[n, 3] x, float[3, 400] w) => (float[n, 400] y) { [dense] t = MatMul(x, w) y = Relu(t) }", w=W)
    helper.set_model_props(model, {"author": "Zoë"})
    assert inputs_of(model, tmp_path) == {"x": "float32[n, 3]"}
    written = onnx.load(tmp_path / "out.onnx")
    assert (written.graph.node[0].name, list(written.graph.node[0].output)) == ("dense", ["t"])
    assert {entry.key: entry.value for entry in written.metadata_props}["author"] == "Zoë"


def adding(first, second):
    model = parse("(float[1, 1] a, float[1, 1] b) => (float[?, ?] y) { y = Add(a, b) }")
    for info, shape in zip(model.graph.input, (first, second), strict=True):
        info.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, shape))
    return model


@pytest.mark.parametrize(
    "shape", [*([size, 3] for size in ("?", "None", "-1", "*", "", "dynamic", -1, 0, None)), ["d", "d"]]
)
def test_sizes_that_promise_nothing_are_not_tied(shape):
    assert_converts(adding(shape, shape), {"a": X[:1], "b": X}, want=[2 * X])


def test_a_shared_name_is_tied_and_takes_the_number_given_for_one_input(tmp_path):
    model = adding(["unk__1", "m"], ["unk__1", "m"])
    with pytest.raises(Exception, match="Reshape"):
        converted(model)({"a": X[:1], "b": X})
    assert inputs_of(model, tmp_path, input_shapes={"a": [2, -1]}) == {"a": "float32[2, a_dim1]", "b": "float32[2, m]"}
    assert_same(converted(model, input_shapes={"a": [-1, -1]})({"a": X[:1], "b": X}), [2 * X])


@pytest.mark.parametrize(("body", "rank"), [("y = Transpose<perm=[2, 0, 1]>(x)", None), ("y = Relu(x)", 3)])
def test_an_input_without_a_shape_has_the_one_rank_that_the_model_admits(body, rank):
    model = parse(f"(float[] x) => (float[{', '.join('?' * (rank or 0))}] y) {{ {body} }}")
    assert_converts(model, {"x": X[None]})


def test_an_input_of_any_rank_is_refused_until_its_sizes_are_given(tmp_path):
    model = parse("(float[] x) => (float[] y) { y = Relu(x) }")
    with pytest.raises(CompileError, match="--input-shape x=SIZES"):
        canonical(model)
    assert inputs_of(model, tmp_path, input_shapes={"x": [2, "n"]}) == {"x": "float32[2, n]"}


def test_an_optional_input_must_be_given():
    model = parse("(optional(float[2, 3]) x) => (float[2, 3] y) { y = OptionalGetElement(x) }", 18)
    with pytest.warns(canon.CanonWarning, match="always be given"):
        assert_converts(model, {"x": X})


def test_nodes_in_any_order():
    nodes = [
        "a = Neg(x)",
        "b = If<then_branch = g() => (float[2] t) { t = Abs(a) }, else_branch = g() => (float[2] e) { e = Exp(a) }>(c)",
        "y = Add(b, x)",
    ]
    for order in itertools.permutations(nodes):
        graph = canonical(parse(f"(float[2] x, bool c) => (float[2] y) {{ {' '.join(order)} }}"))
        assert_same(canon.run(graph, {"x": X[0, :2], "c": np.array(True)}), [2 * X[0, :2]])


@pytest.mark.parametrize(
    ("body", "cause"),
    [("y = Neg(a) a = Neg(y)", "in a circle"), ("y = Neg(x) y = Abs(x)", "given twice"), ("y = Neg(z)", "'z' is read")],
)
def test_nodes_that_make_no_graph(body, cause):
    with pytest.raises(ModelError, match=cause):
        canonical(parse(f"(float[2] x) => (float[2] y) {{ {body} }}"))


def test_outputs_that_repeat_or_are_inputs_or_weights():
    model = parse(
        "(float[2, 3] x) => (float[2, 3] y, float[2, 3] x, float[2, 3] y, float[2, 3] z, float[3, 400] w)"
        "{ y = Neg(x) z = Identity(y) }",
        w=W,
    )
    assert_converts(model, {"x": X}, want=[-X, X, -X, -X, W])


HEAD = '<domain: "local", opset_import: ["": 17, "local": 1]>'


def test_functions_take_tensors_sub_graphs_and_defaults_as_attributes():
    functions = f"""
        {HEAD} Pick<yes, no>(c) => (x) {{ x = If<then_branch: graph = @yes, else_branch: graph = @no>(c) }}
        {HEAD} Scale<by, alpha: float = 0.5>(x, top) => (y) {{
            k = Constant<value: tensor = @by>() m = Mul(x, k) l = LeakyRelu<alpha: float = @alpha>(m)
            y = Clip(l, "", top) }}"""
    graph = """(float[2, 3] x, bool c) => (float[2, 3] y) {
        p = local.Pick<yes = g() => (float[2, 3] t) { t = Neg(x) }, no = g() => (float[2, 3] e) { e = Abs(x) }>(c)
        y = local.Scale<by = float {6}>(p) }"""
    assert_converts(parse(graph, functions=functions), {"x": X, "c": np.array(True)}, want=[-3 * X])


@pytest.mark.parametrize(("last", "cause"), [("local.F0", "calls itself"), ("Neg", "more than 200000 ops")])
def test_functions_without_end(last, cause):
    callees = [*(f"local.F{i + 1}" for i in range(20)), last]
    functions = " ".join(f"{HEAD} F{i}(x) => (y) {{ t = {f}(x) y = {f}(t) }}" for i, f in enumerate(callees))
    with pytest.raises(ModelError, match=cause):
        canonical(parse("(float[2] x) => (float[2] y) { y = local.F0(x) }", functions=functions))


@pytest.mark.parametrize("count", [5, 5001])
@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "float16", "bfloat16", "int8", "int64", "uint32", "bool", "complex64", "int4"]
)
def test_tensors_as_lists_and_as_bytes(dtype, count):
    array = (np.arange(count) % 9 - (0 if dtype == "uint32" else 4)).astype(as_dtype(dtype))
    listed = helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(array.dtype), [count], array)
    for tensor in (listed, numpy_helper.from_array(array, "w")):
        model = parse("() => (float[n] w) {}")
        model.graph.initializer.append(tensor)
        read = canon.load(model.SerializeToString()).outputs[0].constant
        assert (read.dtype, read.tolist()) == (array.dtype, array.tolist())


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(indices):
    model = parse("(float[2, 3] x) => (float[2, 3] y) { y = Mul(x, w) }")
    parts = numpy_helper.from_array(np.float32([7, 8]), "w"), numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    assert_converts(model, {"x": X}, want=[np.float32([[0, 7, 0], [0, 0, 8]])])


@pytest.mark.parametrize("target", [None, "litert", "ncnn"])
@pytest.mark.parametrize("dtype", ["int4", "float8_e4m3fn", "float4_e2m1fn"])
@pytest.mark.parametrize(
    "body", ["y = Add(w, w)", "t = Gather(w, i) y = Cast<to=1>(t)", "y = Gather(w, i)", "y = Identity(w)"]
)
def test_small_types_convert_or_are_refused(body, dtype, target, tmp_path):
    model = parse(f"(int64[2] i) => (float[] y) {{ {body} }}", 23, w=np.ones(3, as_dtype(dtype)))
    try:
        written = canon.convert(model.SerializeToString(), f"{tmp_path}/", target=target).output
    except canon.CanonError as refusal:
        assert dtype in str(refusal)
    else:
        assert target or onnx.checker.check_model(written, full_check=True) is None


def test_another_opset_is_read_where_its_ops_are_the_same(monkeypatch):
    monkeypatch.setattr(opsets, "NEWEST_OPSET", 13)
    assert_converts(parse("(float[2] x) => (float[2] y) { y = Abs(x) }", 14))
    with pytest.raises(ModelError, match="are different there: Add, Relu"):
        canonical(parse("(float[2] x) => (float[2] y) { a = Abs(x) r = Relu(a) y = Add(r, r) }", 14))
    canonical(parse("(float[2] x) => (float[2] y) { y = Abs(x) }", 6))
    for opset in (5, 1000):
        with pytest.raises(ModelError, match=f"is of opset {opset}"):
            canonical(parse("(float[2] x) => (float[2] y) { y = Abs(x) }", opset))


def test_an_attribute_that_paddle_may_ignore_is_refused():
    with pytest.raises(CompileError, match="is_test"):
        canonical(parse("(float[2] x) => (float[2] y) { y = Abs<is_test=1>(x) }"))


def save_apart(folder, location="w.data", w=W, written=None, **entries):
    model = product(w)
    (tensor,) = model.graph.initializer
    data = folder / (written or location)
    data.parent.mkdir(parents=True, exist_ok=True)
    data.write_bytes(bytes(entries.get("offset", 0)) + tensor.raw_data)
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize("location", ["w.data", "./w.data", "weights/w"])
def test_external_data_in_a_folder_and_in_an_archive(location, tmp_path):
    assert_multiplies(save_apart(tmp_path / "m", location, offset=3))
    assert_multiplies(shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "m"))


def test_external_data_that_begins_like_a_pickle_beside_paddle_weights(tmp_path):
    w = W.copy()
    w.view(np.uint8)[0, :2] = 0x80, 2
    (tmp_path / "model.pdiparams").write_bytes(bytes(W.nbytes))
    assert_multiplies(save_apart(tmp_path, "model.onnx_data", w), w)
    assert_multiplies(tmp_path / "model.onnx_data", w)


def test_external_data_in_a_hugging_face_cache(tmp_path):
    save_apart(tmp_path / "blobs", written="1f2e").rename(tmp_path / "blobs" / "3d4c")
    (snapshot := tmp_path / "snapshots" / "main" / "onnx").mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/3d4c")
    (snapshot / "w.data").symlink_to("../../../blobs/1f2e")
    assert_multiplies(snapshot.parent)


def test_external_data_given_as_params(tmp_path):
    model, other = save_apart(tmp_path / "a"), save_apart(tmp_path / "b", w=2 * W).with_name("w.data")
    assert_multiplies(model, 2 * W, params=other)
    assert_multiplies(model, 2 * W, params=other.parent)
    assert_multiplies(model.read_bytes(), 2 * W, params=other.read_bytes())
    with pytest.raises(ModelError, match="which is missing"):
        canon.load(model.read_bytes())


@pytest.mark.parametrize("way", ["up", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(way, tmp_path):
    (folder := tmp_path / "m").mkdir()
    (folder / "link").symlink_to(tmp_path / "outside")
    location = {"up": "../outside", "absolute": str(tmp_path / "outside"), "link": "link"}[way]
    with pytest.raises(ModelError, match="leads out of the model's folder"):
        canon.load(save_apart(folder, location, written="../outside"))


@pytest.mark.parametrize(("data", "cause"), [(bytes(100), "truncated"), (LFS_POINTER, "Git LFS")])
def test_external_data_that_is_not_all_there(data, cause, tmp_path):
    model = save_apart(tmp_path)
    (tmp_path / "w.data").write_bytes(data)
    with pytest.raises(ModelError, match=cause):
        canon.load(model)


@pytest.mark.parametrize("name", ["model.onnx", "data.onnx"])
def test_the_output_never_replaces_the_model_or_its_data(name, tmp_path):
    model = save_apart(tmp_path, "data.onnx")
    with pytest.raises(canon.CanonError, match=name):
        canon.convert(model, tmp_path / name)
    assert_multiplies(model)


def test_inspect_needs_no_data_file(tmp_path):
    model = save_apart(tmp_path)
    (tmp_path / "w.data").unlink()
    found = canon.inspect(model)
    assert (found.parameters, found.convertible) == (W.size, True)
    assert "w.data" in found.weights_error


@pytest.mark.parametrize(
    ("data", "what"), [(LFS_POINTER, "Git LFS"), (HTML, "HTML"), (product().SerializeToString()[:99], "truncated")]
)
def test_what_is_only_named_onnx(data, what, tmp_path):
    (tmp_path / "model.onnx").write_bytes(data)
    for path in (tmp_path, tmp_path / "model.onnx"):
        with pytest.raises(ModelError, match=what):
            canon.load(path)


def test_fields_in_any_order():
    data = product().SerializeToString()
    parts = [data[field.start : field.end] for field in fields(memoryview(data), 0, len(data))]
    for first in range(len(parts)):
        assert_multiplies(b"".join(parts[first:] + parts[:first]))


def test_folders(tmp_path):
    onnx.save(product(), tmp_path / "model.onnx")
    for name in ("config.json", "tokenizer.json", "model.json"):
        (tmp_path / name).write_text("{}", encoding="utf-8")
    assert_multiplies(tmp_path)
    onnx.save(product(), tmp_path / "other.onnx")
    with pytest.raises(ModelError, match="holds 2 models"):
        canon.load(tmp_path)
    shutil.copytree(DIGITS / "model", tmp_path, dirs_exist_ok=True)
    assert canon.load(tmp_path).provenance.name.endswith("inference.json")


def test_a_starting_handler_binds_the_op(tmp_path):
    model = parse("""(float[2] x) => (float[2] y) {
        y = local.Novel<dtype=1, name="a", table=float {1}, inner = g() => (float[2] t) { t = Neg(x) }>(x, "", x) }""")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "plugin.py").write_text(starting_handler(canon.load(tmp_path), "Novel"), encoding="utf-8")
    command = [
        sys.executable,
        "-m",
        "canon",
        "convert",
        tmp_path,
        "-o",
        tmp_path / "out.onnx",
        "--plugin",
        tmp_path / "plugin.py",
    ]
    assert "this handler is not written yet" in subprocess.run(command, capture_output=True, text=True).stderr


def test_check_handler_takes_an_opset():
    x = np.zeros((1, 2, 2), np.float32)
    check_handler("onnx.Softmax", [x], x + 0.25, version=11, dynamic=False, opsets=[17])


@pytest.mark.parametrize("frontend", ["paddle", "onnx"])
def test_a_conversion_imports_only_its_own_reader(frontend, tmp_path):
    onnx.save(product(), tmp_path / "model.onnx")
    code = "import sys, canon; canon.convert(*sys.argv[1:]); print(*sys.modules)"
    model = tmp_path / "model.onnx" if frontend == "onnx" else DIGITS / "model"
    done = subprocess.run([sys.executable, "-c", code, model, tmp_path / "out.onnx"], capture_output=True, text=True)
    assert "onnx" not in done.stdout.split()
    assert ("canon.importers.onnx." in done.stdout) == (frontend == "onnx")
    assert not done.returncode


def test_a_target_that_cannot_check_a_tie_does_not_rely_on_it(tmp_path):
    model = parse("(float[n, 3] a, float[n, 3] b) => (float[n, 3] y, float[n, 3] z) { y = Relu(a) z = Relu(b) }")
    assert inputs_of(model, tmp_path, target="opencv") == {"a": "float32[n, 3]", "b": "float32[b_dim0, 3]"}
