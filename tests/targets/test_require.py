"""On every runtime, a file fails the run when its assumption is false. Or else the model is refused."""

import numpy as np
import pytest

import canon
from canon.pipeline.stages import compile_graph
from canon.runtimes.isolation import Isolated
from tests.support.graphs import assert_same, build

GOOD = np.arange(1, 13, dtype=np.float32).reshape(1, 3, 4)
# Each has a graph, and an input that breaks its assumption.
ASSUMPTIONS = {
    "data": (build(lambda b, x: b.require(x, x > 0, "x is positive") + 1, x="float32[1, 3, 4]"), GOOD - 3),
    "size": (
        build(lambda b, x: b.require_at_least(x, x.shape[1], 3, "h is 3 or more") + 1, x="float32[1, h, 4]"),
        GOOD[:, :2],
    ),
}
TARGETS = ["onnxruntime", "standard", "openvino", "mnn", "tract", "opencv", "ncnn", "litert", "web"]
# LiteRT has no dynamic sizes.
MAY_BE_REFUSED = {("litert", "size")}


@pytest.mark.parametrize("kind", ASSUMPTIONS)
def test_the_interpreter_names_the_assumption(kind):
    graph, bad = ASSUMPTIONS[kind]
    assert_same(canon.run(graph, {"x": GOOD}), [GOOD + 1])
    with pytest.raises(canon.CanonError, match=r"needs that (x is positive|h is 3 or more)"):
        canon.run(graph, {"x": bad})


def test_what_is_known_beforehand_is_settled_then():
    assert build(lambda b, x: b.require_at_least(x, 3, 3, "it fits"), x="float32[3]").count_ops() == 0
    with pytest.raises(canon.CanonError, match="needs that it fits"):
        build(lambda b, x: b.require_at_least(x, 2, 3, "it fits"), x="float32[2]")


@pytest.mark.parametrize("kind", ASSUMPTIONS)
@pytest.mark.parametrize("target", TARGETS)
def test_a_runtime_fails_or_the_model_is_refused(target, kind, tmp_path):
    graph, bad = ASSUMPTIONS[kind]
    try:
        done = compile_graph(graph, canon.Options(target=target), first="prepared")
        (path, *_) = done.target.write(done.graph, done.fit, tmp_path / f"model{done.target.suffix}")
    except canon.CanonError:
        assert (target, kind) in MAY_BE_REFUSED
        return
    try:
        runtime = done.target.require_runtime()
    except canon.CanonError as error:
        pytest.skip(error.message)
    with Isolated(runtime, 60) as process:
        process.load(path)
        assert_same(process.run({"x": GOOD}), [GOOD + 1])
        with pytest.raises(canon.CanonError):
            process.run({"x": bad})
