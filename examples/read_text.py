"""Convert three PaddleOCR models, and have RapidOCR read a rendered line of text with them.

    pip install rapidocr onnxruntime
    python examples/read_text.py DETECTOR CLASSIFIER RECOGNISER [--characters ppocr_keys_v1.txt]

RapidOCR takes the character list from the recogniser's metadata. canon puts it there from `inference.yml`; for a
model from PaddleOCR 2, which has no such file, name the list.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import canon

TEXT = "Right or refused 2026"


def rendered(text):
    page = Image.new("RGB", (640, 128), "white")
    ImageDraw.Draw(page).text((24, 36), text, fill="black", font=ImageFont.load_default(44))
    return np.asarray(page)


def main():
    # onnxruntime starts to report its usage when it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from rapidocr import RapidOCR

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for role in ("Det", "Cls", "Rec"):
        parser.add_argument(role)
    parser.add_argument("--characters", type=Path)
    models = vars(parser.parse_args())
    characters = models.pop("characters")
    metadata = {"character": characters.read_text(encoding="utf-8")} if characters else {}
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"Global.log_level": "error"}
        for role, model in models.items():
            settings[f"{role}.model_path"] = path = str(Path(scratch, f"{role}.onnx"))
            canon.convert(model, path, metadata=metadata if role == "Rec" else None)
        read = " ".join(RapidOCR(params=settings)(rendered(TEXT)).txts or ())
    print(f"rendered {TEXT!r}, read {read!r}")
    # The recogniser is free to drop spaces.
    return read.replace(" ", "") != TEXT.replace(" ", "")


if __name__ == "__main__":
    sys.exit(main())
