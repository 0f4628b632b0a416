"""The example's tiny models, which read prices, and ways to read with them."""

import numpy as np
from PIL import Image

import canon
from canon.answers.page import Page
from canon.tools.converted import open_converted
from tests.support.cases import ROOT

EXAMPLE = ROOT / "examples" / "ocr"
DET, REC, CLS, PAGE = (EXAMPLE / name for name in ("det.onnx", "rec.onnx", "cls.onnx", "page.png"))
PIPELINE, WITH_CLS = canon.Ocr(DET, REC), canon.Ocr(DET, REC, CLS)
FLAGS = ["--det", str(DET), "--rec", str(REC)]
LINES = ["2027-01-04", "12.50€", "348.90€", "7.15€", "4006381333931"]
# The example's page is tilted by this much, in degrees.
TILT = 3


def page(turned_by=0, scale=1):
    picture = Image.open(PAGE).convert("RGB")
    picture = picture.resize([round(side * scale) for side in picture.size], Image.Resampling.BICUBIC)
    return np.asarray(picture.rotate(turned_by, Image.Resampling.BICUBIC, expand=True, fillcolor="white"))


def read(path, *pictures):
    """Give the lines of each picture, as the file's own runtime reads them."""
    with open_converted(path) as file:
        return [Page({}).read(file.run({"image": picture})) for picture in pictures]


def texts(lines):
    return [line.text.strip() for line in lines]


def save_pages(folder, count):
    folder.mkdir()
    for number in range(count):
        Image.fromarray(page(number - count // 2, 1 + number / 20)).save(folder / f"{number}.png")
    return folder
