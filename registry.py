"""The decorators that extend canon, and their look-ups. The built-ins use nothing that a plugin cannot."""

from __future__ import annotations

import functools
import importlib
import json
import pkgutil
import sys
import threading
import warnings
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from canon.errors import CanonError, CanonWarning
from canon.frontend.spelling import Spelling, fixed, legacy, onnx, pir

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from canon.files.source import File, Source
    from canon.ir.graph import Graph
    from canon.ir.ops import Op

__all__ = ["bridge", "fixed", "handler", "importer", "legacy", "onnx", "pir", "rewrite", "target"]

Key = TypeVar("Key", bound=Hashable)
Entry = TypeVar("Entry")
Function = TypeVar("Function", bound=Callable[..., Any])


class RegistryError(CanonError):
    """Two registrations claim one name."""


class Table(Mapping[Key, Entry], Generic[Key, Entry]):
    """Registrations of one kind. The built-in ones are imported on first use, from the modules of a package."""

    def __init__(self, what: str, package: str, modules: Sequence[str] = ("*",)) -> None:
        """`modules` are those that register something. `*` stands for every module of a package."""
        self._what, self._package, self._modules = what, package, modules
        self._entries: dict[Key, Entry] = {}
        self._loaded = False

    def add(self, key: Key, entry: Entry, *, module: str, replace: bool) -> None:
        if not module.startswith("canon."):
            self._load_builtins()
        if key in self._entries and not replace:
            raise RegistryError(f"there is already a {self._what} for {key!r}", "pass replace=True to replace it")
        if not module.startswith("canon."):
            _plugins.note_undo(functools.partial(self._restore, key, self._entries.get(key)))
        self._entries[key] = entry

    def _restore(self, key: Key, entry: Entry | None) -> None:
        if entry is None:
            del self._entries[key]
        else:
            self._entries[key] = entry

    def load(self) -> dict[Key, Entry]:
        self._load_builtins()
        _plugins.load_installed()
        return self._entries

    def _load_builtins(self) -> None:
        if not self._loaded:
            for module in self._module_names():
                importlib.import_module(f"{self._package}.{module}")
            self._loaded = True

    def _module_names(self) -> Iterator[str]:
        for name in self._modules:
            if name.endswith("*"):
                package = importlib.import_module(f"{self._package}.{name}".removesuffix(".*"))
                yield from (found.name for found in pkgutil.iter_modules(package.__path__, name.removesuffix("*")))
            else:
                yield name

    def load_from(self, module: str) -> Mapping[Key, Entry]:
        """Give what is registered once this built-in module and the plugins are, leaving other modules alone."""
        if not self._loaded:
            importlib.import_module(f"{self._package}.{module}")
        _plugins.load_installed()
        return self._entries

    def load_but(self, modules: Collection[str]) -> Mapping[Key, Entry]:
        """Give what is registered once the plugins are, and all the built-in modules but these."""
        for module in () if self._loaded else self._module_names():
            if module not in modules:
                importlib.import_module(f"{self._package}.{module}")
        return self.peek()

    def peek(self) -> Mapping[Key, Entry]:
        """Give what is registered so far, without importing the built-ins."""
        _plugins.load_installed()
        return self._entries

    def __getitem__(self, key: Key) -> Entry:
        if key in self.peek():
            return self._entries[key]
        # A target, for one, lies in a module of its own name, and needs no other target's.
        has_own_module = not self._loaded and str(key) in self._module_names()
        if has_own_module and key in (entries := self.load_from(str(key))):
            return entries[key]
        return self.load()[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(list(self.load()))

    def __len__(self) -> int:
        return len(self.load())


class _Plugins:
    """Loads each plugin once. One that fails is named in a warning, and leaves no registration behind."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._started = self._finished = False
        self._undo: list[Callable[[], None]] | None = None

    def load_installed(self) -> None:
        if self._finished:
            return
        with self._lock:
            if not self._started:  # A plugin's own look-ups come back here.
                self._started = True
                from importlib.metadata import entry_points

                for entry in sorted(entry_points(group="canon.plugins"), key=lambda entry: entry.name):
                    self._load(f"{entry.name} ({entry.value})", functools.partial(_run_entry_point, entry))
                self._finished = True

    def load_file(self, path: Path) -> None:
        self.load_installed()
        with self._lock:
            self._load(str(path), functools.partial(_run_file, path))

    def note_undo(self, undo: Callable[[], None]) -> None:
        if self._undo is not None:
            self._undo.append(undo)

    def _load(self, name: str, run: Callable[[], None]) -> None:
        steps: list[Callable[[], None]] = []
        self._undo = steps
        try:
            run()
        except (Exception, SystemExit) as error:
            for undo in reversed(steps):
                undo()
            message = f"the plugin {name} failed to load, and is left out: {type(error).__name__}: {error}"
            warnings.warn(message, CanonWarning, stacklevel=2)
        finally:
            self._undo = None


def _run_entry_point(entry: EntryPoint) -> None:
    """An entry point names a module, whose decorators do the work, or a function to call."""
    if callable(loaded := entry.load()):
        loaded()


def _run_file(path: Path) -> None:
    name = f"{path.stem}@{path.resolve().parent}"
    if name not in sys.modules:
        code = compile(path.read_bytes(), path, "exec", dont_inherit=True)
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(code, vars(module))
        except BaseException:
            del sys.modules[name]
            raise


_plugins = _Plugins()
load_plugin = _plugins.load_file


class Handler(NamedTuple):
    function: Callable[..., Any]
    spelling: Spelling


@dataclass(frozen=True)
class Pattern:
    name: str
    function: Callable[..., Any]
    roots: tuple[type[Op], ...]
    default: bool
    mandatory: bool
    after: tuple[type[Op], ...] = ()


class Importer(NamedTuple):
    name: str
    recognises: Callable[[File], bool]
    read: Callable[[Source], Graph]


handlers: Table[str, Handler] = Table("handler", "canon.handlers", ["ocr", "onnx.*", "paddle.*"])
patterns: Table[str, Pattern] = Table("pattern", "canon.patterns")
importers: Table[str, Importer] = Table("importer", "canon.importers", ["onnx", "paddle.legacy", "paddle.pir"])
targets: Table[str, Callable[..., Any]] = Table("target", "canon.targets")
bridges: Table[tuple[type[Op], str], Callable[..., Any]] = Table("bridge", "canon.targets")


def handler(*ops: str | Spelling, replace: bool = False) -> Callable[[Function], Function]:
    """Register `function(b, *operands, **attributes)` as the meaning of these frontend ops.

    A plain string is a PIR op such as `"pd_op.relu"`; `legacy`, `pir` and `onnx` give other spellings.
    """

    def register(function: Function) -> Function:
        for op in ops:
            spelling = pir(op) if isinstance(op, str) else op
            handlers.add(spelling.key, Handler(function, spelling), module=function.__module__, replace=replace)
        return function

    return register


def find_handler(op: str, version: int | None = None) -> Handler | None:
    """An in-place op such as `pd_op.relu_` is served by the plain op's handler, unless it has its own."""
    plain = op.removesuffix("_") if version is None else op
    homes = _handler_homes()
    home = homes.get(op) or homes.get(plain)
    likely = handlers.load_from(home) if home else {}
    if version is not None and (older := _older_handler(likely if home else handlers, op, version)):
        return older
    return likely.get(op) or likely.get(plain) or handlers.get(op) or handlers.get(plain)


def _older_handler(known: Mapping[str, Handler], op: str, version: int) -> Handler | None:
    """Give the handler of the meaning that an op had in this opset, if that has changed since."""
    by_last_opset = {h.spelling.until: h for h in known.values() if h.spelling.op == op and h.spelling.until}
    last = min((until for until in by_last_opset if until >= version), default=None)
    return None if last is None else by_last_opset[last]


@functools.cache
def _handler_homes() -> dict[str, str]:
    """Give the module of each built-in handler, so that a model imports only the few that it needs."""
    index = pkgutil.get_data("canon.handlers", "index.json")
    assert index is not None
    return dict(json.loads(index))


def rewrite(
    root: type[Op] | tuple[type[Op], ...],
    *,
    after: type[Op] | tuple[type[Op], ...] = (),
    name: str | None = None,
    default: bool = True,
    mandatory: bool = False,
    replace: bool = False,
) -> Callable[[Function], Function]:
    """Register `function(b, node)` as a pattern. It gives the node's replacement, or `Declined(reason)`.

    With `after`, it is asked only about a node that reads the result of such an op.
    """

    def register(function: Function) -> Function:
        roots, sources = (kinds if isinstance(kinds, tuple) else (kinds,) for kinds in (root, after))
        pattern = Pattern(name or function.__name__, function, roots, default or mandatory, mandatory, sources)
        patterns.add(pattern.name, pattern, module=function.__module__, replace=replace)
        return function

    return register


def bridge(primitive: type[Op], target: str, *, replace: bool = False) -> Callable[[Function], Function]:
    """Register `function(b, node, target)` for a primitive that the named target finds illegal.

    It gives a replacement that is nearer to legal, or `Declined(reason)`.
    """

    def register(function: Function) -> Function:
        bridges.add((primitive, target), function, module=function.__module__, replace=replace)
        return function

    return register


def target(name: str, *, replace: bool = False) -> Callable[[Function], Function]:
    """Register a `Target` class, or a function that makes a target from its options."""

    def register(factory: Function) -> Function:
        targets.add(name, factory, module=factory.__module__, replace=replace)
        return factory

    return register


def importer(name: str, recognises: Callable[[File], bool], *, replace: bool = False) -> Callable[[Function], Function]:
    """Register `function(source)`, which gives a frontend graph, for the files that `recognises` accepts."""

    def register(function: Function) -> Function:
        importers.add(name, Importer(name, recognises, function), module=function.__module__, replace=replace)
        return function

    return register
