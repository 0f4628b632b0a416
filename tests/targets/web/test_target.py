import numpy as np
import pytest

import canon
from canon.runtimes.web import Browser, find_package
from canon.targets import web as target
from tests.support.cases import ROOT
from tests.support.graphs import build, random_feeds
from tests.targets.fitting import fitted

DIGITS = ROOT / "examples" / "digits" / "model"
EXACT = {"rtol": 0, "atol": 0}


def test_the_report_has_what_webgpu_lacks(tmp_path):
    done = fitted(build(lambda b, x: b.top_k(b.round(b.round(x) / 3), 2)[0], x="float32[n, 5]"), tmp_path, "web")
    assert done.fit.report["webgpu_lacks"] == {"Round": 2, "TopK": 1}
    assert done.fit.summary == ["WebGPU lacks 2 Round, 1 TopK, which fall back to wasm"]


def test_weights_past_the_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(target, "LARGEST_INLINE", 1000)
    with pytest.raises(canon.CanonError, match="--fp16"):
        canon.convert(DIGITS, tmp_path / "model.onnx", target="web")
    assert not list(tmp_path.iterdir())


def test_each_missing_part_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.prefix", str(tmp_path))
    monkeypatch.delenv("NODE_PATH", raising=False)
    monkeypatch.setenv("CANON_CHROMIUM", str(tmp_path / "absent"))
    with pytest.raises(canon.CanonError, match=r"npm install onnxruntime-web.*CANON_CHROMIUM"):
        Browser.require()

    dist = tmp_path / "node_modules" / "onnxruntime-web" / "dist"
    dist.mkdir(parents=True)
    (dist / Browser.bundle).touch()
    monkeypatch.chdir(dist.parent)
    assert find_package() == dist
    assert "npm" not in Browser.how_to_install()


def test_one_file_serves_several_sizes(tmp_path, judge):
    path = canon.convert(DIGITS, tmp_path / "model.onnx", target="web").output
    graph = canon.canonicalize(canon.load(DIGITS))
    feeds = [random_feeds(graph, image_dim0=batch) for batch in (1, 5)]
    assert judge.failure(path, [(each, canon.run(graph, each)) for each in feeds], {"rtol": 1e-4, "atol": 1e-5}) is None


@pytest.mark.parametrize("type_", ["bool[2, 3]", "int8[3]", "int64[2]", "float16[4]", "float32[]", "float32[n, 2]"])
def test_tensors_come_back_as_they_went(tmp_path, judge, type_):
    done = fitted(build(lambda b, x: x, x=type_), tmp_path, "web")
    feeds = random_feeds(done.original, n=0)
    assert judge.failure(done.path, [(feeds, [feeds["x"]])], EXACT) is None


def test_the_browser_outlives_a_failed_run(tmp_path, judge):
    done = fitted(build(lambda b, x, i: b.gather(x, i), x="int64[3]", i="int64[1]"), tmp_path, "web")
    judge.runtime.load(done.path)
    x = np.int64([1, 2, 3])
    with pytest.raises(canon.CanonError, match="out of data bounds"):
        judge.runtime.run({"x": x, "i": np.int64([7])})
    assert judge.runtime.run({"x": x, "i": np.int64([2])}) == [3]
