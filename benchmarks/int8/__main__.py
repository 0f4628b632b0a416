"""Hold `--int8` against the float file and onnxruntime's own quantizer, on pictures that neither has seen.

    python -m benchmarks.int8 lines ch_PP-OCRv4_rec_infer --preprocess ppocr-rec --characters ppocr_keys_v1.txt
    python -m benchmarks.int8 pages ch_PP-OCRv4_det_infer --preprocess ppocr-det
    python -m benchmarks.int8 photographs picodet_s_416_coco_lcnet

It needs onnxruntime and Pillow, and for the photographs scikit-image.
"""

from __future__ import annotations

import argparse
import itertools
import random
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import canon
from benchmarks.int8 import scenes
from canon.answers import Agreement, choose_reader, pooled
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph
from canon.options import Options
from canon.pictures.feeds import prepare
from canon.pictures.preprocessing import Preprocessing
from canon.pipeline.stages import load_shaped
from canon.runtimes.isolation import Isolated
from canon.runtimes.onnxruntime import OnnxRuntime, import_onnxruntime
from canon.runtimes.timing import time_in_turns
from canon.samples import feeds_of as pieces_of, open_samples

# How many pictures the quantizers are given, and how many others the files are judged on.
COUNTS = {"lines": (100, 1500), "pages": (40, 40), "photographs": (60, 100)}
FILES = ("float", "canon", "peer")


def drawn(kind: str, seed: int, count: int) -> Iterator[scenes.Scene]:
    return itertools.islice(getattr(scenes, kind)(random.Random(seed)), count)


def quantize_with_peer(source: Path, output: Path, samples: Iterable[Feeds]) -> None:
    """These are the best settings that we found. With its defaults, the recogniser reads nothing."""
    import_onnxruntime()
    from onnxruntime.quantization import QuantType, quantize_static

    waiting = iter(samples)
    reader = SimpleNamespace(get_next=lambda: next(waiting, None))
    settings = {
        "per_channel": True,
        "activation_type": QuantType.QUInt8,
        "op_types_to_quantize": ["Conv", "Gemm", "MatMul"],
    }
    quantize_static(source, output, reader, **settings)


def make_files(graph: Graph, kind: str, folder: Path) -> list[Path]:
    paths, pictures = [folder / f"{name}.onnx" for name in FILES], folder / "pictures"
    pictures.mkdir()
    for number, (picture, _) in enumerate(drawn(kind, 1, COUNTS[kind][0])):
        picture.save(pictures / f"{number:03}.png")
    canon.convert(graph, paths[0])
    print(canon.convert(graph, paths[1], int8=pictures), end="\n\n", flush=True)
    samples = (feeds for sample in open_samples(pictures) for feeds in pieces_of(sample, graph))
    quantize_with_peer(paths[0], paths[2], samples)
    return paths


def feeds_of(graph: Graph, scene: scenes.Scene) -> Feeds:
    return prepare(np.asarray(scene[0]), Preprocessing.required_in(graph.metadata), graph.input_types)


def judge(graph: Graph, processes: Sequence[Isolated], unseen: Iterable[scenes.Scene]) -> list[tuple[str, str]]:
    """Give each file's agreement with the first, and the share of the lines that it reads rightly."""
    agreements: list[list[Agreement]] = []
    right: list[list[bool]] = []
    for scene in unseen:
        feeds = feeds_of(graph, scene)
        outputs = [process.run(feeds) for process in processes]
        reader = choose_reader(graph.metadata, outputs[0])
        agreements.append([reader.agreement(outputs[0], got) for got in outputs])
        if "character" in graph.metadata:
            texts = ("".join(reader.describe(reader.read(got))) for got in outputs)  # type: ignore[arg-type]
            right.append([text.replace(" ", "") == scene[1].replace(" ", "") for text in texts])
    shares = [f"{share:.1%}" for share in np.mean(right, 0)] if right else [""] * len(processes)
    return [(str(pooled(column)), share) for column, share in zip(zip(*agreements, strict=True), shares, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.int8", description=__doc__)
    parser.add_argument("kind", choices=COUNTS)
    parser.add_argument("model", type=Path)
    parser.add_argument("--preprocess", help="as in `canon convert`")
    parser.add_argument("--characters", type=Path, help="a recogniser's list, to count the lines that are read rightly")
    arguments = parser.parse_args()
    metadata = {"character": arguments.characters.read_text(encoding="utf-8")} if arguments.characters else {}
    graph, kind = (
        load_shaped(arguments.model, Options(preprocess=arguments.preprocess, metadata=metadata)),
        arguments.kind,
    )
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        paths = make_files(graph, kind, Path(folder))
        processes = [stack.enter_context(Isolated(OnnxRuntime, threads=1)) for _ in paths]
        for process, path in zip(processes, paths, strict=True):
            process.load(path)
        scores = judge(graph, processes, drawn(kind, 2, COUNTS[kind][1]))
        seconds = time_in_turns(processes, feeds_of(graph, next(drawn(kind, 2, 1))), seconds=15)
        print("| File | Agreement with float | Lines read | Size | ms | Speed |\n|---|---|--:|--:|--:|--:|")
        for name, path, (agreement, read), time in zip(FILES, paths, scores, seconds, strict=True):
            size = path.stat().st_size / paths[0].stat().st_size
            print(f"| {name} | {agreement} | {read} | {size:.2f} | {time * 1000:.1f} | {seconds[0] / time:.2f} |")


if __name__ == "__main__":
    main()
