import json
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

from benchmarks.mobile.contest import Contest, missing_answer
from benchmarks.mobile.models import find_models
from benchmarks.mobile.onnxruntime import ROUTE
from benchmarks.process import Failed

TOLERANCE = (1e-3, 1e-4)


def save_model(path, op):
    text = f'<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) {{ y = {op}(x) }}'
    onnx.save(onnx.parser.parse_model(text), path)


def test_a_peer_may_reorder_outputs_and_axes_but_not_values():
    image, labels = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4), np.array([[3, 1]])
    assert missing_answer([labels[0].astype(np.int32), np.moveaxis(image, 1, -1)], [image, labels], TOLERANCE) is None
    assert missing_answer([image[..., ::-1], labels], [image, labels], TOLERANCE)
    assert missing_answer([image], [image, labels], TOLERANCE)


@pytest.mark.skipif(sys.platform == "win32", reason="the stopwatch needs wait4")
def test_a_peer_converts_once_and_its_first_right_attempt_counts(tmp_path):
    case, calls = tmp_path / "relu.onnx", []
    (case / "model").mkdir(parents=True)
    save_model(case / "model" / "model.onnx", "Relu")
    (case / "case.json").write_text(json.dumps({"inputs": ["x"], "rtol": 0, "atol": 0}), encoding="utf-8")
    np.savez(case / "run0.npz", in0=np.float32([-1, 2]), out0=np.float32([0, 2]))
    (model,) = find_models(tmp_path, ["*"], tmp_path)

    class Peer(Contest):
        """Its attempts stay in this process."""

        def __reduce__(self):
            return Contest, (ROUTE, self.model, self.work)

    def writing(op):
        def attempt(program, source, feeds, output):
            calls.append(op)
            if op is None:
                raise Failed("no such op")
            save_model(output, op)
            return {"cpu_seconds": len(calls)}

        return attempt

    def hold(*ops):
        return Peer(replace(ROUTE, attempts=list(map(writing, ops))), model, tmp_path).hold(tmp_path, [], 0, 1)

    ours, theirs = hold(None, "Abs")
    assert (ours.outcome, ours.runs, theirs.outcome) == ("right", None, "refused")
    ours, theirs = hold(None, "Abs", "Relu")
    assert (theirs.outcome, theirs.converts, calls) == ("right", 3, [None, "Abs", "Relu"])
    assert None not in (ours.runs, theirs.runs)
