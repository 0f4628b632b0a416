"""The search for flags tries sketches, and answers as it would with whole graphs."""

import numpy as np
import pytest

import canon
from canon import limits
from canon.builder.sketches import Sketch, sketching
from canon.options import Options
from canon.pipeline.reuse import reused, reusing_work
from canon.pipeline.ways_round import Way, attempt, way_or_obstacle
from tests.patterns.checks import weights
from tests.support.graphs import build, kinds
from tests.support.onnx_models import parse


def detector():
    graph = """(float[1, 40, 4] boxes, float[1, 2, 40] scores) => (int64[?, 3] kept) {
        kept = NonMaxSuppression(boxes, scores, most, overlap, least) }"""
    model = parse(graph, most=np.array([12]), overlap=np.float32([0.5]), least=np.float32([0.25]))
    return canon.load(model.SerializeToString())


def padded_lstm(batch="1", after="y = Identity(h)"):
    graph = f"""(float[12, {batch}, 3] x, int32[{batch}] lengths) => (float[?, ?, ?, ?] y, float[?, ?, ?] c) {{
        h, last, c = LSTM <hidden_size = 2> (x, w, r, , lengths)  {after} }}"""
    return canon.load(parse(graph, w=weights(1, 8, 3), r=weights(1, 8, 2)).SerializeToString())


def test_a_sketch_has_the_shapes_of_the_whole_and_three_steps():
    with sketching(Sketch()):
        graph = build(lambda b, x: b.stack(b.unroll(1000, lambda number: b.abs(x + number))), x="float32[2]")
    assert (graph.outputs[0].shape, kinds(graph).count("Abs")) == ((1000, 2), 3)


def test_no_sketch_is_kept_for_reuse():
    with reusing_work(), canon.Builder() as b, sketching(Sketch()):
        assert reused(b.graph, "steps", lambda: b.unroll(5, str)) == list("01234")


@pytest.mark.parametrize(("model", "target"), [(detector, "ipu"), (detector, "tensorrt"), (padded_lstm, "tract")])
@pytest.mark.parametrize(("most_ops", "fits"), [(10_000, True), (200, False)])
def test_a_sketch_fits_where_the_whole_does(monkeypatch, model, target, most_ops, fits):
    monkeypatch.setattr(limits, "MAX_OPS_FOR_ONE", most_ops)
    way = Way(model(), Options(target=target, nms="fixed" if model is detector else "exact"))
    with sketching(sketch := Sketch()):
        sketched = attempt(way)
    assert sketch.lacks_steps
    assert sketched.fits == attempt(way).fits == fits


def test_an_obstacle_is_shown_in_the_whole_graph():
    model = padded_lstm("n", "kept = Cast <to = 9> (lengths)  y = Compress <axis = 2> (h, kept)")
    obstacle = way_or_obstacle(model, Options(target="tract"))
    assert not obstacle.fits
    assert kinds(obstacle.outcome.graph).count("Tanh") >= 12
