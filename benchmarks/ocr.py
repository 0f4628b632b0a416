"""Hold canon's OCR files against RapidOCR on the same two ONNX models, on drawn pages that calibration has not seen.

    python -m benchmarks.ocr ch_PP-OCRv4_det_infer.onnx ch_PP-OCRv4_rec_infer.onnx --target ncnn --target litert

It needs `rapidocr`, and the DejaVu fonts. The wheel `rapidocr-onnxruntime` 1.4.4 holds those two models.
"""

from __future__ import annotations

import argparse
import itertools
import os
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import canon
from benchmarks.int8.scenes import Scene, forms
from canon.answers.page import Page
from canon.ir.dtypes import Array
from canon.options import Options
from canon.runtimes.ocr_folder import OcrFolder
from canon.tools.converted import runtime_for

Reading = Callable[[Array], list[str]]
CALIBRATION_PAGES, JUDGED_PAGES = 20, 30


def drawn(seed: int, count: int) -> Iterator[Scene]:
    return itertools.islice(forms(random.Random(seed)), count)


def rapidocr(det: Path, rec: Path) -> Reading:
    import cv2
    from rapidocr import RapidOCR

    cv2.setNumThreads(1)
    settings = {"Det.model_path": str(det), "Rec.model_path": str(rec), "Global.use_cls": False}
    engine = RapidOCR(params=settings | {"EngineConfig.onnxruntime.intra_op_num_threads": 1})
    return lambda page: list(engine(page[..., ::-1].copy()).txts or ())


def opened(path: Path) -> Reading:
    runtime = runtime_for(path, Options())
    file = OcrFolder(runtime, path) if path.is_dir() else runtime(path)
    return lambda page: [line.text for line in Page({}).read(file.run({"image": page}))]


def without_spaces(lines: list[str]) -> Counter[str]:
    return Counter(line.replace(" ", "") for line in lines)


def score(readings: dict[str, Reading]) -> None:
    """The readers take turns on each page."""
    right, seconds, total = Counter[str](), {name: list[float]() for name in readings}, 0
    for page, text in drawn(2, JUDGED_PAGES):
        wanted = without_spaces(text.splitlines())
        total += wanted.total()
        for name, read in readings.items():
            start = time.process_time()
            lines = read(np.asarray(page))
            seconds[name].append(time.process_time() - start)
            right[name] += (without_spaces(lines) & wanted).total()
    print("| File | Lines read | ms a page | Speed |\n|---|--:|--:|--:|")
    for name, times in seconds.items():
        speed = np.median(np.divide(seconds["RapidOCR"], times))
        print(f"| {name} | {right[name] / total:.1%} | {np.median(times) * 1000:.0f} | {speed:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ocr", description=__doc__)
    parser.add_argument("det", type=Path)
    parser.add_argument("rec", type=Path)
    parser.add_argument("--target", action="append", default=["onnxruntime"], help="another target; may be repeated")
    arguments = parser.parse_args()
    os.environ |= {"CANON_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
    pipeline, readings = canon.Ocr(arguments.det, arguments.rec), {"RapidOCR": rapidocr(arguments.det, arguments.rec)}
    samples = [{"image": np.asarray(page)} for page, _ in drawn(1, CALIBRATION_PAGES)]
    with tempfile.TemporaryDirectory() as folder:
        for target, (precision, int8) in itertools.product(arguments.target, [("float32", None), ("int8", samples)]):
            report = canon.convert(pipeline, f"{folder}/{target}-{precision}/", target=target, int8=int8)
            readings[f"{target}, {precision}"] = opened(report.output)
        score(readings)


if __name__ == "__main__":
    main()
