"""Time canon.targets.cpu.MatMul beside numpy and onnxruntime, each on one thread.

Usage: python benchmarks/cpu_matmul.py [--sizes 128 512] [--repeats 15]
"""

import argparse
import os
import platform
import statistics
import time
from functools import partial

# The libraries read these as they load.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", VECLIB_MAXIMUM_THREADS="1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from canon.targets.cpu import MatMul, TensorInfo


def onnxruntime_matmul(lhs, rhs, out):
    """MatMul or QLinearMatMul, with both operands fed at run time as the operator's are."""
    tensors = {"a": lhs, "b": rhs, "y": out}
    op_type, inputs, constants = "MatMul", ["a", "b"], {}
    if out.scale is not None:
        op_type = "QLinearMatMul"
        inputs = ["a", "a_scale", "a_zero", "b", "b_scale", "b_zero", "y_scale", "y_zero"]
        for name, info in tensors.items():
            constants[f"{name}_scale"] = np.array(info.scale, np.float32)
            constants[f"{name}_zero"] = np.array(info.zero_point, info.dtype)
    element = helper.np_dtype_to_tensor_dtype(out.dtype)
    a, b, y = (helper.make_tensor_value_info(name, element, info.shape) for name, info in tensors.items())
    initializers = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph([helper.make_node(op_type, inputs, ["y"])], "matmul", [a, b], [y], initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda a, b: session.run(None, {"a": a, "b": b})[0]


def median_ms(calls, repeats):
    """The calls take turns, so that a change in the machine's load falls on all of them alike."""
    clock = time.perf_counter if os.name == "nt" else time.process_time  # Windows counts CPU time coarsely
    times = [[] for _ in calls]
    for _ in range(repeats):
        for call, samples in zip(calls, times, strict=True):
            call()  # warms the caches
            start = clock()
            call()
            samples.append(clock() - start)
    return [1000 * statistics.median(samples) for samples in times]


def measure(dtype, size, repeats):
    rng, shape = np.random.default_rng(0), (size, size)
    if dtype == "float32":
        operands = widened = rng.standard_normal((2, *shape), np.float32)
        lhs = rhs = out = TensorInfo(shape, dtype)
    else:
        lowest = np.iinfo(dtype).min
        operands = rng.integers(lowest, lowest + 256, (2, *shape), dtype)
        lhs, rhs = TensorInfo(shape, dtype, 0.02, lowest + 120), TensorInfo(shape, dtype, 0.03, lowest + 131)
        out = TensorInfo(shape, dtype, 0.11 * size**0.5, lowest + 125)
        widened = operands[0].astype(np.int32) - lhs.zero_point, operands[1].astype(np.int32) - rhs.zero_point
    op = MatMul()
    op.configure(lhs, rhs, out)
    peer = onnxruntime_matmul(lhs, rhs, out)

    # numpy's integer loop is sensitive to the right operand's layout, so it gets the better of the two.
    calls = [partial(op.run, *operands), partial(peer, *operands)]
    calls += [partial(np.matmul, widened[0], widened[1].copy(order)) for order in "CF"]
    ours, peer_ms, *by_layout = median_ms(calls, repeats)
    numpy_ms = min(by_layout)
    gap = np.abs(op.run(*operands).astype(np.float64) - peer(*operands))
    print(
        f"| {dtype} | {size} | {ours:.2f} | {numpy_ms:.2f} | {numpy_ms / ours:.1f} | {peer_ms:.2f} "
        f"| {np.mean(gap > 0):.3%}, by at most {gap.max():.2g} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[128, 512], help="M = K = N")
    parser.add_argument("--repeats", type=int, default=15)
    args = parser.parse_args()
    print(f"{platform.machine()}, numpy {np.__version__}, onnxruntime {onnxruntime.__version__}\n")
    print("| dtype | Size | canon, ms | numpy, ms | numpy / canon | onnxruntime, ms | Unlike onnxruntime |")
    print("|---|--:|--:|--:|--:|--:|---|")
    for dtype in ("uint8", "int8", "float32"):
        for size in args.sizes:
            measure(dtype, size, args.repeats)


if __name__ == "__main__":
    main()
