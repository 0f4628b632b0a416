"""Sentences, as a user types them or keeps them in a file."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from canon.errors import OptionError
from canon.files.inputs import as_input

# One text, or a pair such as a question and a passage.
Text: TypeAlias = str | tuple[str, str]

SUFFIXES = (".txt", ".tsv")


@dataclass(frozen=True)
class Texts:
    """Those that are given directly, in place of a file's."""

    items: tuple[Text, ...]

    def __str__(self) -> str:
        return "the given text"

    def named(self) -> list[tuple[str, Text]]:
        if len(self.items) == 1:
            return [("the text", self.items[0])]
        return [(f"text {number}", text) for number, text in enumerate(self.items, 1)]


def as_text(given: object) -> Text | None:
    match given:
        case str():
            return given
        case [str(first), str(second)]:
            return first, second
    return None


def as_texts(given: object) -> Texts | None:
    """Tell a list of texts, or of pairs, from a list of numbers."""
    if not isinstance(given, list) or not given or as_text(given[0]) is None:
        return given if isinstance(given, Texts) else None
    texts = [text for item in given if (text := as_text(item)) is not None]
    if len(texts) < len(given):
        raise OptionError("a list holds texts and other things", "give each as a string, or as a pair of strings")
    return Texts(tuple(texts))


def holds_lines(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def read_lines(path: Path) -> list[tuple[str, Text]]:
    """Give each text with its name. A tab parts the two of a pair."""
    try:
        lines = as_input(path).read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not in UTF-8"
        raise OptionError(f"cannot read {path}: {cause}", "name a file in UTF-8, with one text on each line") from None
    if not (found := list(_texts_in(lines, path))):
        raise OptionError(f"{path} holds no text", "write one text on each line")
    return found


def _texts_in(lines: Iterable[str], path: Path) -> Iterable[tuple[str, Text]]:
    for number, line in enumerate(lines, 1):
        name, columns = f"line {number} of {path}", line.strip().split("\t")
        if "\0" in line:
            raise OptionError(f"{name} holds a zero byte", "save the file in UTF-8")
        if len(columns) > 2:
            raise OptionError(
                f"{name} has {len(columns)} columns", "one text on each line, or two with a tab between them"
            )
        if columns[0]:
            yield name, as_text(columns) or columns[0]
