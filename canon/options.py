"""What a user can ask of a conversion."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Protocol, TypeAlias

from canon.files import PathLike

# A folder or a file of samples, or the samples themselves.
Samples: TypeAlias = PathLike | Iterable[Mapping[str, Any] | str | tuple[str, str]]
Int8Mode: TypeAlias = Literal["static", "dynamic", "weights"]


class MadeTarget(Protocol):
    """A target that the caller made, in place of a name."""

    name: str


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `canon.convert`, which documents them."""

    opset: int | None = None
    # Go on to higher opsets, if the model needs one.
    opset_is_minimum: bool = False
    params: PathLike | bytes | None = None
    input_shapes: Mapping[str, Sequence[int | str | None]] = field(default_factory=dict)
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    nms: str = "exact"
    fp16: bool = False
    optimize: bool = True
    enable_patterns: Sequence[str] = ()
    disable_patterns: Sequence[str] = ()
    target: PathLike | MadeTarget | None = None
    target_options: Mapping[str, Any] = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)
    preprocess: PathLike | None = None
    with_preprocessing: bool = False
    with_postprocessing: bool = False
    int8: Samples | None = None
    int8_agreement: float | None = None
    int8_mode: Int8Mode | None = None
    fp16_samples: Samples | None = None
    fp16_agreement: float | None = None

    @property
    def asks_for_int8(self) -> bool:
        return any(option is not None for option in (self.int8, self.int8_agreement, self.int8_mode))

    @property
    def asks_for_fp16(self) -> bool:
        return self.fp16 or self.fp16_samples is not None or self.fp16_agreement is not None

    def without_search(self) -> Options:
        """Give those for a quick trial of whether a model fits."""
        return replace(self, int8=None, int8_agreement=None, int8_mode=None, fp16_samples=None, fp16_agreement=None)

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Options:
        """Take the options among a function's arguments, where None stands for the default."""
        return cls(**{each.name: arguments[each.name] for each in fields(cls) if arguments.get(each.name) is not None})
