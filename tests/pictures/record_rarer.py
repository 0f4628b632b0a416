"""Record what older toolkits, and rarer steps, make of some pictures, for each side file in a folder.

    python record_rarer.py SIDE_FILES OUT.npz DETECTION_DEPLOY STATIC_DEPLOY PADDLEX_1 PADDLEX_2 [PICTURE ...]

It needs an environment with PaddleX 3, OpenCV and imgaug, but neither Paddle nor canon. DETECTION_DEPLOY is
`deploy/python` in a checkout of PaddleDetection, and STATIC_DEPLOY is `static/deploy/python` in one of its release 2.4.
PADDLEX_1 and PADDLEX_2 are the folders `paddlex` of those releases.
"""

import importlib
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock

import cv2
import numpy as np
import yaml
from paddlex.inference import models
from record import NOISE_SIZES, Fed, by_paddledetection, stop

# The height and width of the paper, and the top, left, height and width of what is written on it.
WRITINGS = [(37, 53, 4, 9, 21, 30), (71, 29, 8, 3, 55, 11), (9, 14, 0, 0, 9, 14), (24, 170, 6, 5, 9, 150)]


def module_in(folder, name):
    """Import it without its package's `__init__`, which would need Paddle."""
    alias = f"package_{abs(hash(folder))}"
    sys.modules.setdefault(alias, ModuleType(alias)).__path__ = [str(folder)]
    return importlib.import_module(f"{alias}.{name}")


def built(module, transforms):
    return [getattr(module, name)(**settings) for step in transforms for name, settings in step.items()]


def by_paddlex_1(config, rgb, root):
    kind, model = config["_Attributes"]["model_type"], config["Model"]
    short = {"classifier": "cls", "detector": "det", "segmenter": "seg"}[kind]
    module = module_in(root / "cv/transforms", f"{short}_transforms")
    arrange = getattr(module, f"Arrange{model if kind == 'detector' else kind.title()}")("test")
    compose = module.Compose([*built(module, config["Transforms"]), arrange])
    compose.to_rgb = config.get("TransformsMode", "RGB") == "RGB"
    names = {"YOLOv3": ["im_size"], "FasterRCNN": ["im_info", "im_shape"]}.get(model, [])
    return {name: array[None] for name, array in zip(["image", *names], compose(rgb[:, :, ::-1].copy()), strict=False)}


def by_paddlex_2(config, rgb, root):
    module, batch = (module_in(root / "cv/transforms", name) for name in ("operators", "batch_operators"))
    module.paddlex = SimpleNamespace(transforms=batch)
    sample = module.Compose(built(module, config["Transforms"]))({"image": rgb[:, :, ::-1].copy()})
    if config["Model"] == "FasterRCNN":
        batch._BatchPadding(32)([sample])
    sample["image"] = sample["image"].transpose(2, 0, 1)
    names = ["im_shape", "scale_factor"] if config["_Attributes"]["model_type"] == "detector" else []
    return {name: sample[name][None] for name in ["image", *names]}


def by_static_detection(config, rgb, root):
    module = module_in(root, "preprocess")
    scope = {"np": np}
    source = (root / "infer.py").read_text(encoding="utf-8")
    exec(source[source.index("def create_inputs") : source.index("class Config")], scope)
    settings = [step | {"arch": config["arch"]} if step["type"] == "Resize" else step for step in config["Preprocess"]]
    image, info = module.preprocess(rgb, [getattr(module, step.pop("type"))(**step) for step in settings])
    return {name: np.atleast_2d(array) for name, array in scope["create_inputs"](image, info, config["arch"]).items()}


def by_paddlex_3(config, rgb):
    picture = rgb[:, :, ::-1].copy()
    if "Preprocess" in config:
        kind, batch = models.keypoint_detection.predictor.KptRunnerPredictor, [{"img": picture}]
    elif "PreProcess" in config:
        kind, batch = (
            models.formula_recognition.predictor.FormulaRecRunnerPredictor,
            SimpleNamespace(instances=[picture]),
        )
    else:
        kind, batch = models.image_unwarping.predictor.WarpRunnerPredictor, SimpleNamespace(instances=[picture])

    class WithoutModel(models.predictors.RunnerPredictor):
        def __init__(self):
            pass

    given = {"config": config, "model_name": config["Global"]["model_name"], "runner": staticmethod(stop)}
    predictor = type("Predictor", (kind, WithoutModel), given | {"build_postprocess": lambda self, **settings: None})()
    try:
        predictor.process(batch)
    except Fed as fed:
        return {"image": fed.args[0][0]}


def written_on(rng, height, width, top, left, rows, columns):
    """Give tinted paper with a patch of noise. The tall one is dark."""
    paper = rng.integers(230, 256, (height, width, 3), np.uint8)
    paper[top : top + rows, left : left + columns] = rng.integers(0, 256, (rows, columns, 3), np.uint8)
    return 255 - paper if height > width else paper


def main(side_files, output, detection_deploy, static_deploy, paddlex_1, paddlex_2, *paths):
    sys.path.append(detection_deploy)
    sys.modules |= dict.fromkeys(["paddle", "paddle.fluid", "paddle.fluid.dataloader.collate"], MagicMock())
    rng, own = np.random.default_rng(0), [cv2.imread(path)[:, :, ::-1].copy() for path in paths]
    noise = own or [rng.integers(0, 256, (*size, 3), np.uint8) for size in NOISE_SIZES]
    writings = own or [written_on(rng, *writing) for writing in WRITINGS]
    recorded = {}
    for path in sorted(Path(side_files).glob("*.yml")):
        kind, pictures = ("writing", writings) if path.name.startswith("formula") else ("noise", noise)
        for number, picture in enumerate(pictures):
            config = yaml.safe_load(path.read_bytes())
            if "Global" in config:
                feeds = by_paddlex_3(config, picture)
            elif path.name.startswith("paddlex1"):
                feeds = by_paddlex_1(config, picture, Path(paddlex_1))
            elif path.name.startswith("paddlex2"):
                feeds = by_paddlex_2(config, picture, Path(paddlex_2))
            elif path.name.startswith("static"):
                feeds = by_static_detection(config, picture, Path(static_deploy))
            else:
                feeds = by_paddledetection(config, picture)
                del feeds["scale_factor"]  # These models do not take it.
                if config["arch"] != "HigherHRNet":
                    del feeds["im_shape"]
            recorded[f"{kind} {number}"] = picture
            recorded |= {f"{path.name} {number} {name}": array.astype(np.float32) for name, array in feeds.items()}
    np.savez_compressed(output, **recorded)


if __name__ == "__main__":
    main(*sys.argv[1:])
