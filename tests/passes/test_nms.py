"""The three forms of a detector's NMS, and the models that cannot take one."""

import numpy as np
import onnx
import pytest

import canon
from canon.errors import OptionError
from canon.passes.nms import set_nms_mode
from canon.primitives.base import as_tuple
from canon.primitives.nms import MatrixNms, MultiClassNms
from tests.support.graphs import assert_computes, assert_same, build, run_onnx

GREEDY = MultiClassNms(score_threshold=0.1, nms_top_k=10, keep_top_k=3, nms_threshold=0.45)
MATRIX = MatrixNms(score_threshold=0.1, nms_top_k=-1, keep_top_k=3, post_threshold=0.3)
BOXES = np.float32([[[0, 0, 8, 8], [0, 0, 8, 7], [20, 20, 40, 30]]])
FEEDS = {"x": BOXES, "s": np.float32([[[0.75, 0.5, 0], [0, 0, 0.875]]]), "scale": np.float32([[2, 4, 2, 4]])}
PADDING = [-1, 0, 0, 0, 0, 0]
MODEL = "tests/cases/regressions/multiclass_nms3.ties_and_odd_boxes.pir/model"


def detector(after=lambda b, rows, index, counts, scale: (rows, counts), op=GREEDY, form="exact", count=3):
    graph = build(
        lambda b, x, s, scale: after(b, *as_tuple(b.create_base_op(op, [x, s])), scale),
        x=f"float32[1, {count}, 4]",
        s=f"float32[1, 2, {count}]",
        scale="float32[1, 4]",
    )
    set_nms_mode(graph, form)
    return graph


def rescaled(b, rows, index, counts, scale):
    return b.concat([rows[:, :2], b.minimum(rows[:, 2:] / scale, 15)], 1), counts


def with_a_range(b, rows, index, counts, scale):
    return rows, b.arange(b.integers(scale)[0])


def written(graph, path):
    canon.export(graph, path)
    return onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True).graph


@pytest.mark.parametrize("op", [GREEDY, MATRIX, GREEDY.model_copy(update={"mark_empty": True, "normalized": False})])
def test_exact_has_no_control_flow(op, tmp_path):
    assert not {node.op_type for node in written(detector(op=op), tmp_path / "m.onnx").node} & {"If", "Loop"}


@pytest.mark.parametrize("op", [GREEDY, MATRIX])
def test_fixed_has_only_fixed_sizes(op, tmp_path):
    graph = written(detector(op=op, form="fixed"), tmp_path / "m.onnx")
    shapes = {info.name: info.type.tensor_type.shape for info in (*graph.value_info, *graph.output)}
    assert all(size.dim_value > 0 for node in graph.node for name in node.output for size in shapes[name].dim)


def test_fixed_pads_each_image_and_keeps_the_layers_after_it():
    rows = np.float32([[0, 0.75, 0, 0, 4, 2], [1, 0.875, 10, 5, 15, 7.5], PADDING])
    assert_computes(detector(rescaled, form="fixed"), FEEDS, [rows, np.int32([2])])


def test_fixed_adds_the_counts():
    graph = detector(lambda b, rows, *_: rows, MATRIX, "fixed")
    rows = np.float32([[1, 0.875, 20, 20, 40, 30], [0, 0.75, 0, 0, 8, 8], PADDING])
    assert graph.output_names == ["out0", "counts"]
    assert_computes(graph, FEEDS, [rows, np.int32([2])])


def test_fixed_takes_several():
    def twice(b, x, s):
        return [as_tuple(b.create_base_op(op, [x, s]))[0] for op in (GREEDY, MATRIX)]

    graph = build(twice, x="float32[1, 3, 4]", s="float32[1, 2, 3]")
    with pytest.raises(OptionError, match="the model has 2"):
        set_nms_mode(graph, "none")
    set_nms_mode(graph, "fixed")
    assert graph.output_names == ["out0", "out1", "counts_0", "counts_1"]
    assert [value.shape for value in graph.outputs] == [(3, 6), (3, 6), (1,), (1,)]


def crowd(count, others):
    """Copies of one box in the first class, and then some other objects, which score less."""
    boxes = np.float32([[[0, 0, 8, 8]] * (count - others) + [[20 * i + 20, 0, 20 * i + 28, 8] for i in range(others)]])
    scores = np.float32([[np.linspace(0.875, 0.5, count), np.zeros(count)]])
    return FEEDS | {"x": boxes, "s": scores}


def test_fixed_matrix_nms_finds_an_object_behind_a_crowd():
    rows = np.float32([[0, 0.875, 0, 0, 8, 8], [0, 0.5, 20, 0, 28, 8], PADDING])
    assert_same(run_onnx(detector(op=MATRIX, form="fixed", count=2100), crowd(2100, 1)), [rows, np.int32([2])])


@pytest.mark.parametrize("count", [3000, "n"])
def test_fixed_matrix_nms_fails_only_if_its_pool_may_lack_an_object(count):
    graph = detector(op=MATRIX, form="fixed", count=count)
    few_pass = crowd(3000, 1500) | {"s": crowd(3000, 1)["s"] * (np.arange(3000) % 1000 == 0)}
    for feeds in (few_pass, crowd(3000, 2000), *([crowd(9, 1)] if count == "n" else [])):
        assert_same(run_onnx(graph, feeds), canon.run(graph, feeds))
    with pytest.raises(Exception, match="cannot be reshaped"):
        run_onnx(graph, crowd(3000, 1))


def test_none_gives_boxes_at_the_pictures_scale():
    graph = detector(lambda b, *results: (*rescaled(b, *results), results[-1] * 2), form="none")
    assert graph.output_names == ["boxes", "scores", "out2"]
    assert_computes(graph, FEEDS, [np.minimum(BOXES / FEEDS["scale"], 15), FEEDS["s"], FEEDS["scale"] * 2])
    assert {"nms": "none", "nms.nms_threshold": "0.45", "nms.normalized": "true"}.items() <= graph.metadata.items()


def test_layers_after_an_nms_that_marks_an_empty_result():
    marking = GREEDY.model_copy(update={"mark_empty": True})
    assert_computes(detector(rescaled, marking, "none"), FEEDS, [np.minimum(BOXES / FEEDS["scale"], 15), FEEDS["s"]])
    nothing = FEEDS | {"s": FEEDS["s"] * 0}
    assert_computes(detector(rescaled, marking, "fixed"), nothing, [np.float32([PADDING] * 3), np.int32([0])])


def test_none_finds_boxes_that_are_an_output_of_their_own():
    graph = detector(lambda b, rows, index, counts, scale: (rows[:, 0], rows[:, 2:] * scale), form="none")
    assert_computes(graph, FEEDS, [BOXES * FEEDS["scale"], FEEDS["s"]])


@pytest.mark.parametrize("form", ["fixed", "none"])
@pytest.mark.parametrize(
    "after",
    [
        pytest.param(lambda b, rows, *_: rows[:1], id="the first row"),
        pytest.param(lambda b, rows, *_: rows - b.reduce("min", rows, [0]), id="a reduction"),
        pytest.param(lambda b, rows, *_: b.reshape(rows, [-1, 3]), id="rows cut in two"),
        pytest.param(lambda b, rows, *_: rows + rows[:, 1], id="a column laid along the row"),
        pytest.param(lambda b, rows, index, counts, _: rows[: b.integers(counts)[0]], id="a cut by the counts"),
    ],
)
def test_layers_that_mix_rows_are_refused(after, form):
    with pytest.raises(OptionError, match="does not treat each detection by itself"):
        detector(after, form=form)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"form": "off"}, "no form of NMS named 'off'"),
        ({"form": "fixed", "op": GREEDY.model_copy(update={"keep_top_k": -1})}, "needs a keep_top_k"),
        ({"form": "fixed", "after": lambda b, rows, _, __, scale: (rows, b.nonzero(scale))}, "depend on the data too"),
        ({"form": "fixed", "after": with_a_range}, "depend on the data too"),
        ({"form": "none", "after": lambda b, rows, *_: rows[:, 4:] - rows[:, 2:4]}, "holds the corners"),
        ({"form": "none", "after": lambda b, *results: results[-1]}, "has no multi-class or matrix NMS"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(OptionError, match=message):
        detector(**settings)


def test_an_nms_in_a_branch_is_refused():
    def branching(b, x, s, flag):
        return b.cond(
            flag, lambda: as_tuple(b.create_base_op(GREEDY, [x, s])), lambda: as_tuple(b.create_base_op(MATRIX, [x, s]))
        )

    with pytest.raises(OptionError, match="inside a branch"):
        set_nms_mode(build(branching, x="float32[1, 3, 4]", s="float32[1, 2, 3]", flag="bool[]"), "fixed")


def test_a_name_in_use_is_refused():
    graph = build(
        lambda b, x, s: as_tuple(b.create_base_op(GREEDY, [x * 2, s])), boxes="float32[1, 3, 4]", s="float32[1, 2, 3]"
    )
    with pytest.raises(OptionError, match="already uses that name"):
        set_nms_mode(graph, "none")


def test_an_input_that_is_the_output_keeps_its_name():
    graph = build(
        lambda b, x, s: as_tuple(b.create_base_op(GREEDY, [x, s])), boxes="float32[1, 3, 4]", scores="float32[1, 2, 3]"
    )
    set_nms_mode(graph, "none")
    assert_computes(graph, {"boxes": BOXES, "scores": FEEDS["s"]}, [BOXES, FEEDS["s"]])


@pytest.mark.parametrize("form", ["fixed", "none"])
def test_verify_finds_the_form_in_the_file(form, tmp_path):
    canon.convert(MODEL, tmp_path / "m.onnx", nms=form)
    verification = canon.verify(MODEL, tmp_path / "m.onnx")
    assert verification.status == "ok"
    assert f"--nms {form}" in str(verification)
