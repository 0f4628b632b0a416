"""Models that give set arrays whatever the picture, each with a side file and with the answer worked out by hand.

Each takes 64 by 64 pixels. The picture is 128 high and 256 wide, so where it is stretched, x grows by 4 and y by 2.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image

import canon

PICTURE_SIZE = (128, 256)
_STRETCHED = "[{type: Resize, target_size: [64, 64], keep_ratio: false}, {type: Permute}]"
_RESIZED = "PreProcess: {transform_ops: [{ResizeImage: {size: [64, 64]}}, {ToCHWImage: null}]}\n"


class StandIn(NamedTuple):
    side_file: str
    outputs: list[np.ndarray]
    # What `canon run` prints.
    printed: list[str]
    # The outputs of a file with both ends in it. Text is compared without the zeros after it.
    parts: dict[str, object]
    metadata: dict[str, str] = {}  # noqa: RUF012

    def saved(self, folder):
        """Give the model's file, which has what its side file says, and the picture."""
        with canon.Builder() as b:
            zero = b.minimum(b.reduce("mean", b.abs(b.input("image", "float32", [1, 3, 64, 64]))), 0)
            for number, array in enumerate(self.outputs):
                b.output(f"y{number}", b.create_cast(b.create_const(array, "float32") + zero, array.dtype))
        folder.mkdir(exist_ok=True)
        (folder / "side.yml").write_text(self.side_file, encoding="utf-8")
        canon.convert(b.graph, folder / "model.onnx", preprocess=folder / "side.yml", metadata=self.metadata)
        Image.new("RGB", PICTURE_SIZE[::-1], (40, 40, 40)).save(folder / "picture.png")
        return folder / "model.onnx", folder / "picture.png"


def one_hot(classes, count, score=1.0):
    return np.eye(count, dtype=np.float32)[np.array(classes)] * np.float32(score)


def _text():
    side_file = _RESIZED + "PostProcess: {name: CTCLabelDecode, character_dict: [a, é, 字]}"
    scores = one_hot([[1, 1, 0, 1, 4, 3, 2, 2]], 5, 0.75)
    return StandIn(side_file, [scores], ["aa 字é"], {"text": ["aa 字é"], "scores": [0.75]})


def _arabic():
    side_file = _RESIZED + "PostProcess: {name: CTCLabelDecode, character_dict: [\u0628, \u062a, '1', '2']}"
    line = "\u062a\u0628 12"
    return StandIn(side_file, [one_hot([[3, 4, 5, 1, 0, 2]], 6)], [line], {"text": [line], "scores": [1]})


def _lines():
    """The core reaches from (10, 20) to (49, 29). It grows by 1.5 * 39 * 9 / 96 = 5.48 on each side."""
    chances = np.zeros((1, 1, 64, 64), np.float32)
    chances[0, 0, 20:30, 10:50] = 0.875
    corners = [[18, 29], [218, 29], [218, 69], [18, 69]]
    printed = ["0.8750  [18, 29, 218, 29, 218, 69, 18, 69]"]
    side_file = _RESIZED + "PostProcess: {name: DBPostProcess}"
    return StandIn(side_file, [chances], printed, {"boxes": [corners], "scores": [0.875]})


def _labels():
    side_file = _RESIZED + "PostProcess: {Topk: {label_list: [a, b, c, d, e, f]}}"
    printed = ["0.5000  c", "0.2500  f", "0.1250  a", "0.0625  e", "0.0400  b"]
    parts = {"classes": [[2, 5, 0, 4, 1]], "scores": [[0.5, 0.25, 0.125, 0.0625, 0.04]]}
    return StandIn(side_file, [np.float32([[0.125, 0.04, 0.5, 0.0225, 0.0625, 0.25]])], printed, parts)


def _several_labels():
    side_file = _RESIZED + "PostProcess: {PersonAttribute: {label_list: [hat, glasses, bag, coat]}}"
    parts = {"classes": [[3, -1, 1, -1]], "scores": [[0.75, 0.45, 0.375, 0.125]]}
    return StandIn(side_file, [np.float32([[0.125, 0.375, 0.45, 0.75]])], ["0.7500  coat", "0.3750  glasses"], parts)


def _boxes():
    side_file = f"label_list: [cat, dog]\nPreprocess: {_STRETCHED}"
    rows = np.float32([[0, 0.375, 1, 2, 3, 4], [1, 0.875, 8, 16, 24, 40]])
    parts = {
        "boxes": [[32, 32, 96, 80], [4, 4, 12, 8]],
        "scores": [0.875, 0.375],
        "classes": [1, 0],
        "counts": [2],
    }
    return StandIn(side_file, [rows, np.int32([2])], ["0.8750  dog  [32, 32, 96, 80]"], parts)


def _picodet():
    """The cell of the stride 16 in row 1 and column 2 has its middle at (40, 24). The weaker one overlaps it."""
    side_file = f"""
label_list: [cat, dog]
Preprocess: {_STRETCHED}
NMS: {{name: MultiClassNMS, keep_top_k: 3, nms_threshold: 0.5, nms_top_k: 10, score_threshold: 0.3}}
fpn_stride: [16, 32]
"""
    scores = [np.zeros((1, cells, 2), np.float32) for cells in (16, 4)]
    logits = [np.zeros((1, cells, 4, 4), np.float32) for cells in (16, 4)]
    scores[0][0, 6, 1], logits[0][0, 6] = 0.875, 50 * np.float32([[0, 1, 1, 0], *one_hot([1, 1, 2], 4)])
    scores[0][0, 5, 1], logits[0][0, 5] = 0.75, 50 * one_hot([1, 1, 2, 2], 4)
    parts = {"boxes": [[64, 16, 224, 112]], "scores": [0.875], "classes": [1], "counts": [1]}
    outputs = [*scores, *(each.reshape(1, -1, 16) for each in logits)]
    return StandIn(side_file, outputs, ["0.8750  dog  [64, 16, 224, 112]"], parts)


def _detr():
    logits = np.log(np.float32([[[1, 1, 6], [1, 6, 1]]]))
    shares = np.float32([[[0.5, 0.5, 1, 1], [0.25, 0.5, 0.25, 0.5]]])
    parts = {"boxes": [[32, 32, 96, 96], [0, 0, 256, 128]], "scores": [0.75, 0.125], "classes": [1, 0], "counts": [2]}
    printed = ["0.7500  class 1  [32, 32, 96, 96]"]
    return StandIn(f"Preprocess: {_STRETCHED}", [logits, shares], printed, parts, {"canon.answer": "detr"})


def _mask():
    """The picture fills the upper half of the input."""
    side_file = "Deploy: {transforms: [{type: ResizeByLong, long_size: 64}, {type: Padding, target_size: [64, 64]}]}"
    classes, mask = np.zeros((1, 16, 16), int), np.zeros((1, *PICTURE_SIZE), int)
    classes[0, 4:, 8:] = mask[0, 64:, 128:] = 2
    scores = one_hot(classes, 3).transpose(0, 3, 1, 2)
    return StandIn(side_file, [scores], [" 75.0%  class 0", " 25.0%  class 2"], {"mask": mask})


def _keypoints():
    """A blurred bell is nearly a bell, whose top is found between the cells. The picture fills rows 16 to 48."""
    side_file = "arch: HRNet\nPreprocess: [{type: TopDownEvalAffine, trainsize: [64, 64]}, {type: Permute}]"
    y, x = np.mgrid[:16, :16]
    maps = np.zeros((1, 2, 16, 16), np.float32)
    maps[0, 0] = np.exp(-((x - 5.25) ** 2 + (y - 7.75) ** 2 - 0.125) / 8) * 0.75
    maps[0, 1, 6, 15] = 0.25
    printed = ["0.7500  point 0  [84, 60]", "0.2500  point 1  [240, 32]"]
    return StandIn(side_file, [maps], printed, {"points": [[[84, 60], [240, 32]]], "scores": [[0.75, 0.25]]})


def _table():
    """The classes are the start, the list without <td>, a whole cell, and the end."""
    side_file = """
PreProcess:
  transform_ops: [{ResizeTableImage: {max_len: 64}}, {PaddingTableImage: {size: [64, 64]}}, {ToCHWImage: null}]
PostProcess: {name: TableLabelDecode, character_dict: [<tr>, </tr>, <td>, <td, ' colspan="2"', '>', </td>]}
"""
    corners = np.ones((1, 9, 4), np.float32)
    corners[0, 1], corners[0, 2] = [0, 0, 0.25, 0.25], [0.25, 0, 0.75, 0.25]
    html = '<html><body><table><tr><td></td><td colspan="2"></td></tr></table></body></html>'
    parts = {"html": [html], "scores": [0.5], "boxes": [[0, 0, 64, 64], [64, 0, 192, 64]], "counts": [2]}
    printed = [html, "cell  [0, 0, 64, 64]", "cell  [64, 0, 192, 64]"]
    return StandIn(side_file, [corners, one_hot([[1, 7, 3, 4, 5, 6, 2, 8, 7]], 9, 0.5)], printed, parts)


def _picture():
    blue_and_red = np.float32([[[[1.5, 0]], [[0.5, 0.5]], [[-1, 1]]]])
    printed = ["an image, 1 high and 2 wide; --draw saves it"]
    parts = {"picture": [[[[0, 127, 255], [255, 127, 0]]]]}
    return StandIn(_RESIZED, [blue_and_red], printed, parts, {"canon.answer": "picture"})


_MAKERS = (
    _text,
    _arabic,
    _lines,
    _labels,
    _several_labels,
    _boxes,
    _picodet,
    _detr,
    _mask,
    _keypoints,
    _table,
    _picture,
)
STAND_INS = {make.__name__.lstrip("_"): make() for make in _MAKERS}
