"""What every format has: a table that says what each primitive becomes, and the ways into and out of its files."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from canon.errors import ModelError, NoLowering
from canon.files import PathLike
from canon.files.atomic_write import check_writable, file_for
from canon.ir.dtypes import DType

if TYPE_CHECKING:
    from canon.ir.graph import Graph, Node

# Hears how much of how much is written.
Progress: TypeAlias = Callable[[int, int], None]
Lowering = TypeVar("Lowering", bound=Callable[..., Any])
Program = TypeVar("Program")


@dataclass(frozen=True)
class Port:
    """An input or an output of a file."""

    name: str
    dtype: DType
    # With None for a dynamic size; or None if the file does not give the rank.
    shape: tuple[int | None, ...] | None
    # The name of each axis's size, if the file has such names.
    size_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Interface:
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    metadata: Mapping[str, str]
    # The arithmetic inside: the names of its float dtypes, and "quantized". Left empty, it is float32.
    precisions: frozenset[str] = frozenset()
    is_canons: bool = True
    is_random: bool = False
    tensor_names: frozenset[str] = frozenset()


class Lowerings:
    """A function `(op, out, *operands)` for each primitive. It writes to `out`, or raises `NoLowering`."""

    def __init__(self, lack: str) -> None:
        """`lack` begins the refusal of an op that has no entry, as in "ncnn has no layer"."""
        self._lack = lack
        self.entries: dict[type, Callable[..., Any]] = {}

    def __call__(self, *primitives: type) -> Callable[[Lowering], Lowering]:
        """Register the decorated function for these primitives."""

        def register(function: Lowering) -> Lowering:
            self.entries.update(dict.fromkeys(primitives, function))
            return function

        return register

    def find(self, primitive: type) -> Callable[..., Any] | None:
        """A primitive has the entry of its base, unless a `to_onnx` of its own shows that it means something else."""
        for kind in primitive.__mro__:
            if kind in self.entries or "to_onnx" in vars(kind):
                return self.entries.get(kind)
        return None

    def apply(self, op: Any, out: Any, *operands: Any) -> Any:
        if (function := self.find(type(op))) is None:
            raise NoLowering(f"{self._lack} for {op.kind}")
        return function(op, out, *operands)


class Format(ABC, Generic[Program]):
    """The files that a runtime loads. A program is their content, in the format's own terms.

    Of a `target`, a format reads its `settings`, its `opset`, and the `metadata` that it adds to the graph's.
    Of a `fit`, it reads `half_weights` and `was_quantized`.
    """

    # How the name of the main file ends. It is empty for a folder.
    suffix: str
    # For any format but ONNX, a target's opset only settles the words in which profiles are read.
    has_opset = False
    # False if `--fp16` is to leave the graph in float32. `lower` then halves the weights.
    computes_in_half = False

    @abstractmethod
    def probe(self, node: Node, target: Any) -> object:
        """Try one op alone, without its sub-graphs, and raise `NoLowering` if the format cannot say it."""

    @abstractmethod
    def lower(self, graph: Graph, target: Any, fit: Any) -> Program:
        """Say a legal graph in the format's terms."""

    @abstractmethod
    def save(self, program: Program, output: Path, inputs: frozenset[Path], progress: Progress | None) -> list[Path]:
        """Write the files, whole or not at all and in place of none of the `inputs`, and give them."""

    @abstractmethod
    def describe(self, path: Path) -> Interface:
        """Read a file's inputs, outputs and metadata, without its runtime."""

    def files(self, path: Path) -> list[Path]:
        """Give those that a model may consist of, the main one first."""
        return [path]

    def recognizes(self, path: Path) -> bool:
        return path.suffix.lower() == self.suffix

    def place(self, output: PathLike, stem: str, inputs: frozenset[Path]) -> tuple[Path, Path]:
        """Give what `save` is to take as its output, and the main file. Refuse now what it would refuse later."""
        path = file_for(output, stem + self.suffix)
        check_writable(path, inputs)
        return path, path


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Report what goes wrong as a file of this kind is parsed."""
    try:
        yield
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}", "check the path") from None
    except (struct.error, LookupError, TypeError, ValueError):
        raise ModelError(f"{path} is not {kind}, or is damaged", "convert the model again") from None
