"""Arithmetic, comparison and logic, element by element, with numpy's broadcasting."""

# As in `base`, annotations are not postponed, for the class variables' sake.
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from canon.errors import InvalidOp
from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT64, INT32, INT64, Array, DType, is_complex, is_float, is_integer, part_dtype
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import TensorType, broadcast_shapes, common_dtype
from canon.ir.weights import holds_only
from canon.primitives.base import NoOnnxForm, Primitive, SameInOnnx
from canon.primitives.erf import erf, erf_by_series
from canon.primitives.integers import floor_quotient, integer_power
from canon.primitives.onnx import Name, NodeWriter

if TYPE_CHECKING:
    from canon.builder import Builder

# Which dtypes an op takes, by the words that an error uses for them.
_DOMAINS: dict[str, Callable[[DType], bool]] = {
    "any": lambda dtype: True,
    "numeric": lambda dtype: is_float(dtype) or is_integer(dtype),
    "float": is_float,
    "integer": is_integer,
    "bool": lambda dtype: dtype == BOOL,
}


class Elementwise(SameInOnnx):
    """An op on operands of one dtype. Unless it says otherwise, its ONNX op has its own name."""

    function: ClassVar[Callable[..., Any]]
    domain: ClassVar = "numeric"
    gives_bool: ClassVar = False
    commutative: ClassVar = False
    # As a second operand, this leaves the first as it is.
    neutral: ClassVar[int | None] = None
    # The same function on symbolic sizes; it gives None where it cannot tell.
    on_sizes: ClassVar[Callable[..., Size | None] | None] = None

    def infer(self, *operands: TensorType) -> TensorType:
        dtype = common_dtype(*operands)
        if not _DOMAINS[self.domain](part_dtype(dtype)):
            raise InvalidOp(f"{self.kind} takes {self.domain} operands, not {dtype.name}")
        shape = broadcast_shapes(*(x.shape for x in operands))
        on_sizes = type(self).on_sizes
        if on_sizes and dtype in (INT32, INT64) and len(shape) <= 1 and all(x.content for x in operands):
            count = max(len(x.elements) for x in operands)
            rows = zip(*(x.elements * (count // len(x.elements)) for x in operands), strict=True)
            return TensorType(dtype, shape, tuple(None if None in row else on_sizes(*row) for row in rows))
        return TensorType(BOOL if self.gives_bool else dtype, shape)

    def evaluate(self, *operands: Any, **_: Any) -> Any:
        return type(self).function(*operands)

    def shortcut(self, *operands: Any, **_: Any) -> Value | None:
        if self.neutral is None:
            return None
        orders = (operands, operands[::-1]) if self.commutative else (operands,)
        return next((x for x, other in orders if _is_neutral(other, x, self.neutral)), None)


class FloatFunction(Elementwise):
    domain = "float"


def _is_neutral(other: Value, x: Value, neutral: int) -> bool:
    """Tell whether `other` holds only the neutral element, and does not make the result any larger than x."""
    weight = other.weight
    if weight is None or weight.ndim > x.rank or not weight.size or not holds_only(weight, neutral):
        return False
    return all(n in (1, size) for n, size in zip(weight.shape[::-1], x.shape[::-1], strict=False))


class Add(Elementwise):
    function, on_sizes, commutative, neutral = np.add, operator.add, True, 0


class Sub(Elementwise):
    function, on_sizes, neutral = np.subtract, operator.sub, 0


class Mul(Elementwise):
    function, on_sizes, commutative, neutral = np.multiply, operator.mul, True, 1


class Div(Elementwise):
    """Division. Integers are truncated towards zero."""

    neutral = 1

    @staticmethod
    def on_sizes(x: Size, y: Size) -> Size | None:
        return x // y if y != 0 and sizes.at_most(0, x) and sizes.at_most(0, y) else None

    def evaluate(self, x: Array, y: Array) -> Any:
        return (x - np.fmod(x, y)) // y if is_integer(x.dtype) else x / y


class FloorDiv(Elementwise):
    """Integer division, rounded down."""

    function, domain, neutral = np.floor_divide, "integer", 1

    @staticmethod
    def on_sizes(x: Size, y: Size) -> Size | None:
        return x // y if y != 0 else None

    def decompose(self, b: "Builder", x: Value, y: Value) -> Value:
        return floor_quotient(b, x, y)


class Mod(Elementwise):
    """The remainder, with the divisor's sign."""

    function = np.mod

    @staticmethod
    def on_sizes(x: Size, y: Size) -> Size | None:
        return x % y if y != 0 else None

    def to_onnx(self, out: NodeWriter, x: "Name", y: "Name") -> "Name":
        if is_integer(x.dtype):
            return out.node("Mod", x, y)
        # For floats ONNX has only the remainder with the dividend's sign.
        rest = out.node("Mod", x, y, fmod=1)
        opposed = out.node("Less", out.node("Mul", out.node("Sign", rest), y), out.const(0, x.dtype))
        return out.node("Where", opposed, out.node("Add", rest, y), rest)


class Pow(Elementwise):
    neutral = 1

    def evaluate(self, x: Array, y: Array) -> Any:
        if not is_integer(x.dtype):
            return np.power(x, y)
        # A negative power of an integer is truncated like any other fraction.
        return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.abs(y)))

    def to_onnx(self, out: NodeWriter, x: "Name", y: "Name") -> "Name":
        if is_integer(x.dtype):
            raise NoOnnxForm("ONNX does not say how exact the power of an integer is")
        return out.node("Pow", x, y)

    def decompose(self, b: "Builder", x: Value, y: Value) -> Value | None:
        return integer_power(b, x, y) if is_integer(x.dtype) else None


class Max(Elementwise):
    function, on_sizes, commutative = np.maximum, sizes.maximum, True

    def decompose(self, b: "Builder", x: Value, y: Value) -> Value | None:
        return b.where(x < y, y, x) if is_integer(x.dtype) else None


class Min(Elementwise):
    function, on_sizes, commutative = np.minimum, sizes.minimum, True

    def decompose(self, b: "Builder", x: Value, y: Value) -> Value | None:
        return b.where(y < x, y, x) if is_integer(x.dtype) else None


class Clip(Elementwise):
    """min(max(x, low), high), with scalar bounds."""

    def infer(self, *operands: TensorType) -> TensorType:
        if any(bound.rank for bound in operands[1:]):
            raise InvalidOp("the bounds of Clip must be scalars")
        return super().infer(*operands)

    def evaluate(self, x: Array, low: Array, high: Array) -> Any:
        return np.clip(x, low, high)

    def decompose(self, b: "Builder", x: Value, low: Value, high: Value) -> Value:
        x = b.where(x < low, low, x)
        return b.where(x > high, high, x)


class Neg(Elementwise):
    function, on_sizes = np.negative, operator.neg

    def decompose(self, b: "Builder", x: Value) -> Value:
        return 0 - x


class Abs(Elementwise):
    function = np.abs

    def infer(self, *operands: TensorType) -> TensorType:
        return super().infer(*operands).with_dtype(part_dtype(operands[0].dtype))


class Sign(Elementwise):
    def evaluate(self, x: Array) -> Any:
        # Before numpy 2, the sign of a complex number was that of its real part.
        return np.where(x == 0, 0, x / np.abs(x)) if is_complex(x.dtype) else np.sign(x)


class Floor(FloatFunction):
    function = np.floor


class Ceil(FloatFunction):
    function = np.ceil


class Round(FloatFunction):
    """Round to the nearest integer, and halves to the even one."""

    function = np.rint


class Sqrt(FloatFunction):
    function = np.sqrt


class Exp(FloatFunction):
    function = np.exp


class Log(FloatFunction):
    function = np.log


class Sin(FloatFunction):
    function = np.sin


class Cos(FloatFunction):
    function = np.cos

    def decompose(self, b: "Builder", x: Value) -> Value:
        half = b.sin(x * 0.5)
        return 1 - 2 * half * half


class Tanh(FloatFunction):
    function = np.tanh


class Erf(FloatFunction):
    function = erf

    def decompose(self, b: "Builder", x: Value) -> Value | None:
        return erf_by_series(b, x) if x.dtype == FLOAT64 else None


class Sigmoid(FloatFunction):
    def evaluate(self, x: Array) -> Any:
        return 1 / (1 + np.exp(-x))

    def decompose(self, b: "Builder", x: Value) -> Value | None:
        return 1 / (1 + b.exp(-x)) if x.dtype == FLOAT64 else None


class Relu(Elementwise):
    """A NaN gives 0, unless it is kept. Runtimes differ, so `passes/nan.py` spells out either where it matters."""

    keeps_nan: bool = False

    def evaluate(self, x: Array) -> Any:
        return np.maximum(x, 0) if self.keeps_nan else np.fmax(x, 0)

    def to_onnx(self, out: NodeWriter, x: "Name") -> "Name":
        return out.node("Relu", x)

    def decompose(self, b: "Builder", x: Value) -> Value:
        return b.maximum(x, 0)


class Equal(Elementwise):
    function, domain, gives_bool, commutative = np.equal, "any", True, True


class Less(Elementwise):
    function, gives_bool = np.less, True


class LessOrEqual(Elementwise):
    function, gives_bool = np.less_equal, True

    def decompose(self, b: "Builder", x: Value, y: Value) -> Value:
        return ~(y < x) if is_integer(x.dtype) else (x < y) | b.equal(x, y)


class And(Elementwise):
    function, domain, commutative, neutral = np.logical_and, "bool", True, True


class Or(Elementwise):
    function, domain, commutative, neutral = np.logical_or, "bool", True, False


class Not(Elementwise):
    function, domain = np.logical_not, "bool"


class Where(SameInOnnx):
    def infer(self, condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
        if condition.dtype != BOOL:
            raise InvalidOp(f"the condition must be bool, not {condition}")
        return TensorType(common_dtype(x, y), broadcast_shapes(condition.shape, x.shape, y.shape))

    def evaluate(self, condition: Array, x: Array, y: Array) -> Array:
        return np.where(condition, x, y)


class Cast(Primitive):
    """Convert as C does: floats are truncated, integers wrap, and whatever is not zero is true."""

    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        if is_complex(x.dtype) and not is_complex(self.dtype) and self.dtype != BOOL:
            raise InvalidOp(f"it would lose the imaginary part of {x}")
        symbolic = x.dtype in (INT32, INT64) and self.dtype in (INT32, INT64)
        fits = symbolic and all(not isinstance(e, int) or -(2**31) <= e < 2**31 for e in x.content or ())
        return TensorType(self.dtype, x.shape, x.content if fits else None)

    def evaluate(self, x: Array) -> Array:
        return x.astype(self.dtype)

    def to_onnx(self, out: NodeWriter, x: "Name") -> "Name":
        return out.cast(x, self.dtype)

    def shortcut(self, x: Value) -> Value | None:
        return x if x.dtype == self.dtype else None
