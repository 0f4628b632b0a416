from canon.support.text import format_bytes, format_table


def test_a_table_lines_up_wide_characters_and_accents():
    rows = [("模型", "1"), ("e\N{COMBINING ACUTE ACCENT}", "22"), ("a\nb", "3")]
    assert format_table(rows, "<>").split("\n") == ["模型   1", "e\N{COMBINING ACUTE ACCENT}     22", "a\\nb   3"]


def test_a_size_that_rounds_up_takes_the_next_unit():
    assert [format_bytes(n) for n in (0, 999, 999_600, 1_234_567)] == ["0 B", "999 B", "1 MB", "1.23 MB"]
