"""A file's suffix is a promise, so no format is written under another's."""

from __future__ import annotations

from pathlib import Path

from canon.errors import OutputError

# Each suffix, and the format that it stands for. `.pb` and `.bin` promise nothing.
SUFFIXES = {
    ".onnx": "ONNX",
    **dict.fromkeys([".tflite", ".lite"], "LiteRT"),
    **dict.fromkeys([".engine", ".plan", ".trt"], "TensorRT"),
    **dict.fromkeys([".mlmodel", ".mlmodelc", ".mlpackage"], "Core ML"),
    **dict.fromkeys([".pt", ".pth", ".pte", ".torchscript"], "PyTorch"),
    **dict.fromkeys([".h5", ".keras"], "Keras"),
    **dict.fromkeys([".pdmodel", ".pdiparams", ".pdparams"], "Paddle"),
    **dict.fromkeys([".caffemodel", ".prototxt"], "Caffe"),
    **dict.fromkeys([".tnnmodel", ".tnnproto"], "TNN"),
    **dict.fromkeys([".ms", ".mindir"], "MindSpore"),
    **dict.fromkeys([".xml", ".blob"], "OpenVINO"),
    **dict.fromkeys([".param", ".ncnn"], "ncnn"),
    ".bmodel": "Sophgo",
    ".dlc": "Qualcomm SNPE",
    ".gguf": "GGUF",
    ".hef": "Hailo",
    ".kmodel": "Kendryte",
    ".mnn": "MNN",
    ".nb": "Paddle-Lite",
    ".om": "Ascend",
    ".ort": "onnxruntime's ORT format",
    ".rknn": "RKNN",
    ".safetensors": "safetensors",
    # Containers, and text, which `onnx.load` would parse by the suffix.
    **dict.fromkeys([".zip", ".tar", ".gz", ".tgz", ".npz"], "an archive"),
    **dict.fromkeys([".json", ".onnxjson", ".onnxtxt", ".onnxtext", ".textproto", ".pbtxt", ".txtpb"], "text"),
}


def check_suffix(path: Path, own: str, way_round: str = "or see `canon targets`") -> None:
    promised = SUFFIXES.get(path.suffix.lower())
    if promised not in (None, SUFFIXES.get(own)):
        raise OutputError(
            f"the suffix of {path} promises {promised}, but the file would hold {SUFFIXES.get(own, 'another format')}",
            f"write {path.with_suffix(own)} to convert further, {way_round}",
        )
