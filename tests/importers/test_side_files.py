import pytest

import canon
from canon.files.source import File
from canon.importers.side_files import parse


def document(text):
    return parse(File("inference.yml", memoryview(text.encode()))).document


def doubling(item, count):
    return "a0: &a0 {k: x}\n" + "".join(f"a{n + 1}: &a{n + 1} {item.replace('@', f'*a{n}')}\n" for n in range(count))


@pytest.mark.parametrize("null", ["", "~", "null", "Null", "NULL", "None", "!!null ''"])
def test_each_spelling_of_null(null):
    assert document(f"a: {null}") == {"a": None}


def test_items_of_a_list_stay_text():
    assert document("a: [<<, =, NULL, 1_0, 2020-01-01, yes]") == {"a": ["<<", "=", "NULL", "1_0", "2020-01-01", "yes"]}


def test_merged_keys_yield_to_a_mappings_own_and_to_earlier_ones():
    text = "a: &a {x: 1, y: 1}\nb: {<<: *a, y: 2, z: 2}\nc: {z: 3, <<: [*a, {y: 2, z: 2}]}"
    assert (document(text)["b"], document(text)["c"]) == (
        {"x": "1", "y": "2", "z": "2"},
        {"x": "1", "y": "1", "z": "3"},
    )


def test_a_tag_calls_nothing():
    assert document("a: !!python/object/apply:os.getcwd []\nb: !Step {c: 1}") == {"a": [], "b": {"c": "1"}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: *absent", "undefined alias.* on line 2"),
        ("a: *late\nb: &late 1", "undefined alias.* on line 1"),
        ("a: {<<: 3}", "for merging"),
        ("a: &a [*a]", "aliases in inference.yml"),
        ("a: &a {<<: *a}", "aliases in inference.yml"),
        (f"a: &a {'x' * 10_000}\nb: [{'*a,' * 10_000}]", "aliases in inference.yml"),
        (doubling("[@, @]", 40), "aliases in inference.yml"),
        (doubling("{<<: [@, @]}", 25), "aliases in inference.yml"),
        (doubling("[@]", 2_000), "aliases in inference.yml"),
        ("a:\n" + "- " * 100_000, "nests more than 64"),
    ],
    ids=range(10),
)
def test_what_is_invalid_or_would_blow_up_is_refused(text, message):
    with pytest.raises(canon.CanonError, match=message):
        document(text)
