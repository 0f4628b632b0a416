"""The passage between tensors and symbolic sizes.

A handler reads an integer tensor as sizes, computes with them as with numbers, and hands them to a short form.
Only then are ops made, and only for what is still dynamic. So `shape -> slice -> concat -> reshape` seldom
leaves a trace.
"""

from __future__ import annotations

import functools
import itertools
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from canon.builder.core import Core
from canon.errors import Unsupported
from canon.ir import sizes
from canon.ir.dtypes import INT64
from canon.ir.evaluation import substitute
from canon.ir.graph import Value
from canon.ir.piecewise import first_to_reach, resolved, simplified
from canon.ir.sizes import Atom, Call, Expr, Size
from canon.ir.types import MAX_CONTENT, UNKNOWN_RANK_HINT
from canon.primitives.base import Primitive
from canon.primitives.elementwise import Add, Cast, Equal, FloorDiv, Max, Min, Mul, Where
from canon.primitives.indexing import Gather
from canon.primitives.shape import Reshape, ShapeOf
from canon.primitives.slicing import Concat

_FUNCTIONS: dict[str, type[Primitive]] = {"floordiv": FloorDiv, "min": Min, "max": Max}


class SizeOutOfReach(Unsupported):
    """No tensor ahead of this op holds a size that it needs."""


class Arithmetic(Core):
    def integers(self, value: Value) -> list[Size]:
        """Read the elements of a short tensor as sizes. One that is known only at run time becomes a symbol."""
        if (array := value.constant) is not None:
            return [int(element) for element in array.ravel().tolist()]
        count = value.type.numel
        if not isinstance(count, int) or count > MAX_CONTENT:
            message = f"a list of integers must have a short, fixed length, but this one is {value.type}"
            raise Unsupported(message, UNKNOWN_RANK_HINT)
        if None in value.type.elements:
            if value.dtype.kind != "i":
                value = self.create_base_op(Cast, [value], dtype=INT64)
            content = tuple(sizes.unknown(signed=True) if e is None else e for e in value.type.elements)
            value.type = replace(value.type, content=content)
            for scope in self._scopes:
                if scope.graph is value.producer.graph:
                    scope.note(value)
        return [element for element in value.type.elements if element is not None]

    def is_never_negative(self, size: Size) -> bool:
        """Tell whether `0 <= size` is proved, for every run in which the ops so far do not fail."""
        if isinstance(size, int) or sizes.bounds(size)[1] < 0:
            return sizes.at_most(0, size)
        if sizes.is_never_negative(size):
            return True
        floors = [floor for scope in self._scopes for floor in scope.floors.items()]
        if any(sizes.at_most(held - least, size) for held, least in floors):
            return True
        firsts = sorted(filter(None, itertools.starmap(first_to_reach, floors)), key=lambda found: found[1])
        shifted = {symbol: Expr({(symbol,): 1}) + first for symbol, first in firsts}
        return bool(shifted) and sizes.is_never_negative(substitute(size, shifted))

    def simplify(self, size: Size) -> Size:
        """Give a size that is equal, with as few minima and maxima as can be proved."""
        return size if isinstance(size, int) else simplified(resolved(size, self.is_never_negative))

    def size_tensor(self, values: Sequence[Size]) -> Value:
        """Give a 1-d int64 tensor that holds these sizes at run time."""
        key = tuple(values)
        if not any(isinstance(size, Expr) for size in key):
            return self.create_const(key, INT64)
        made = self._scopes[-1].size_tensors
        if key not in made:
            runs = [(holder, list(run)) for holder, run in itertools.groupby(key, self._holder)]
            parts = [part for holder, run in runs for part in self._read(holder, run)]
            made[key] = tensor = self.create_base_op(Concat, parts, axis=0)
            if len(key) <= MAX_CONTENT:
                tensor.type = replace(tensor.type, content=key)
        return made[key]

    def _read(self, holder: Value | None, run: list[Size]) -> list[Value]:
        if holder is None:
            parts: list[Value] = []
            for dynamic, group in itertools.groupby(run, lambda size: isinstance(size, Expr)):
                alike = list(group)
                parts += map(self._compute, alike) if dynamic else [self.size_tensor(alike)]
            return parts
        if all(size in holder.shape for size in run):
            made = self._scopes[-1].size_tensors
            if holder.shape not in made:
                made[holder.shape] = self.create_base_op(ShapeOf, [holder])
            held, vector = list(holder.shape), made[holder.shape]
        else:
            held = self.integers(holder)
            flat = holder if holder.rank == 1 else self.create_base_op(Reshape, [holder, self.size_tensor([-1])])
            vector = self.create_base_op(Cast, [flat], dtype=INT64)
        if run == held:
            return [vector]
        return [self.create_base_op(Gather, [vector, self.size_tensor([held.index(size) for size in run])], axis=0)]

    def _compute(self, size: Size) -> Value:
        """Give int64[1] for a size that no tensor holds as it is."""
        assert isinstance(size, Expr)
        if size.atom is not None:
            return self._compute_atom(size.atom)
        terms = []
        for monomial, coefficient in size.terms.items():
            factors = [self.size_tensor([Expr({(atom,): 1})]) for atom in monomial]
            factors.append(self.size_tensor([coefficient]))
            terms.append(functools.reduce(lambda x, y: self.create_base_op(Mul, [x, y]), factors))
        return functools.reduce(lambda x, y: self.create_base_op(Add, [x, y]), terms)

    def _compute_atom(self, atom: Atom) -> Value:
        if not isinstance(atom, Call):
            raise SizeOutOfReach(f"the size {atom} cannot be read from any tensor ahead of this op")
        result, *others = (self.size_tensor([argument]) for argument in atom.arguments)
        for other in others:
            if atom.function == "broadcast":
                is_one = self.create_base_op(Equal, [result, self.size_tensor([1])])
                result = self.create_base_op(Where, [is_one, other, result])
            else:
                result = self.create_base_op(_FUNCTIONS[atom.function], [result, other])
        return result

    def _holder(self, size: Size) -> Value | None:
        if not isinstance(size, Expr):
            return None
        for scope in reversed(self._scopes):
            if size in scope.holders:
                return scope.holders[size]
        # In a finished graph, only what lies ahead of the rewritten node may be read, or a cycle would form.
        queue = deque([*self._scopes[0].graph.inputs, *(self._rewritten.inputs if self._rewritten else ())])
        seen = set(queue)
        while queue:
            value = queue.popleft()
            self._scopes[0].note(value)
            if size in self._scopes[0].holders:
                return value
            fresh = [v for v in (*value.producer.inputs, *value.producer.outputs) if v not in seen]
            seen.update(fresh)
            queue.extend(fresh)
        return None
