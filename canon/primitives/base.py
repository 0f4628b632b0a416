"""What every primitive has: attributes, a type rule, a numpy meaning and an ONNX form."""

# Annotations are not postponed here: pydantic would parse those of the class variables again for each subclass.
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, overload

import numpy as np
from pydantic import BaseModel, ConfigDict

from canon.errors import NoLowering
from canon.ir.dtypes import Array
from canon.ir.graph import Graph, Value
from canon.ir.ops import Op
from canon.ir.sizes import Size
from canon.ir.types import TensorType
from canon.primitives.onnx import Name, NodeWriter

if TYPE_CHECKING:
    from canon.builder import Builder

# The name under which a `to_onnx` raises it.
NoOnnxForm = NoLowering


class Primitive(BaseModel, Op):
    """A backend op. Its fields are its attributes, and it is frozen, so equal ops hash alike.

    Each method takes one parameter for each operand, and gives one result or a tuple of them. Optional
    operands come last. (`*operands: Any, **_: Any` below lets a subclass name its own.)
    """

    # Validators are built on first use: a model meets few of the primitives, and start-up time counts.
    model_config = ConfigDict(
        frozen=True, extra="forbid", arbitrary_types_allowed=True, defer_build=True, protected_namespaces=()
    )

    # False keeps the op even when all its operands are constant.
    foldable: ClassVar = True
    # False for an op whose every run differs, so that it is neither folded nor merged.
    deterministic: ClassVar = True
    # The operands whose elements the op only moves about. Their symbolic content follows by `evaluate`.
    moves: ClassVar[slice | None] = None

    @abstractmethod
    def infer(self, *operands: Any, **_: Any) -> TensorType | Sequence[TensorType]:
        """Give the result types for these operand types, or raise `InvalidOp`."""

    @abstractmethod
    def evaluate(self, *operands: Any, **_: Any) -> Any:
        """Compute with numpy, leaving the operands unchanged. This is also the constant folder."""

    def to_onnx(self, out: NodeWriter, *operands: Any, **_: Any) -> Name | Sequence[Name]:
        """Write ONNX nodes, or raise `NoOnnxForm`, as `out.node` does for what the opset lacks."""
        raise NoOnnxForm(f"ONNX has no op for {self.kind}")

    def decompose(self, b: "Builder", *operands: Any, **_: Any) -> Value | Sequence[Value] | None:
        """Compute the same from simpler primitives, for a target that lacks this one. None if there is no way."""
        return None

    def shortcut(self, *operands: Any, **_: Any) -> Value | None:
        """Give the operand that the result equals, if the op does nothing to these values."""
        return None

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Size:
        """Count arithmetic operations, with a multiply-add as two."""
        return 0 if self.moves else results[0].numel

    @property
    def attributes(self) -> Mapping[str, Any]:
        fields = type(self).model_fields
        changed = {name: value for name, value in self if value != fields[name].default}
        return {name: value for name, value in changed.items() if not isinstance(value, Graph)}

    def with_regions(self, regions: Sequence[Graph]) -> "Primitive":
        return self

    def compute(self, operands: Sequence[Array], results: Sequence[TensorType]) -> list[Array]:
        """Run `evaluate`, and give arrays of the result dtypes."""
        with np.errstate(all="ignore"):
            # Weights lie at any offset in their file, and BLAS takes only aligned arrays.
            arrays = self.evaluate(*(a if a.flags.aligned or self.moves else a.copy() for a in operands))
            return [np.asarray(a, t.dtype) for a, t in zip(as_tuple(arrays), results, strict=True)]


class SameInOnnx(Primitive):
    """ONNX has an op of this name, with these operands and attributes."""

    def to_onnx(self, out: NodeWriter, *operands: Any, **_: Any) -> Name:
        return out.node(self.kind, *operands, **vars(self))


@overload
def as_tuple(results: Value) -> tuple[Value, ...]: ...
@overload
def as_tuple(results: Any) -> tuple[Any, ...]: ...
def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)
