"""The bases of the settings that canon stores as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import ClassVar, TypeVar

import pydantic

from canon.builder.core import describe
from canon.errors import ModelError

Self = TypeVar("Self", bound="Stored")


class Record(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Stored(Record):
    """One entry of the metadata, with a `version`."""

    key: ClassVar[str]
    # The last version that this canon reads.
    newest: ClassVar[int]

    @classmethod
    def stored_in(cls: type[Self], metadata: Mapping[str, str]) -> Self | None:
        if cls.key not in metadata:
            return None
        try:
            fields = json.loads(metadata[cls.key])
            if isinstance(fields, dict) and isinstance(version := fields.get("version"), int) and version > cls.newest:
                what = cls.__name__.lower()
                message = f"the file's {what} has version {version}, and this canon reads up to {cls.newest}"
                raise ModelError(message, "upgrade canon")
            return cls.model_validate(fields)
        except (ValueError, RecursionError) as error:
            cause = describe(error) if isinstance(error, pydantic.ValidationError) else "it is not JSON"
            raise ModelError(f"the metadata entry {cls.key} is damaged: {cause}", "convert the model again") from None

    def versioned(self: Self) -> Self:
        """Give it the lowest version that has all that it uses, so that an older canon reads what it can."""
        return self

    def as_metadata(self) -> dict[str, str]:
        return {self.key: self.versioned().model_dump_json(exclude_none=True)}
