from PIL import ImageFont

from canon.pictures import fonts


def painted(name):
    text, font = fonts.legible(name, "class 3", 16)
    return text, bytes(font.getmask(text))


def test_no_name_is_painted_as_boxes():
    """Boxes would look the same for any two names of one length."""
    for names in [("猫", "狗"), ("кот", "пёс"), ("é", "ß"), ("cat", "dog")]:
        (first, first_pixels), (second, second_pixels) = map(painted, names)
        assert first == second == "class 3" or ((first, second) == names and first_pixels != second_pixels)


def test_a_font_is_taken_only_for_the_names_that_it_can_paint(monkeypatch):
    monkeypatch.setattr(fonts, "_system_fonts", lambda size: [ImageFont.load_default(size)])
    assert [painted(name)[0] for name in ("© 2", "© 猫", "cat")] == ["© 2", "class 3", "cat"]
