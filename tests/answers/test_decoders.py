import numpy as np
import pytest

from canon.answers import Agreement, choose_reader
from canon.importers.toolkits.decoders import hugging_face_entries
from canon.pictures.frame import Framing
from canon.pictures.preprocessing import Preprocessing
from canon.postprocessing import running
from canon.postprocessing.heads import PicoDetHeads
from canon.postprocessing.stored import Decoded, Postprocessing
from canon.postprocessing.text import TextLines
from tests.support.stand_ins import STAND_INS, one_hot

INPUT = Framing.whole((64, 64))
# In these tests, a capital stands for an Arabic letter, ~ for a vowel mark, and # for an Arabic digit.
ARABIC = str.maketrans("ABCD~#", "\u0627\u0628\u062a\u062b\u064e\u0663")
TOKENS = {"character": '<tr>\n</tr>\n<td>\n<td\n colspan="2"\n>\n</td>', "canon.answer": "table"}


def printed(outputs, metadata):
    reader = choose_reader(metadata, outputs, INPUT)
    return reader.describe(reader.read(outputs))


def agreement(want, got, metadata):
    return choose_reader(metadata, want, INPUT).agreement(want, got)


# What python-bidi 0.7, which PaddleX calls, makes of each line.
ORDERS = {
    "ABC": "CBA",
    "ab 12": "ab 12",
    "AB 12.5 CD": "DC 12.5 BA",
    "AB ab ba C": "C ab ba BA",
    "ab AB CD ba": "ab DC BA ba",
    "(AB) [ab]": "[ab] (BA)",
    "12-5 AB": "BA 12-5",
    "AB 12-5": "5-12 BA",
    "12% AB 12%": "%12 BA 12%",
    "A~B~C": "CB~A~",
    "#.# 1 A ": " A 1 #.#",
    "": "",
}


def test_lines_that_run_from_the_right_come_in_reading_order():
    characters = "ABCD~#ab125.-%()[] "
    steps = np.zeros((len(ORDERS), 24), int)
    for row, text in zip(steps, ORDERS, strict=True):
        row[: 2 * len(text) : 2] = [characters.index(character) + 1 for character in text]
    metadata = {"character": "\n".join(characters[:-1].translate(ARABIC))}
    assert printed([one_hot(steps, len(characters) + 1)], metadata) == [
        text.translate(ARABIC) for text in ORDERS.values()
    ]


def test_one_graph_serves_lines_of_any_width():
    running._decoding.cache_clear()
    for count in range(1, 5):
        assert printed([one_hot([[1, 0] * count], 4)], {"character": "a\nb"}) == ["a" * count]
    assert running._decoding.cache_info().misses == 1


@pytest.mark.parametrize(("nms", "padding"), [("exact", []), ("fixed", [[-1, 0, 0, 0, 0, 0]])])
def test_the_boxes_of_a_batch_come_image_by_image_and_best_first(nms, padding):
    rows = np.float32([[0, 0.5, 0, 0, 1, 1], *padding, [1, 0.625, 0, 0, 2, 2], [2, 0.75, 0, 0, 3, 3]])
    outputs = [rows, np.int32([1, 2])]
    assert [found.rows[:, 0].tolist() for found in choose_reader({"nms": nms}, outputs).read(outputs)] == [[0], [2, 1]]


def test_the_mark_of_an_old_detector_is_no_box():
    assert printed([np.float32([[-1]])], {"canon.answer": "boxes"}) == ["no box has a score of 0.5 or more"]


def test_with_a_sigmoid_one_query_may_give_two_boxes():
    metadata = hugging_face_entries({"architectures": ["RTDetrForObjectDetection"]})
    logits, shares = np.log(np.float32([[[0.25, 0.5], [3, 7]]])), np.float32([[[0, 0, 1, 1], [0.5, 0.25, 0.5, 0.25]]])
    assert printed([logits, shares], metadata | Preprocessing(answer="boxes").as_metadata()) == [
        "0.8750  class 1  [16, 8, 48, 24]",
        "0.7500  class 0  [16, 8, 48, 24]",
    ]


def test_keypoints_agree_by_place_and_score_where_either_is_sure():
    want = np.zeros((1, 4, 16, 16), np.float32)
    want[0, :, 8, 8] = [0.9, 0.9, 0.9, 0.1]
    got = want.copy()
    got[0, 1], got[0, 2], got[0, 3] = np.roll(want[0, 1], 1, 0), want[0, 2] / 2, np.roll(want[0, 3], 5, 0)
    assert agreement([want], [got], {"canon.answer": "keypoints"}) == Agreement("matching keypoints", 1 / 3, 3)


def test_a_map_without_heat_gives_the_corner():
    assert printed([np.zeros((1, 1, 8, 8), np.float32)], {"canon.answer": "keypoints"}) == ["0.0000  point 0  [0, 0]"]


def test_tables_agree_by_their_html_and_their_cells():
    corners, scores = STAND_INS["table"].outputs
    assert agreement([corners, scores], [corners + 0.01, scores], TOKENS) == Agreement("same table", 1)
    assert agreement([corners, scores], [corners + 0.1, scores], TOKENS).value == 0
    assert agreement([corners, scores], [corners, scores[:, :, [0, 2, 1, *range(3, 9)]]], TOKENS).value == 0


def test_an_end_at_the_first_step_ends_no_table():
    html = "<html><body><table><tr></tr></table></body></html>"
    assert printed([one_hot([[8, 1, 0, 2, 8, 1]], 9)], TOKENS) == [html]


def test_a_detector_of_text_is_judged_by_its_map():
    metadata = Preprocessing(answer="mask").as_metadata() | Postprocessing(decoder=TextLines()).as_metadata()
    (want,) = STAND_INS["lines"].outputs
    got = want.copy()
    got[..., 25, 20:24] = 0.25
    assert agreement([want], [got], metadata) == Agreement("mask overlap", 0.99, 400)


def test_white_pages_with_other_ink_do_not_agree():
    want, got = np.ones((2, 1, 3, 16, 16), np.float32)
    want[..., 4, :] = got[..., 5, :] = 0
    assert agreement([want], [want], {"canon.answer": "picture"}).value == pytest.approx(1)
    assert agreement([want], [got], {"canon.answer": "picture"}).value == 0


def test_other_steps_outdate_a_stored_decoder():
    metadata = Postprocessing(decoder=PicoDetHeads(strides=(16, 32))).as_metadata()
    heads = STAND_INS["picodet"].outputs
    assert choose_reader(metadata | Preprocessing(answer="boxes").as_metadata(), heads).measure == "matching boxes"
    assert choose_reader(metadata | Preprocessing().as_metadata(), heads).measure == "similarity"


def test_version_1_of_the_stored_entries_opens():
    told = {"canon.postprocessing": '{"version":1,"decoder":{"decoder":"text_boxes","threshold":0.2,"dilation":true}}'}
    assert Postprocessing.stored_in(told).decoder == TextLines(threshold=0.2, dilation=True)
    parts = '{"classes":"integers of rank 2","scores":"floats of rank 2"}'
    inside = {Decoded.key: f'{{"version":1,"decoder":{{"decoder":"labels"}},"parts":{parts},"in_picture":false}}'}
    assert printed([np.int32([[7]]), np.float32([[0.5]])], inside) == ["0.5000  class 7"]
