"""Small graphs for tests, and the two ways to run them."""

import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import canon
from canon.primitives.base import as_tuple
from canon.primitives.conv import Conv

# docs/errors.md lists the faults of this version that canon does not steer round.
OLDEST_ONNXRUNTIME = onnxruntime.__version__.startswith("1.23.")


def build(function, **inputs):
    """Trace `function(b, *inputs)`. Each input is a type such as "float32[n, 3]"."""
    with canon.Builder() as b:
        values = []
        for name, spec in inputs.items():
            dtype, dims = re.fullmatch(r"(\w+)\[(.*)\]", spec).groups()
            values.append(b.input(name, dtype, [int(d) if d.isdigit() else d for d in re.findall(r"\w+", dims)]))
        for i, result in enumerate(as_tuple(function(b, *values))):
            b.output(f"out{i}", result)
    b.graph.remove_dead()
    return b.graph


def conv(b, x, outputs, kernel, stride=1):
    """A padded convolution with seeded weights and a bias."""
    rng = np.random.default_rng(b.graph.next_id)
    shapes = (outputs, x.shape[1], kernel, kernel), (outputs,)
    op = Conv(strides=(stride, stride), pads=(kernel // 2,) * 4, dilations=(1, 1))
    return b.create_base_op(
        op, [x, *(b.create_const(rng.standard_normal(shape) / kernel, x.dtype) for shape in shapes)]
    )


def kinds(graph):
    """The ops of a graph and its sub-graphs, in order."""
    return [node.op.kind for node in graph.walk() if node.is_computation]


def random_array(rng, dtype, shape):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(-9 if dtype.kind == "i" else 0, 10, shape).astype(dtype)
    return np.asarray(rng.random(shape) < 0.5 if dtype.kind == "b" else rng.standard_normal(shape)).astype(dtype)


def random_feeds(graph, seed=0, **sizes):
    """Inputs for a graph. A dynamic size is 3 unless it is named."""
    rng = np.random.default_rng(seed)
    shapes = [[s if isinstance(s, int) else sizes.get(str(s), 3) for s in v.shape] for v in graph.inputs]
    return {v.name: random_array(rng, v.dtype, shape) for v, shape in zip(graph.inputs, shapes, strict=True)}


def onnx_runner(path):
    """Check a file in full, and give a function that runs it on onnxruntime."""
    onnx.checker.check_model(str(path), full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, {value.name: feeds[value.name] for value in session.get_inputs()})


def run_onnx(graph, feeds, opset=None):
    with tempfile.TemporaryDirectory() as scratch:
        canon.export(graph, Path(scratch, "model.onnx"), opset=opset)
        return onnx_runner(Path(scratch, "model.onnx"))(feeds)


def assert_same(got, want, rtol=None, atol=None):
    """Compare two lists of arrays in count, dtype, shape and value. Only floats have a tolerance."""
    assert len(got) == len(want), f"{len(got)} outputs, expected {len(want)}"
    for i, (mine, theirs) in enumerate(zip(map(np.asarray, got), map(np.asarray, want), strict=True)):
        assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape), (
            f"output {i} is {mine.dtype}{list(mine.shape)}, expected {theirs.dtype}{list(theirs.shape)}"
        )
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(mine, theirs, err_msg=f"output {i}")
            continue
        rounding = {2: 4e-3, 4: 1e-5, 8: 1e-11}[theirs.itemsize]
        mine, theirs = mine.astype(np.float64), theirs.astype(np.float64)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1.0)
        relative, absolute = (rounding if given is None else given for given in (rtol, atol))
        np.testing.assert_allclose(mine, theirs, relative, absolute * scale, err_msg=f"output {i}")


def assert_computes(graph, feeds, want, opsets=(11, 17)):
    """Both the interpreter and onnxruntime give these outputs."""
    assert_same(canon.run(graph, feeds), want)
    for opset in opsets:
        assert_same(run_onnx(graph, feeds, opset), want)
