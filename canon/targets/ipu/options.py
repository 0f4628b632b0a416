"""Options for the whole model, and for the ops whose origin matches a pattern."""

from __future__ import annotations

import functools
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BeforeValidator, Field

from canon.errors import OptionError
from canon.ir.graph import Node
from canon.legalization.passes import Fitting, target_pass
from canon.legalization.settings import Settings, read_toml, validated

Width: TypeAlias = Literal["half", "float"]
Float8Format: TypeAlias = Literal["1-4-3", "1-5-2", "off"]
Phase: TypeAlias = Literal["inference_forward", "training_forward", "training_backward", "training_weight_update"]

_MATMULS = ("MatMul", "Gemm")
# The kinds of primitive that each option acts on. A device is for every op.
_READERS = {
    "partials": (*_MATMULS, "Conv"),
    "available_memory": (*_MATMULS, "Conv"),
    "output_type": _MATMULS,
    "fully_connected_pass": _MATMULS,
    "fp8": _MATMULS,
}


def _for_both_operands(given: object) -> object:
    formats = tuple(given) if isinstance(given, list | tuple) else (given, given)
    if formats.count("off") == 1:
        raise ValueError("should be a format for both operands, or for neither")
    return formats


class OpOptions(Settings):
    """None leaves the choice to PopART."""

    partials: Width | None = None
    available_memory: Annotated[float, Field(gt=0, le=1)] | None = None
    output_type: Width | None = None
    fully_connected_pass: Phase = "inference_forward"
    device: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    # The formats of the left and the right operand.
    fp8: Annotated[tuple[Float8Format, Float8Format], BeforeValidator(_for_both_operands)] = ("off", "off")

    @property
    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in OpOptions.model_fields if name in self.model_fields_set}

    @property
    def is_fp8(self) -> bool:
        return self.fp8 != ("off", "off")


class _Given(OpOptions):
    ops: dict[str, OpOptions] = Field(default_factory=dict)
    # Whether 32 bits are enough.
    narrow: bool = False


class _File(_Given):
    version: Literal[1]


class IpuOptions(_Given):
    file: str | Path | None = None

    @functools.cached_property
    def sources(self) -> list[_Given]:
        return [self] if self.file is None else [validated(_File, read_toml(Path(self.file)), str(self.file)), self]

    @functools.cached_property
    def rules(self) -> list[tuple[str | None, OpOptions]]:
        """Patterns over `Origin.label`, each with its options. A later one wins, and None matches every op."""
        patterns = [rule for source in self.sources for rule in source.ops.items()]
        return [*((None, source) for source in self.sources), *patterns]

    def of(self, node: Node) -> OpOptions:
        chosen: dict[str, Any] = {}
        for pattern, options in self.rules:
            if pattern is None or _matches(node, pattern):
                chosen |= options.given
        return OpOptions(**chosen)


@target_pass
def check_patterns(work: Fitting) -> None:
    """Refuse a pattern that would have no effect, since it is most likely misspelt."""
    nodes = [node for node in work.graph.walk() if node.is_computation]
    for pattern, options in work.target.settings.rules:
        if pattern is None:
            continue
        kinds = {node.op.kind for node in nodes if _matches(node, pattern)}
        unread = [name for name in options.given if name in _READERS and kinds.isdisjoint(_READERS[name])]
        if not kinds or unread:
            what = f"that takes {unread[0]!r}" if kinds else "of the model"
            labels = [node.origin.label for node in nodes if node.origin and node.op.kind in _MATMULS]
            raise OptionError(
                f"the pattern {pattern!r} matches no op {what}",
                (f"one like {labels[0]!r}; " if labels else "") + "`canon show MODEL` prints each op's origin",
            )


def _matches(node: Node, pattern: str) -> bool:
    """An op also answers to the names of those that were fused into it."""
    return any(fnmatchcase(origin.label, pattern) for origin in (node.origin, *node.absorbed) if origin)
