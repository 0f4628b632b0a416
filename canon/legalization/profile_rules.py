"""Holds the ONNX nodes that a primitive writes against a profile."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from canon.errors import OptionError
from canon.formats.onnx.format import case_of
from canon.formats.onnx.signatures import dtype_name
from canon.formats.onnx.writer import OnnxWriter
from canon.ir import sizes, weights
from canon.ir.dtypes import is_float
from canon.ir.graph import Graph, Node
from canon.legalization.bridges import shared_bridges
from canon.legalization.input_sizes import follow_from_inputs, holds_sizes
from canon.legalization.onnx_steps import SETTINGS, WrittenOp, WrittenOps
from canon.legalization.profile import Fault, OpRule, Profile, read_profile
from canon.primitives.base import NoOnnxForm

# An op with a larger constant is a layer, which seldom has a twin.
_MOST_COMPARED_BYTES = 1024


class ProfileRules:
    """A profile at work."""

    def __init__(self, profile: Profile) -> None:
        self.profile, self._name = profile, profile.name
        shared = shared_bridges() if profile.bridges else {}
        if unknown := [name for name in profile.bridges if name not in shared]:
            raise OptionError(f"there is no shared bridge named {unknown[0]!r}", f"one of {', '.join(sorted(shared))}")
        self.bridges = [shared[name] for name in profile.bridges]
        # A model has the same few ops at every layer, and a loop that is unrolled has them at every step.
        self._objections: WeakKeyDictionary[Graph, dict[Hashable, str | None]] = WeakKeyDictionary()

    @classmethod
    def read(cls, path: Path) -> ProfileRules:
        return cls(read_profile(path))

    def veto(self, node: Node) -> str | None:
        """Give a reason that no bridge can remove. Constants alone may always be worked out beforehand."""
        if all(value.is_constant for value in node.inputs):
            return None
        for value in (*node.inputs, *node.outputs):
            if is_float(value.dtype) and not self.profile.takes_dtype(dtype_name(value.dtype)):
                return f"{self._name} has no {value.dtype.name}"
        return self._size_objection(node)

    def _size_objection(self, node: Node) -> str | None:
        dynamic = [size for value in (*node.inputs, *node.outputs) for size in value.shape if type(size) is not int]
        if self.profile.fixed_sizes and not follow_from_inputs(node.graph, dynamic):
            return f"{self._name} needs fixed sizes, and one here depends on the data"
        # Only the model's inputs give names to sizes.
        if not self.profile.data_dependent_sizes and not all(s.name for size in dynamic for s in sizes.symbols(size)):
            return f"{self._name} has no sizes that depend on the data"
        return None

    def objection(self, node: Node, writer: type[OnnxWriter], opset: int) -> str | None:
        constants = [weight for value in node.inputs if (weight := value.weight) is not None]
        if any(each.nbytes > _MOST_COMPARED_BYTES for each in constants) or not (form := case_of(node, writer, opset)):
            return self._objection(node, writer, opset)
        case = form, *(weights.load(each).tobytes() for each in constants)
        known = self._objections.setdefault(node.graph, {})
        if case not in known:
            known[case] = self._objection(node, writer, opset)
        return known[case]

    def _objection(self, node: Node, writer: type[OnnxWriter], opset: int) -> str | None:
        if reason := self._size_objection(node):
            return reason
        if not self.profile.empty_tensors and has_empty_tensor(node):
            return "it has an empty tensor"
        try:
            steps = WrittenOps(node, writer, opset)
        except NoOnnxForm as error:
            return error.message
        breaches: list[Iterator[str]] = []
        for step in steps:
            if step.domain or (rule := self.profile.rule_for(step.op_type)) is None:
                return f"{self._name} has no {step.op_type}"
            breaches.append(self._breaches(node.graph, step, rule))
        return next(itertools.chain(*breaches), None)

    def _breaches(self, graph: Graph, step: WrittenOp, rule: OpRule) -> Iterator[str]:
        yield from self._tensor_breaches(step, rule)
        for slot, name in step.inputs:
            if name.weight is None and slot in rule.constant:
                yield f"{self._name}'s {step.op_type} needs a constant {slot!r}"
            if name.weight is None and slot in SETTINGS and self.profile.fixed_sizes:
                type_ = step.type_of(name)
                if type_ is None or not holds_sizes(graph, type_):
                    yield f"{self._name} needs fixed sizes, and {step.op_type}'s {slot!r} is known only at run time"
        if rule.ranks and step.rank not in rule.ranks:
            yield f"{self._name}'s {step.op_type} takes rank {' or '.join(map(str, rule.ranks))}, not {step.rank}"
        if not rule.broadcast and not _has_equal_batches(step):
            yield f"{self._name}'s {step.op_type} takes operands of equal rank, at least 2, with equal batch sizes"
        yield from self._attribute_breaches(step, rule)
        for fault in self.profile.faults:
            if step.op_type in fault.ops and _shows(step, fault):
                yield f"{self._name}'s {step.op_type} {fault.reason}"

    def _tensor_breaches(self, step: WrittenOp, rule: OpRule) -> Iterator[str]:
        dtypes, max_rank = rule.dtypes or self.profile.dtypes, self.profile.max_rank
        for name in step.data:
            if dtypes is not None and dtype_name(name.dtype) not in dtypes:
                yield f"{self._name} has no {step.op_type} on {name.dtype.name}"
            if max_rank is None:
                continue
            if (type_ := step.type_of(name)) is None:
                yield f"the shape of a tensor within its {step.op_type} is not known"
            elif type_.rank > max_rank:
                yield f"a tensor has rank {type_.rank}, and {self._name} takes at most {max_rank}"

    def _attribute_breaches(self, step: WrittenOp, rule: OpRule) -> Iterator[str]:
        for key, limit in rule.attributes.items():
            if step.is_computed(key):
                yield f"{self._name}'s {step.op_type} limits {key!r}, which is known only at run time"
            elif not all(map(limit.allows, _elements(value := step.attribute(key)))):
                found = f"{np.asarray(value).tolist()!r:.60}"
                yield f"{self._name}'s {step.op_type} needs {key!r} to be {limit}, not {found}"


def has_empty_tensor(node: Node) -> bool:
    return any(0 in value.shape and not value.is_constant for value in (*node.inputs, *node.outputs))


def _has_equal_batches(step: WrittenOp) -> bool:
    x, y = map(step.type_of, step.data[:2])
    return x is not None and y is not None and x.rank == y.rank >= 2 and x.shape[:-2] == y.shape[:-2]


def _shows(step: WrittenOp, fault: Fault) -> bool:
    """What only the run can tell is taken to show the fault."""
    if fault.dtypes and not any(dtype_name(name.dtype) in fault.dtypes for name in step.data):
        return False
    if fault.given and not any(slot in fault.given for slot, _ in step.inputs):
        return False
    if fault.computed and not any(map(step.is_computed, fault.computed)):
        return False
    for key, limit in fault.attributes.items():
        if not step.is_computed(key) and not any(map(limit.allows, _elements(step.attribute(key)))):
            return False
    if fault.ranks and step.rank not in (None, *fault.ranks):
        return False
    return not fault.dynamic or any(
        type_ is None or type_.fixed_shape is None for type_ in map(step.type_of, step.data)
    )


def _elements(value: Any) -> list[Any]:
    return [] if value is None else list(np.ravel(value).tolist())
