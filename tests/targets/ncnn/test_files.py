"""The files, what they record, and what is refused. Most of this needs no runtime."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import canon
from canon.ir import weights
from canon.runtimes.ncnn import Ncnn
from tests.support.graphs import build, random_feeds
from tests.targets.ncnn.converting import assert_runs, conv, converted, weight

DIGITS = Path(__file__).parents[3] / "examples" / "digits" / "model"


def two_by_two():
    def model(b, image, ids):
        return b.arg_reduce("max", image, 1), b.transpose(
            b.create_cast(ids, "float32")[:, :, None] + weight(b, 3), [1, 0, 2]
        )

    return build(model, image="float32[n, 3, h, w]", ids="int64[n, 5]")


def test_the_suffix_chooses_the_target_and_the_summary_tells_the_batch(tmp_path):
    report = canon.convert(DIGITS, tmp_path / "digits.param")
    assert report.files[:2] == (tmp_path / "digits.param", tmp_path / "digits.bin")
    assert "the batch is 1" in str(report)


def test_the_file_records_names_order_dtypes_and_shapes(tmp_path):
    interface = Ncnn.describe(converted(two_by_two(), tmp_path))
    assert [(port.name, port.dtype.name, port.shape) for port in (*interface.inputs, *interface.outputs)] == [
        ("image", "float32", (1, 3, None, None)),
        ("ids", "int64", (1, 5)),
        ("out0", "int64", (1, None, None)),
        ("out1", "float32", (5, 1, 3)),
    ]


def test_a_bare_net_has_the_tensors_without_their_batch(tmp_path):
    ncnn, graph = pytest.importorskip("ncnn"), two_by_two()
    path, feeds, net = converted(graph, tmp_path), random_feeds(graph, n=1, h=4, w=6), ncnn.Net()
    assert net.load_param(str(path)) == net.load_model(str(path.with_suffix(".bin"))) == 0
    assert (net.input_names(), net.output_names()) == (["image", "ids"], ["out0", "out1"])
    blobs, (labels, sums) = (
        {"image": feeds["image"][0], "ids": feeds["ids"][0].astype("int32")},
        canon.run(graph, feeds),
    )
    with net.create_extractor() as extractor:
        for name, array in blobs.items():
            extractor.input(name, ncnn.Mat(array).clone())
        np.testing.assert_array_equal(np.array(extractor.extract("out0")[1]), labels[0])
        np.testing.assert_allclose(np.array(extractor.extract("out1")[1]), sums[:, 0])


def test_a_result_that_nothing_reads_is_no_output(tmp_path):
    ncnn = pytest.importorskip("ncnn")
    graph = build(lambda b, x, unread: b.split(x, [1, 2, 3], 1)[::2], x="float32[1, 6]", unread="float32[1, 2]")
    path, net = converted(graph, tmp_path), ncnn.Net()
    assert net.load_param(str(path)) == 0
    assert (net.input_names(), net.output_names()) == (["x", "unread"], ["out0", "out1"])
    assert_runs(graph, path)


def test_a_record_of_version_1_is_read(tmp_path):
    lines = ["7767517", "2 2", "Input x 0 1 x -23329=6,1,0,0,0,1,-1", "Split y 1 1 x y -23329=5,1,1,7,-1,4"]
    (tmp_path / "old.param").write_text("\n".join(lines), encoding="utf-8")
    interface = Ncnn.describe(tmp_path / "old.param")
    assert (interface.inputs[0].shape, interface.outputs[0].dtype) == ((1, None), "int64")
    assert interface.precisions == {"float16"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "damaged"),
        ("7767517\n2 2\nInput x 0 1 x", "damaged"),
        ("7767517\n1 1\nInput x 0 1 x -23329=2,1,0", "damaged"),
        ("7767517\n1 1\nInput x 0 1 x", "does not record"),
        ("7767517\n1 1\nInput x 0 1 x -23329=1,2", "later canon"),
    ],
)
def test_another_file_is_an_error(tmp_path, text, message):
    (tmp_path / "other.param").write_text(text, encoding="utf-8")
    with pytest.raises(canon.CanonError, match=message):
        Ncnn.describe(tmp_path / "other.param")


def test_metadata_lies_beside_the_pair_and_an_older_models_is_not_read(tmp_path):
    metadata = {"character": "a\n \n字", "labels": "cat\ndog", "author": "us"}
    path = converted(two_by_two(), tmp_path, metadata=metadata)
    assert (tmp_path / "model.character.txt").read_bytes() == "a\n \n字\n".encode()
    assert Ncnn.describe(path).metadata == {**metadata, "canon.target": "ncnn"}
    assert Ncnn.describe(converted(two_by_two(), tmp_path)).metadata == {"canon.target": "ncnn"}


def test_metadata_of_version_1_is_read_and_a_later_one_is_not(tmp_path):
    lines = ["7767517", "2 2", "Input x 0 1 x -23329=6,1,16,0,0,1,-1", "Split y 1 1 x y -23329=5,1,16,7,-1,4"]
    path, beside = tmp_path / "old.param", tmp_path / "old.metadata.json"
    path.write_text("\n".join(lines), encoding="utf-8")
    beside.write_text('{"version": 1, "metadata": {"nms": "none"}}', encoding="utf-8")
    assert Ncnn.describe(path).metadata["nms"] == "none"
    beside.write_text('{"version": 2}', encoding="utf-8")
    with pytest.raises(canon.CanonError, match="later canon"):
        Ncnn.describe(path)


def test_nothing_appears_if_one_file_cannot(tmp_path):
    (tmp_path / "model.labels.txt").mkdir()
    with pytest.raises(canon.CanonError, match="is a folder"):
        converted(two_by_two(), tmp_path, metadata={"labels": "cat"})
    assert [path.name for path in tmp_path.iterdir()] == ["model.labels.txt"]


def test_fp16_halves_the_weights_but_not_a_table_of_coordinates(tmp_path):
    anchors = np.arange(2048, dtype="float32") + 2049.25
    graph = build(lambda b, x, y: (conv(b, x, 33), y + anchors), x="float32[1, 33, 8, 8]", y="float32[1, 2048]")
    whole = converted(graph, tmp_path).with_suffix(".bin").stat().st_size
    path = converted(graph, tmp_path, fp16=True)
    assert whole - path.with_suffix(".bin").stat().st_size == 33 * 33 * 9 * 2 - 2
    assert Ncnn.describe(path).precisions == {"float16"}
    assert_runs(graph, path, rtol=1e-3, atol=1e-3)


def test_weights_are_streamed(tmp_path):
    rows, columns = (np.ones(shape, "float32") for shape in ((4096, 1), (1, 6144)))
    table = weights.elementwise(np.add, rows, columns, dtype=rows.dtype)
    graph = build(lambda b, x: x @ b.graph.add_constant(table), x="float32[1, 3, 4096]")
    tracemalloc.start()
    try:
        path = converted(graph, tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < table.nbytes / 2 < path.with_suffix(".bin").stat().st_size


@pytest.mark.parametrize(
    ("model", "x", "options", "message"),
    [
        (lambda b, x: -x, "float32[2, 3, h]", {}, r"(?s)batch must be 1.*x=1,3,-1.*batch=false"),
        (lambda b, x: -x, "float64[1, 3]", {}, "float64"),
        (lambda b, x: -x, "float32[1, 2, 2, 2, 2, 2]", {}, "four axes"),
        (lambda b, x: -x, "float32[1, 3]", {"rename": {"x": "an image"}}, "--rename"),
        (lambda b, x: -x, "float32[1, 3]", {"target_options": {"batches": False}}, "batches"),
        (lambda b, x: b.top_k(x, x.shape[1])[0], "float32[1, n]", {}, "no layer for TopK"),
        (lambda b, x: b.create_cast(b.nonzero(x), "float32"), "float32[1, 3]", {}, "depend on data"),
        (lambda b, x: (-x, b.create_const([2**40 + 1])), "float32[1, 3]", {}, "integers as float32"),
        (lambda b, x: b.create_cast(x + x, "float32"), "uint8[1, 3]", {}, "would not wrap"),
    ],
)
def test_refusals_write_nothing(tmp_path, model, x, options, message):
    with pytest.raises(canon.CanonError, match=message):
        converted(build(model, x=x), tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_the_adapter_rejects_what_a_blob_cannot_hold(tmp_path):
    pytest.importorskip("ncnn")
    graph = two_by_two()
    path = converted(graph, tmp_path)
    with pytest.raises(canon.CanonError, match="one sample"):
        Ncnn(path).run(random_feeds(graph, n=2))
    with pytest.raises(canon.CanonError, match="int32"):
        Ncnn(path).run(random_feeds(graph, n=1) | {"ids": np.full((1, 5), 2**40)})
    path.with_suffix(".bin").write_bytes(b"")
    with pytest.raises(canon.CanonError, match="damaged"):
        Ncnn(path)
