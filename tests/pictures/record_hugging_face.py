"""Record what the image processors of transformers make of noise, for each of their files in a folder.

    python record_hugging_face.py SIDE_FILES OUT.npz [PICTURE ...]

It needs transformers, but no canon. Use Pillow 11: version 13 resizes some tall pictures rows first.
"""

import json
import re
import sys
from pathlib import Path

import numpy as np
import transformers
from PIL import Image

NOISE_SIZES = [(37, 53), (71, 29), (9, 14), (15, 47)]


def main(side_files, output, *paths):
    rng = np.random.default_rng(0)
    pictures = [np.asarray(Image.open(path).convert("RGB")) for path in paths]
    pictures = pictures or [rng.integers(0, 256, (*size, 3), np.uint8) for size in NOISE_SIZES]
    recorded = {f"picture {number}": picture for number, picture in enumerate(pictures)}
    for path in sorted(Path(side_files).glob("*.json")):
        settings = json.loads(path.read_bytes())
        named = settings.get("image_processor_type") or settings["feature_extractor_type"]
        kind = getattr(transformers, re.sub("(ImageProcessor|FeatureExtractor).*", "ImageProcessorPil", named))
        for number, picture in enumerate(pictures):
            made = kind.from_dict(settings)(Image.fromarray(picture), return_tensors="np")
            recorded[f"{path.name} {number} image"] = made["pixel_values"].astype(np.float32)
    np.savez_compressed(output, **recorded)


if __name__ == "__main__":
    main(*sys.argv[1:])
