"""What a runtime takes, in ONNX's words. A stored format: every later release must read each version.

Each version only adds keys to the one before, and requires no more. docs/profiles.md describes them.
"""

from __future__ import annotations

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator, model_validator

from canon.errors import OptionError
from canon.formats.onnx.signatures import OPSETS, op_types, signature
from canon.legalization.settings import Settings, read_toml, validated

VERSION = 3
_FIRST_KEYS = {"version", "dtypes", "max_rank", "fixed_sizes", "opset", "ops"}

DTypeName = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32", "float64",
    "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz",
]  # fmt: skip
DTypeNames = Annotated[list[DTypeName], Field(min_length=1)]
Rank = Annotated[int, Field(ge=0)]
Ranks = Annotated[list[Rank], Field(min_length=1)]
Opset = Annotated[int, Field(ge=OPSETS[0], le=OPSETS[-1])]


class Limit(Settings):
    """What an attribute may be. It holds for each element of a list."""

    min: float | None = None
    max: float | None = None
    one_of: Annotated[list[Any], Field(min_length=1)] | None = None

    @field_validator("one_of")
    @classmethod
    def _holds_scalars(cls, choices: list[Any]) -> list[Any]:
        if not all(isinstance(choice, str | int | float) for choice in choices):
            raise ValueError("should hold numbers or strings, which apply to each element of a list")
        return choices

    @model_validator(mode="after")
    def _can_be_met(self) -> Limit:
        if self.min is None and self.max is None and self.one_of is None:
            raise ValueError("should have min, max or one_of")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("should not have a min above its max")
        return self

    def allows(self, value: Any) -> bool:
        def stored(number: Any) -> Any:  # ONNX keeps a float attribute as a float32.
            with np.errstate(over="ignore"):
                return np.float32(number) if isinstance(value, float) else number

        return (
            (self.one_of is None or stored(value) in map(stored, self.one_of))
            and (self.min is None or stored(value) >= stored(self.min))
            and (self.max is None or stored(value) <= stored(self.max))
        )

    def __str__(self) -> str:
        bounds = [f"{word} {n:g}" for word, n in (("at least", self.min), ("at most", self.max)) if n is not None]
        return " and ".join(filter(None, [" or ".join(map(repr, self.one_of or ())), *bounds]))


class OpRule(Settings):
    """What must hold of every node of one op."""

    # In place of the profile's.
    dtypes: DTypeNames | None = None
    # Of the first operand.
    ranks: Ranks | None = None
    attributes: dict[str, Limit] = Field(default_factory=dict)
    # The inputs that must be constants.
    constant: list[str] = Field(default_factory=list)
    # For MatMul. False asks for operands of equal rank, at least 2, with equal batch sizes.
    broadcast: bool = True


class Fault(Settings):
    """A case that the runtime gets wrong: a node of one of these ops, of which every other key that is given holds."""

    ops: Annotated[list[str], Field(min_length=1)]
    reason: str
    # For a bug: a name for it, and the version of the runtime that showed it.
    name: str = ""
    seen_on: str = ""
    # One of its operands or results has one of these.
    dtypes: DTypeNames | None = None
    ranks: Ranks | None = None
    # Some element of each is within the limit.
    attributes: dict[str, Limit] = Field(default_factory=dict)
    # One of these inputs is there; and one of these is there, and is no constant.
    given: list[str] = Field(default_factory=list)
    computed: list[str] = Field(default_factory=list)
    # An operand or a result has a size that is not fixed.
    dynamic: Literal[True] | None = None


_NO_LIMITS = OpRule.model_construct()


class Profile(Settings):
    version: Literal[1, 2, 3]
    # The target that a user's profile is for, and what messages call the runtime.
    target: str = "npu"
    name: str = "the device"
    dtypes: DTypeNames | None = None
    max_rank: Rank | None = None
    fixed_sizes: bool = True
    data_dependent_sizes: bool = True
    empty_tensors: bool = False
    opset: Opset | None = None
    # The lowest and the highest.
    opsets: Annotated[list[Opset], Field(min_length=2, max_length=2)] | None = None
    # The ops that it has are those of `ops` and `has`; or else, with `lacks`, all but those.
    ops: dict[str, OpRule] = Field(default_factory=dict)
    has: list[str] = Field(default_factory=list)
    lacks: list[str] | None = None
    faults: list[Fault] = Field(default_factory=list)
    bridges: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _is_whole(self) -> Profile:
        given = self.model_fields_set
        if self.version == 1 and (missing := sorted({"dtypes", "ops"} - given)):
            raise ValueError(f"{missing[0]!r} is missing")
        if self.version == 1 and (newer := sorted(given - _FIRST_KEYS)):
            raise ValueError(f"the key {newer[0]!r} needs version = 2")
        if self.version == 2 and any(fault.name or fault.seen_on for fault in self.faults):
            raise ValueError("a fault's 'name' and 'seen_on' need version = 3")
        if given.isdisjoint({"ops", "has", "lacks"}) or given.issuperset({"has", "lacks"}):
            raise ValueError("should list either the ops that it has, in 'ops' and 'has', or those that it 'lacks'")
        if not self.opset_range or self.opset not in (None, *self.opset_range):
            raise ValueError("'opsets' should be the lowest and the highest, with any 'opset' between them")
        return self

    @property
    def opset_range(self) -> range:
        if self.opsets is not None:
            return range(self.opsets[0], self.opsets[1] + 1)
        return OPSETS if self.opset is None else range(self.opset, self.opset + 1)

    def rule_for(self, op_type: str) -> OpRule | None:
        """Give None for an op that the runtime does not have."""
        if self.lacks is not None:
            return None if op_type in self.lacks else self.ops.get(op_type, _NO_LIMITS)
        return self.ops.get(op_type, _NO_LIMITS if op_type in self.has else None)

    def takes_dtype(self, name: str) -> bool:
        """Tell whether any of its ops does."""
        if self.dtypes is None or name in self.dtypes:
            return True
        return any(name in (rule.dtypes or ()) for rule in self.ops.values())


def read_profile(path: Path) -> Profile:
    table = read_toml(path)
    version = table.get("version")
    if type(version) is int and version > VERSION:
        raise OptionError(
            f"{path} is a profile of version {version}, and this canon reads up to version {VERSION}", "upgrade canon"
        )
    profile = validated(Profile, table, str(path))
    for key, listed in (("has", profile.has), ("lacks", profile.lacks or [])):
        for op_type in listed:
            _check_names(op_type, {}, [], f"{path}: {key}.{op_type}")
    for op_type, rule in profile.ops.items():
        _check_names(op_type, rule.attributes, rule.constant, f"{path}: ops.{op_type}")
        if not rule.broadcast and op_type != "MatMul":
            raise OptionError(f"{path}: ops.{op_type}.broadcast applies only to MatMul", "leave it out")
    for number, fault in enumerate(profile.faults):
        for op_type in fault.ops:
            _check_names(op_type, fault.attributes, fault.given + fault.computed, f"{path}: faults.{number}.{op_type}")
    return profile


def _check_names(op_type: str, limits: dict[str, Limit], inputs: list[str], key: str) -> None:
    forms = [form for opset in OPSETS if (form := signature(op_type, opset))]
    if not forms:
        raise OptionError(f"{key} is not an ONNX op that canon knows", _nearest(op_type))
    slots = {name for form in forms for name, _ in form.inputs}
    if unknown := [name for name in inputs if name not in slots]:
        raise OptionError(f"{key}: {unknown[0]!r} is not an input of {op_type}", f"one of {', '.join(sorted(slots))}")
    kinds = {name: "" for form in forms for name, _ in form.inputs[1:]}
    kinds |= {name: kind for form in forms for name, kind in form.attributes.items()}
    for name, limit in limits.items():
        if name not in kinds:
            hint = f"one of {', '.join(sorted(kinds))}" if kinds else "leave it out, as this op has none"
            raise OptionError(f"{key}.attributes.{name} is not an attribute of {op_type}", hint)
        is_text = kinds[name].startswith("STRING")
        given = [bound for bound in (limit.min, limit.max) if bound is not None] + (limit.one_of or [])
        if any(isinstance(item, str) != is_text for item in given):
            hint = 'one_of = ["...", "..."]' if is_text else "numbers without quotes"
            raise OptionError(f"{key}.attributes.{name} takes {'strings' if is_text else 'numbers'}", hint)


def _nearest(name: str) -> str:
    spellings = {op_type.lower(): op_type for op_type in sorted(op_types())}
    near = [spellings[match] for match in difflib.get_close_matches(name.lower(), spellings)]
    return " or ".join(near) or "the op's name in ONNX, such as Conv or MatMul"
