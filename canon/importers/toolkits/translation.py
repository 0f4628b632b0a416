"""What the toolkits share. A toolkit's step is a function whose parameters are the step's settings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, TypeAlias

from pydantic import BeforeValidator, FiniteFloat, ValidationError, validate_call

from canon.errors import ModelError
from canon.pictures import steps
from canon.pictures.steps import Length, Step

Translator: TypeAlias = Callable[..., list[Step]]

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# A setting that is null takes its default, but for these, which the toolkits read as "no".
_NULL_MEANS = {"keep_ratio": False, "keep_res": False, "is_scale": False, "size_divisor": 1, "norm_type": "none"}


def _quotient(given: object) -> object:
    if isinstance(given, str) and given.count("/") == 1:
        numerator, denominator = map(float, given.split("/"))
        return numerator / denominator if denominator else given
    return given


def _repeated(count: int) -> BeforeValidator:
    return BeforeValidator(lambda given: [given] * count if isinstance(given, str) else given)


# A number, which may be written as 1./255.
Fraction: TypeAlias = Annotated[FiniteFloat, BeforeValidator(_quotient)]
# One number stands for all.
Pair: TypeAlias = Annotated[tuple[Length, Length], _repeated(2)]
Numbers: TypeAlias = Annotated[steps.Numbers, _repeated(1)]


def skipped(**settings: Any) -> list[Step]:
    """A step that leaves the pixels as they are, such as one that encodes the labels for training."""
    return []


def typed_entries(listed: object) -> list[tuple[object, object]]:
    """Read steps that are written as {type: name, setting: value}."""
    return [(item.get("type"), {key: item[key] for key in item if key != "type"}) for item in mappings(listed)]


def keyed_entries(listed: object) -> list[tuple[str, object]]:
    """Read steps that are written as {name: {setting: value}}."""
    return [entry for item in mappings(listed) for entry in item.items()]


def mappings(listed: object) -> list[dict[str, Any]]:
    if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
        raise ModelError("its steps are not a list of mappings")
    return listed


def section(document: object, key: str) -> dict[str, Any]:
    found = document.get(key) if isinstance(document, dict) else None
    return found if isinstance(found, dict) else {}


def translate(entries: Iterable[tuple[object, object]], table: Mapping[str, Translator]) -> list[Step]:
    found = []
    for name, settings in entries:
        if not isinstance(name, str):
            raise ModelError("one of its steps has no name")
        if name not in table:
            raise ModelError(f"canon does not know its step {name!r:.80}")
        if not isinstance(settings, dict | None):
            raise ModelError(f"the settings of its step {name} are not a mapping")
        meant = {key: _NULL_MEANS.get(key) if value is None else value for key, value in (settings or {}).items()}
        given = {key: value for key, value in meant.items() if value is not None}
        try:
            found += validate_call(table[name])(**given)
        except ValidationError as error:
            raise ModelError(f"in its step {name}, {_describe(error)}") from None
    return found


def _describe(error: ValidationError) -> str:
    first = error.errors(include_input=False)[0]
    setting = repr(first["loc"][0]) if first["loc"] else "a setting"
    if first["type"] == "unexpected_keyword_argument":
        return f"canon does not know the setting {setting}"
    if first["type"] == "missing_argument":
        return f"{setting} is missing"
    return f"canon cannot follow {setting}: {first['msg'].removeprefix('Value error, ').replace('Input', 'it', 1)}"
