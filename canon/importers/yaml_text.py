"""Loads YAML with its scalars left as text, since a list of characters holds such items as 0, no and ~."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any

import yaml

from canon import limits
from canon.errors import ModelError

_NOTHING = ("", "~", "null", "Null", "NULL", "None")
_SafeLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Constructor(yaml.constructor.SafeConstructor):
    """It takes no notice of tags."""

    def __init__(self) -> None:
        super().__init__()
        self.entries: list[tuple[str, Any]] = []

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node)
        if not isinstance(node, yaml.MappingNode):
            return node.value
        pairs = self.construct_mapping(node).items()
        mapping = {str(key): None if value in _NOTHING else value for key, value in pairs}
        self.entries += mapping.items()
        return mapping


def load(data: bytes, name: str) -> tuple[dict[str, Any], list[tuple[str, Any]]]:
    """Give the first document that is a mapping, and each key of each mapping with its value, at any depth."""
    try:
        _check_nesting(data, name)
        roots = [root for root in yaml.compose_all(data, _SafeLoader) if isinstance(root, yaml.MappingNode)]
        _check_aliases(roots, name, room=len(data) + limits.MAX_YAML_ALIASED_BYTES)
        constructor = _Constructor()
        documents = [constructor.construct_document(root) for root in roots]
    except yaml.MarkedYAMLError as error:
        place = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise ModelError(f"{name} is not valid YAML: {problem}{place}") from None
    except yaml.YAMLError:
        raise ModelError(f"{name} is not valid YAML: it is not plain text in UTF-8 or UTF-16") from None
    return next(iter(documents), {}), constructor.entries


def _check_nesting(data: bytes, name: str) -> None:
    """The loader recurses in C, where too deep a file would end the process. The stream of events is flat."""
    depth = 0
    for event in yaml.parse(data, _SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > limits.MAX_YAML_NESTING:
            raise ModelError(f"{name} nests more than {limits.MAX_YAML_NESTING} deep, canon's limit")


def _check_aliases(roots: Sequence[yaml.Node], name: str, room: int) -> None:
    """Walk documents as if their aliases were written out, for as long as they stay within the limits."""
    pending = [(root, 0) for root in roots]
    while pending:
        node, depth = pending.pop()
        room -= len(node.value)
        if room < 0 or depth > limits.MAX_YAML_NESTING:
            raise ModelError(f"the aliases in {name} stand for more than canon's limit")
        if isinstance(node, yaml.CollectionNode):
            parts = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
            pending += ((part, depth + 1) for part in parts)
