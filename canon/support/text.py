"""Small helpers for messages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Escape control characters, so that a name from a model cannot drive a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def format_bytes(count: float) -> str:
    return format_scaled(count, (" B", " KB", " MB", " GB"))


def format_scaled(count: float, units: Sequence[str]) -> str:
    """Give three digits and a unit. Each unit is a thousand times the one before."""
    while count >= 999.5 and len(units) > 1:
        count, units = count / 1000, units[1:]
    return f"{count:.3g}{units[0]}"


def format_counts(counts: Counter[str], most: int | None = None) -> str:
    """Give "3 Add, 1 Mul", the commonest first."""
    return ", ".join(f"{count} {name}" for name, count in counts.most_common(most))


def format_rows(rows: Iterable[tuple[str, str]], width: int) -> str:
    """Give each label and its text one line. A line break in a name from a model cannot forge another row."""
    return "\n".join(f"{label:<{width}}{printable(text)}".rstrip() for label, text in rows)


def format_table(rows: Sequence[Sequence[str]], sides: str) -> str:
    """Line the columns up, each on its side: "<" or ">"."""
    shown = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*shown, strict=True)]
    return "\n".join("  ".join(map(_padded, row, widths, sides)).rstrip() for row in shown)


def shortened(text: str, width: int) -> str:
    """Give as much of its start as fits so many columns."""
    text = text[:width]
    while _width(text) > width:
        text = text[:-1]
    return text


def _padded(cell: str, width: int, side: str) -> str:
    padding = " " * (width - _width(cell))
    return cell + padding if side == "<" else padding + cell


def _width(text: str) -> int:
    """On a terminal, a Chinese character takes two columns, and a combining accent none."""
    from unicodedata import combining, east_asian_width

    return sum(2 if east_asian_width(c) in ("W", "F") else 1 for c in text if not combining(c))
