"""The types of the steps' fields, and arithmetic on sizes that may be dynamic."""

from __future__ import annotations

from typing import Annotated, TypeAlias

from pydantic import Field, FiniteFloat

from canon.ir import sizes
from canon.ir.abbreviation import abbreviated
from canon.ir.sizes import Size
from canon.pictures.ratios import Ratio

LONGEST = 1 << 16
Length: TypeAlias = Annotated[int, Field(gt=0, le=LONGEST)]
# One number for all channels, or one for each.
Numbers: TypeAlias = Annotated[tuple[FiniteFloat, ...], Field(min_length=1, max_length=3)]


def clip(size: Size, least: int, most: int) -> Size:
    return sizes.minimum(sizes.maximum(size, least), most)


def up_to_multiple(size: Size, multiple: int) -> Size:
    return sizes.ceil_divide(size, multiple) * multiple


def smaller(first: Ratio, second: Ratio) -> Ratio:
    return either(clip(first.top * second.bottom - second.top * first.bottom, 0, 1), second, first)


def chosen(flag: Size, if_one: Size, if_zero: Size) -> Size:
    return abbreviated(if_zero + flag * (if_one - if_zero))


def either(flag: Size, if_one: Ratio, if_zero: Ratio) -> Ratio:
    return Ratio(chosen(flag, if_one.top, if_zero.top), chosen(flag, if_one.bottom, if_zero.bottom))
