"""ncnn, and pnnx."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import Feeds, Runner
from benchmarks.mobile.models import files_of
from benchmarks.mobile.route import PEER_SECONDS, Route
from benchmarks.process import Usage, timed
from benchmarks.tools import Tool

_NO_BATCH = 233


def convert(program: Path, onnx: Path, feeds: Feeds, output: Path) -> Usage:
    # The command of that name is a script that imports PyTorch, and then starts this.
    native = next(program.parents[1].glob("lib/*/site-packages/pnnx/pnnx"))
    # Given only shapes, it runs the model on random numbers, which are no valid indices.
    samples = [output.with_name(f"in{position}.npy") for position in range(len(feeds))]
    for path, array in zip(samples, feeds.values(), strict=True):
        np.save(path, array)
    files = [f"ncnnparam={output}", f"ncnnbin={output.with_suffix('.bin')}", f"ncnnpy={output.with_suffix('.py')}"]
    command = [native, onnx.name, f"input={','.join(map(str, samples))}", "fp16=0", *files]
    return timed(command, output.parent, PEER_SECONDS, files_of(onnx))


def load(path: Path) -> Runner:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = 1
    # canon's files forbid float16 themselves. The peer's need these options to be as accurate.
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    if net.load_param(str(path)) or net.load_model(str(path.with_suffix(".bin"))):
        raise RuntimeError("ncnn cannot load it")
    # pnnx renames the inputs, but keeps their order. The script that it writes says which axis is the batch.
    script = path.with_suffix(".py").read_text(encoding="utf-8")
    batch_axes = {
        name: int(axis) for name, axis in re.findall(r"\b((?:in|out)\d+)\.numpy\(.*batch_index=(\d+)", script)
    }

    def run(feeds: Feeds) -> Sequence[Any]:
        results = []
        with net.create_extractor() as extractor:
            for position, feed in enumerate(feeds.values()):
                name, array = f"in{position}", np.ascontiguousarray(feed, "f" if feed.dtype.kind == "f" else "i")
                extractor.input(name, ncnn.Mat(array, batch_index=batch_axes.get(name, _NO_BATCH)).clone())
            for name in net.output_names():
                status, blob = extractor.extract(name)
                if status:
                    raise RuntimeError(f"ncnn cannot compute {name}")
                results.append(np.array(blob.numpy(batch_index=batch_axes.get(name, _NO_BATCH))))
        return results

    return run


ROUTE = Route("ncnn", ".param", Tool("pnnx", "pnnx", ("--no-deps", "pnnx==20261020")), attempts=(convert,), load=load)
