"""Output files appear whole or not at all, and never in place of an input, a link, a pipe or a device.

An output may be several files:

    with drafting(Path("model.param"), inputs) as draft:
        draft.file.write(structure)
        with draft.beside("model.bin") as weights:
            weights.file.write(numbers)

The user named the first file, and so asked to replace it. Nobody named its companions, so they replace only the older
output's own files. No two files that are being drafted share a path.
"""

from __future__ import annotations

import filecmp
import os
import re
import stat
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from canon.errors import OutputError
from canon.files import PathLike
from canon.files.inputs import noted_inputs

# A model may have thousands of small weights, and each would otherwise cost a system call.
_BUFFER_BYTES = 128 << 10
# Seconds to wait for another writer of the same output, which needs only a few renames.
_LOCK_PATIENCE = 60.0

# The outputs whose `drafting` block has begun and not ended, such as a report round its model.
_unfinished: ContextVar[tuple[Draft, ...]] = ContextVar("drafts", default=())


class Draft:
    """A file that is being written under a hidden name, in the folder where it will lie."""

    def __init__(self, path: Path, inputs: list[Path], cleanup: ExitStack) -> None:
        _check_free(path, inputs)
        # The name that was asked for, and the file that it stands for once links are followed.
        self.path, self.real_path = path, _followed(path)
        # The names of an older output's files. Companions may replace those, and the rest of them are removed.
        self.supersedes: re.Pattern[str] | None = None
        self._inputs, self._cleanup = inputs, cleanup
        self._companions: list[Draft] = []
        # Its own path and its companions', to look up at once: a bundle may have hundreds.
        self._taken = {_as_compared(path): path}
        self._named_by_content = False
        _make_folders(self.real_path.parent, cleanup)
        self._hidden = _hidden_beside(self.real_path)
        cleanup.callback(_remove, self._hidden)
        self.file = cleanup.enter_context(self._hidden.open("x+b", buffering=_BUFFER_BYTES))
        _copy_access(self.real_path, self._hidden)

    @contextmanager
    def beside(self, name: str) -> Iterator[Draft]:
        """Write another file of the same output. It appears together with this one, or not at all."""
        if _followed(self.path.parent) != self.real_path.parent:
            raise OutputError(
                f"the output {self.path} is a link into another folder, and the model needs more files beside it",
                f"give the path that it leads to, {self.real_path}",
            )
        companion = Draft(self.path.with_name(name), self._inputs, self._cleanup)
        if not companion.real_path.exists():
            _copy_access(self.real_path, companion._hidden)
        with companion.file:
            yield companion
        self._companions.append(companion)
        self._taken[_as_compared(companion.path)] = companion.path

    def supersede(self, older: Iterable[Path]) -> None:
        """Declare these files beside this one to be the older output's own."""
        self.supersedes = re.compile("|".join(re.escape(path.name) for path in older))

    def name_by_content(self, name: str) -> None:
        """Take a name that holds a checksum. An older output then stays whole up to the last rename."""
        self.path = self.path.with_name(name)
        _check_free(self.path, self._inputs)
        self.real_path = _followed(self.path)
        self._named_by_content = True

    @property
    def paths(self) -> list[Path]:
        return [self.path, *(companion.path for companion in self._companions)]

    def _publish(self) -> None:
        self.file.close()
        if not self._companions and not self._outdated():
            self._hidden.replace(self.real_path)
            return
        with _locking(self.real_path):
            for companion in self._companions:
                self._check_may_replace(companion)
            self._rename_all()
            for path in self._outdated():
                _remove(path)

    def _check_may_replace(self, companion: Draft) -> None:
        if companion._named_by_content or not companion.real_path.exists() or self._is_superseded(companion.path):
            return
        if not filecmp.cmp(companion._hidden, companion.real_path, shallow=False):
            raise OutputError(
                f"{self.path} needs the name {companion.path}, but another file already has that name",
                f"choose another name for the output, or move {companion.path.name} away",
            )

    def _is_superseded(self, path: Path) -> bool:
        return self.supersedes is not None and self.supersedes.fullmatch(path.name) is not None

    def _rename_all(self) -> None:
        """Put the companions in place, and this file last. A failure undoes every step."""
        clashing = [c.real_path for c in self._companions if c.real_path.exists() and not c._named_by_content]
        if clashing and self.real_path.exists():
            # Not even a kill may leave the old file beside new companions, with which it might still load.
            clashing.insert(0, self.real_path)
        set_aside = {path: _hidden_beside(path) for path in clashing}
        with ExitStack() as undo:
            for path, hidden in set_aside.items():
                path.replace(hidden)
                undo.callback(hidden.replace, path)
            for draft in (*self._companions, self):
                if not draft.real_path.exists():
                    undo.callback(_remove, draft.real_path)
                draft._hidden.replace(draft.real_path)
            undo.pop_all()
        for hidden in set_aside.values():
            _remove(hidden)

    def _outdated(self) -> list[Path]:
        if self.supersedes is None:
            return []
        try:
            named = [path for path in self.real_path.parent.iterdir() if self._is_superseded(path)]
        except OSError:  # A folder may be writable and not readable.
            return []
        kept = [*self.paths, *self._inputs, *noted_inputs()]
        names = {path.name for path in self.paths}
        return [path for path in named if path.name not in names and not _is_among(path, kept)]


@contextmanager
def drafting(path: Path, inputs: Iterable[Path] = ()) -> Iterator[Draft]:
    """Write beside `path`, and rename to it only if the block ends well. Missing folders are made."""
    with reporting(path), ExitStack() as cleanup:
        draft = Draft(path, list(inputs), cleanup)
        cleanup.callback(_unfinished.reset, _unfinished.set((*_unfinished.get(), draft)))
        yield draft
        draft._publish()


def file_for(given: PathLike, name: str) -> Path:
    """A path that ends in a slash is a folder, and stands for the file of this name in it."""
    return Path(given, name) if os.fspath(given).endswith(("/", os.sep)) else Path(given)


def companion_of(output: Path, own_suffix: str, suffix: str) -> Path:
    """Name a file beside an output. Only its own suffix is dropped, so `v2.0_cls` and `v2.0_det` share no file."""
    stem = output.stem if output.suffix.lower() == own_suffix else output.name
    return output.with_name(stem + suffix)


def check_apart(output: Path, others: Iterable[Path]) -> None:
    """Refuse a file that is another output too, or that would be the folder of one, or lie in one."""
    own = _as_compared(output)
    for other in others:
        theirs = _as_compared(other)
        if own.is_relative_to(theirs) or theirs.is_relative_to(own):
            place = min(output, other, key=lambda path: len(_followed(path).parts))
            raise OutputError(f"two of the outputs would both be {place}", "give each its own name")


def check_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse now what `drafting` would refuse after the work is done. This leaves nothing behind."""
    with reporting(path), ExitStack() as cleanup:
        Draft(path, list(inputs), cleanup)


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    with reporting(path):
        try:
            mode = path.stat().st_mode
        except FileNotFoundError:
            if not _followed(path).exists():
                return
            mode = _followed(path).stat().st_mode  # As in `missing/../old.onnx`.
        except ValueError:
            raise OutputError(f"no file can be named {str(path)!r}", "choose another name for the output") from None
    if stat.S_ISDIR(mode):
        raise OutputError(f"the output {path} is a folder", "give the name of a file")
    # A link to an open file that is already deleted leads nowhere.
    if not stat.S_ISREG(mode) or not _followed(path).exists():
        raise OutputError(f"the output {path} is a pipe or a device, not an ordinary file", "give the name of a file")
    if _is_among(_followed(path), [*inputs, *noted_inputs()]):
        raise OutputError(f"the output {path} is one of the inputs", "choose another name for the output")


@contextmanager
def reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"cannot write {path}: {error.strerror or error}",
            "check the folder's permissions and free space, and that no program has the file open",
        ) from None


@contextmanager
def _locking(output: Path) -> Iterator[None]:
    """Let one writer at a time rename an output's files. The system frees the lock of one that is killed."""
    from filelock import FileLock

    path = output.with_name(f".canon-lock-{zlib.crc32(os.fsencode(output.name)):08x}.partial")
    with FileLock(path, timeout=_LOCK_PATIENCE, poll_interval=0.005):
        try:
            yield
        finally:
            _remove(path)  # A writer that waits on the removed file notices that, and locks a new one.


def _check_free(path: Path, inputs: Iterable[Path]) -> None:
    check_output(path, inputs)
    own = _as_compared(path)
    places = (own, *own.parents)
    check_apart(path, (draft._taken[place] for draft in _unfinished.get() for place in places if place in draft._taken))


def _followed(path: Path) -> Path:
    # Before Python 3.13, `Path.resolve` raises a RuntimeError on a loop of links.
    return Path(os.path.realpath(path))


def _as_compared(path: Path) -> Path:
    """Many file systems ignore case, and a file that does not exist yet cannot be asked."""
    return Path(os.path.realpath(path).casefold())


def _is_among(path: Path, others: Iterable[Path]) -> bool:
    return path.exists() and any(other.exists() and path.samefile(other) for other in others)


def _hidden_beside(path: Path) -> Path:
    return path.with_name(f".canon-{os.urandom(6).hex()}.partial")


def _make_folders(folder: Path, cleanup: ExitStack) -> None:
    """Make the missing folders. Those that are still empty at the end are removed again."""
    for missing in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
        missing.mkdir(exist_ok=True)
        cleanup.callback(_remove_if_empty, missing)


def _copy_access(old: Path, new: Path) -> None:
    """Give a file the permissions and the owner of the one that it replaces, as far as the system allows."""
    with suppress(OSError):
        status = old.stat()
        new.chmod(status.st_mode & 0o777)
        if sys.platform != "win32":
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)


def _remove(path: Path) -> None:
    with suppress(OSError):  # It is gone already, or a runtime has it open. The output is whole either way.
        path.unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
