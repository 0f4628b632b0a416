"""Reading a target's settings, so that a mistake is reported with its key."""

from __future__ import annotations

import difflib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from canon.errors import OptionError
from canon.files.inputs import as_input

Model = TypeVar("Model", bound=BaseModel)


class Settings(BaseModel):
    """Settings that take no unknown key, and no string or bool for a number."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, defer_build=True)


def read_toml(path: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        table: dict[str, Any] = tomllib.loads(as_input(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise OptionError(f"cannot read {path}: {error.strerror or error}", "check the path") from None
    except (UnicodeError, RecursionError):
        raise OptionError(f"{path} is not valid TOML in UTF-8", "correct it, and save it as UTF-8") from None
    except ValueError as error:
        raise OptionError(f"{path} is not valid TOML: {error}", "correct it, and save it as UTF-8") from None
    return table


def validated(model: type[Model], data: Mapping[str, Any], where: str) -> Model:
    try:
        return model.model_validate(dict(data))
    except ValidationError as error:
        faults = error.errors()
    unknown = (str(fault["loc"][-1]) for fault in faults if fault["type"] == "extra_forbidden")
    near = [key for word in unknown for key in difflib.get_close_matches(word, list(model.model_fields), 1)]
    raise OptionError(
        f"{where}: {'; '.join(map(_describe, faults))}",
        ", ".join(near) or f"the keys are {', '.join(model.model_fields)}",
    )


def _describe(fault: Mapping[str, Any]) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return f"there is no key {key!r}"
    if fault["type"] == "missing":
        return f"{key!r} is missing"
    rule = fault["msg"].replace("Input should", "should", 1).removeprefix("Value error, ")
    return f"{key!r} is {fault['input']!r:.80}, but {rule}" if key else rule
