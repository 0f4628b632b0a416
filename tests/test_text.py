from canon.support.text import format_table


def test_a_table_lines_up_wide_characters_and_accents():
    rows = [("模型", "1"), ("e\N{COMBINING ACUTE ACCENT}", "22"), ("a\nb", "3")]
    assert format_table(rows, "<>").split("\n") == ["模型   1", "e\N{COMBINING ACUTE ACCENT}     22", "a\\nb   3"]
