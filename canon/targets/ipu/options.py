"""Options for the whole model, and for the ops whose origin matches a pattern."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BeforeValidator, Field

from canon.errors import OptionError
from canon.ir.graph import Graph, Node
from canon.legalization.settings import Settings, read_toml, validated

Precision: TypeAlias = Literal["half", "float"]
Format: TypeAlias = Literal["1-4-3", "1-5-2", "off"]
Pass: TypeAlias = Literal["inference_forward", "training_forward", "training_backward", "training_weight_update"]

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
    return tuple(given) if isinstance(given, list | tuple) else (given, given)


class OpOptions(Settings):
    """None leaves the choice to PopART."""

    partials: Precision | None = None
    available_memory: Annotated[float, Field(gt=0, le=1)] | None = None
    output_type: Precision | None = None
    fully_connected_pass: Pass = "inference_forward"
    device: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    # The formats of the left and the right operand.
    fp8: Annotated[tuple[Format, Format], BeforeValidator(_for_both_operands)] = ("off", "off")

    @property
    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in OpOptions.model_fields if name in self.model_fields_set}

    @property
    def is_fp8(self) -> bool:
        return self.fp8 != ("off", "off")


class _Given(OpOptions):
    ops: dict[str, OpOptions] = Field(default_factory=dict)
    narrow: bool = False


class _Flags(_Given):
    file: str | None = None


class _File(_Given):
    version: Literal[1]


@dataclass(frozen=True)
class IpuOptions:
    """Patterns over `Origin.label`, each with its options. A later one wins, and None matches every op."""

    rules: tuple[tuple[str | None, OpOptions], ...] = ()
    # Whether the user has said that 32 bits are enough.
    narrow: bool = False

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> IpuOptions:
        plain = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in given.items()}
        flags = validated(_Flags, plain, "the options of the target 'ipu'")
        sources = [flags] if flags.file is None else [validated(_File, read_toml(Path(flags.file)), flags.file), flags]
        rules = (*((None, source) for source in sources), *(rule for source in sources for rule in source.ops.items()))
        for _, options in rules:
            if options.is_fp8 and "off" in options.fp8:
                raise OptionError(f"fp8 is {list(options.fp8)}", "a format for both operands, or for neither")
        return cls(rules, any(source.narrow for source in sources))

    @property
    def uses_fp8(self) -> bool:
        return any(options.is_fp8 for _, options in self.rules)

    def of(self, node: Node) -> OpOptions:
        chosen: dict[str, Any] = {}
        for pattern, options in self.rules:
            if pattern is None or _matches(node, pattern):
                chosen |= options.given
        return OpOptions(**chosen)

    def check(self, graph: Graph) -> None:
        """Refuse a pattern that would have no effect, since it is most likely misspelt."""
        nodes = [node for node in graph.walk() if node.is_computation]
        for pattern, options in self.rules:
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
