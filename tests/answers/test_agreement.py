import numpy as np
import pytest

from canon.answers import Agreement, choose_reader, pooled
from canon.pictures.frame import Framing
from canon.pictures.preprocessing import Preprocessing
from canon.pictures.steps import Letterbox, Resize

NMS_NONE = {
    "nms": "none",
    "nms.kind": "multiclass",
    "nms.score_threshold": "0.01",
    "nms.nms_top_k": "-1",
    "nms.keep_top_k": "10",
    "nms.nms_threshold": "0.5",
}


def one_hot(classes, count):
    return np.eye(count, dtype=np.float32)[np.array(classes)]


def detections(*rows):
    return [np.array(rows, np.float32).reshape(-1, 6), np.array([len(rows)], np.int32)]


def agreement(want, got, metadata=None):
    return choose_reader(metadata or {}, want).agreement(want, got)


def printed(outputs, metadata):
    reader = choose_reader(metadata, outputs)
    return reader.describe(reader.read(outputs))


def test_text_drops_repeats_and_blanks_and_ends_its_table_with_a_space():
    assert printed([one_hot([[1, 1, 0, 1, 3, 2, 2]], 4)], {"character": "a\nb"}) == ["aa b"]


def test_text_agrees_wherever_its_characters_stand():
    want = [one_hot([[1, 0, 2, 0], [1, 0, 0, 0]], 4)]
    assert agreement(want, [one_hot([[0, 1, 1, 2], [1, 0, 1, 0]], 4)]) == Agreement("same text", 0.5, 2)


def test_labels_come_best_first_and_only_the_best_must_agree():
    want = [np.array([[0.1, 0.7, 0.2]], np.float32)]
    assert printed(want, {"labels": "a\nb\nc\n"}) == ["0.7000  b", "0.2000  c", "0.1000  a"]
    assert agreement(want, [np.array([[0.3, 0.4, 0.3]], np.float32)]) == Agreement("same top label", 1, 1)
    assert agreement(want, [np.array([[0.1, 0.4, 0.5]], np.float32)]).value == 0


@pytest.mark.parametrize(
    ("rows", "share"),
    [
        ([[1, 0.8, 1, 0, 10, 10]], 1),
        ([[1, 0.27, 0, 0, 10, 10]], 0),
        ([[1, 0.9, 0, 0, 13, 13]], 0),
        ([[1, 0.1, 0, 0, 10, 10]], 0),
        ([[2, 0.9, 0, 0, 10, 10]], 0),
        ([[1, 0.9, 6, 0, 16, 10]], 0),
        ([[1, 0.9, 0, 0, 10, 10], [1, 0.8, 0, 0, 10, 10]], 0.5),
        ([], 0),
    ],
)
def test_boxes_match_one_to_one_by_class_place_and_score(rows, share):
    want = detections([1, 0.9, 0, 0, 10, 10], [3, 0.1, 20, 20, 30, 30])
    found = agreement(want, detections(*rows))
    assert (found.name, found.value) == ("matching boxes", share)


def test_every_form_of_nms_gives_the_same_answer():
    exact = detections([1, 0.9, 0, 0, 10, 10])
    fixed = [np.array([[1, 0.9, 0, 0, 10, 10], [-1, 0, 0, 0, 0, 0]], np.float32), exact[1]]
    uncut = [np.array([[[0, 0, 10, 10], [0, 0, 10, 9]]], np.float32), np.array([[[0, 0], [0.9, 0.8]]], np.float32)]
    for outputs, metadata in [(exact, {}), (fixed, {"nms": "fixed"}), (uncut, NMS_NONE)]:
        assert printed(outputs, metadata) == ["0.9000  class 1  [0, 0, 10, 10]"]


def test_samples_with_nothing_in_them_do_not_count():
    box = detections([1, 0.9, 0, 0, 10, 10])
    parts = [agreement(detections(), detections()), agreement(box, box), agreement(box, detections())]
    assert pooled(parts) == Agreement("matching boxes", 0.5, 2)
    assert "nothing found" in str(parts[0])


def test_a_mask_is_cut_at_the_side_files_threshold():
    want, got = (np.array(rows, np.float32).reshape(1, 1, 2, 2) for rows in ([0.4, 0.9, 0, 0], [0.2, 0.9, 0, 0]))
    assert agreement([want], [got]) == Agreement("mask overlap", 1, 1)
    assert agreement([want], [got], Preprocessing(answer="mask", threshold=0.3).as_metadata()).value == 0.5


def test_a_mask_of_classes():
    want, got = np.array([[[0, 1], [2, 2]]]), np.array([[[0, 1], [2, 1]]])
    assert agreement([want], [got]) == Agreement("mask overlap", 2 / 3, 3)


def test_other_outputs_are_as_similar_as_the_least_similar():
    want = [np.array([[3, 0]], np.float32), np.array([[5, -5]], np.float32)]
    found = agreement(want, [np.array([[3, 4]], np.float32), want[1]])
    assert (found.name, found.value) == ("similarity", pytest.approx(0.6 * 3 / 5))


def test_a_side_file_tells_what_outputs_do_not():
    logits = [np.array([[3, -2]], np.float32)]
    assert agreement(logits, logits).name == "similarity"
    assert agreement(logits, logits, Preprocessing(answer="labels").as_metadata()).name == "same top label"


def test_nan_agrees_with_nothing():
    assert agreement([one_hot([0], 2)], [np.full((1, 2), np.nan, np.float32)]).value == 0


def test_scores_for_more_boxes_than_there_are_hold_no_answer():
    boxes = np.float32([[[0, 0, 5, 5], [10, 10, 20, 20]]])
    fitting, too_many = [boxes, np.ones((1, 1, 2), np.float32)], [boxes, np.ones((1, 1, 3), np.float32)]
    reader = choose_reader(NMS_NONE, fitting)
    assert reader.agreement(fitting, fitting) == Agreement("matching boxes", 1, 2)
    assert reader.agreement(fitting, too_many).value == 0
    assert reader.agreement(too_many, too_many).weight == 0


def floats(*rows):
    return [np.array(rows, np.float32)]


@pytest.mark.parametrize("metadata", [{}, {"character": "1\n2"}])
def test_a_space_is_part_of_the_text_but_for_its_margins(metadata):
    assert agreement([one_hot([[0, 1, 0, 2, 0]], 4)], [one_hot([[3, 1, 0, 2, 3]], 4)], metadata).value == 1
    assert agreement([one_hot([[1, 0, 0, 2]], 4)], [one_hot([[1, 3, 0, 2]], 4)], metadata) == Agreement("same text", 0)


def test_lines_that_both_read_as_empty_do_not_count_but_a_line_too_many_does():
    assert agreement([one_hot([[0, 0]], 3)], [one_hot([[0, 0]], 3)]).weight == 0
    assert agreement([one_hot([[1, 0]], 3)], [one_hot([[1, 0], [1, 0]], 3)]).value == 0.5


def test_every_label_of_a_multi_label_model_counts():
    names, want = {"labels": "a\nb\nc"}, floats([0.9, 0.6, 0.1])
    assert agreement(want, floats([0.9, 0.4, 0.1]), names) == Agreement("same labels", 0)
    assert agreement(want, floats([0.9, 0.6, 0.52]), names).value == 0
    assert agreement(want, floats([0.7, 0.8, 0.1]), names).value == 1
    assert agreement(floats([5, 4, -3]), floats([5, -4, -3]), names).value == 0
    lenient = Preprocessing(answer="labels", threshold=0.3).as_metadata()
    assert agreement(want, floats([0.9, 0.4, 0.1]), lenient).value == 1
    assert len(printed(floats([0.9] * 7 + [0.1]), lenient)) == 7


@pytest.mark.parametrize("factor", [72, 1 / 3])
@pytest.mark.parametrize(
    "scores",
    [
        floats([12.5]),
        floats([0.2, 0.8]),
        [one_hot([[1, 0, 0]], 3)],
        [one_hot([[[0, 1], [1, 0]]], 2).transpose(0, 3, 1, 2)],
    ],
)
def test_scores_at_another_scale_do_not_agree(scores, factor):
    assert agreement(scores, scores).value == 1
    assert agreement(scores, [scores[0] * factor]).value < 0.34


def test_a_number_in_place_of_a_nan_or_an_infinity_does_not_agree():
    want = floats([3, np.nan, np.inf])
    assert agreement(want, want) == Agreement("similarity", 1)
    for got in ([3, 0, np.inf], [3, np.nan, -np.inf], [np.nan, np.nan, np.inf]):
        assert agreement(want, floats(got)).value == 0
    assert agreement(floats([np.nan]), floats([np.nan])).weight == 0


def test_a_lost_output_or_image_does_not_agree():
    two = floats([3, 1]) * 2
    assert agreement(two, two[:1]).value == 0
    (rows, counts) = detections([1, 0.9, 0, 0, 10, 10], [1, 0.9, 0, 0, 10, 10])
    assert agreement([rows, np.int32([1, 1])], [rows[:1], counts - 1]).value == 0.5


def test_the_mask_of_a_box_must_match_too():
    found, mask = detections([1, 0.9, 0, 0, 10, 10]), np.int32([[[1, 1], [0, 0]]])
    assert agreement([*found, mask], [*found, mask]).value == 1
    assert agreement([*found, mask], [*found, 1 - mask]).value == 0


def test_boxes_and_masks_from_other_sizes_are_compared_on_the_picture():
    steps = (Resize(height=40, width=40), Letterbox(height=80, width=80))
    frames = tuple(Framing.of(Preprocessing(steps=[step]), (100, 200)) for step in steps)
    want, got = detections([1, 0.9, 0, 0, 20, 20]), detections([1, 0.9, 0, 20, 40, 40])
    assert choose_reader({}, want).agreement(want, got, frames=frames).value == 1
    want, got = np.zeros((1, 40, 40), int), np.zeros((1, 80, 80), int)
    want[:, :20, :20] = got[:, 20:40, :40] = 1
    reader = choose_reader({}, [want])
    assert reader.agreement([want], [got], frames=frames).value == 1
    assert reader.agreement([want], [got[:, ::-1, ::-1]], frames=frames).value < 0.1
