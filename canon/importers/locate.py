"""From whatever path a user gives to one model's files."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from canon.errors import ModelError
from canon.files.source import File, Source
from canon.importers import archives
from canon.importers.entries import DiskEntry, Entry
from canon.importers.recognise import Kind, explain, identify, is_onnx_model

_IsProgram = Callable[[File], bool]

_PLAIN_STEMS = ("__model__", "model")
_PLAIN_WEIGHTS = ("__params__", "params", "params.pdiparams")
# What lies under the name of a model's file when a download or an export went wrong.
_FAILED_DOWNLOADS = (Kind.LFS_POINTER, Kind.WEB_PAGE)
_STAND_INS = (*_FAILED_DOWNLOADS, Kind.PICKLE, Kind.SAFETENSORS)
_MOST_LISTED = 8
# The toolkits call every model's program or folder so.
_NAMELESS = ("", "inference", "inference_model", "onnx", *_PLAIN_STEMS)
# Where Hugging Face's cache keeps the files of owner/name.
_HUB_SNAPSHOT = re.compile(r"/models--(?:[^/]+--)?(?P<name>[^/]+)/snapshots/[0-9a-f]+/")
_ARCHIVE_SUFFIX = re.compile(r"\.(tar|tar\.gz|tgz|zip)$", re.IGNORECASE)


def locate(
    path: str | os.PathLike[str], is_program: _IsProgram, params: str | os.PathLike[str] | None = None
) -> Source:
    """Find the one model that `path` stands for.

    It may be a folder, a program, a weights file, their common prefix, an archive, or any of those inside
    an archive, as in `models.tar/det/inference`. `params` names weights that lie elsewhere: a combined
    file, or a folder with one file for each weight.
    """
    given = _enter(path, is_program)
    program = _find_program(given, is_program)
    file = program.read()
    folders = _Folders(program, {program.on_disk()})
    # An ONNX file names its own data files, and bare numbers may begin like anything.
    if is_onnx := is_onnx_model(file):
        folders.stand_ins = _FAILED_DOWNLOADS
    if params is None and is_onnx:
        weights = None
    elif params is None:
        weights = given if given.is_file() and given != program else _find_weights(program, is_program)
    elif (named := _enter(params)).is_folder():
        folders.of_weights = named
        weights = None if is_onnx else _first_named(named.files(), [*_own_weights_names(program), *_PLAIN_WEIGHTS])
    elif named.is_file():
        weights = named
    else:
        raise _missing(named)
    combined = None if weights is None else folders.open(weights)
    names = (name for name in _names_for(program, given) if name.lower() not in _NAMELESS and not _leads_out(name))
    stem = next(names, Source.stem)
    return Source(
        file, combined, folders.sibling, folders.opened, neighbours=folders.neighbours, stem=stem, above=folders.above
    )


def _names_for(program: Entry, given: Entry) -> Iterator[str]:
    """Yield what the model may be called: its program's name, and then those of what holds it, the nearest first."""
    yield _stem(program)
    outermost = Path(str(program))
    if isinstance(program, archives.ArchiveEntry):
        outermost = program.archive.path
        archive_name = _ARCHIVE_SUFFIX.sub("", outermost.name)
        if not given.name:  # The whole archive is the model, and the user may never have seen its inner folder.
            yield archive_name
        yield from reversed(program.parts[:-1])
        yield archive_name
    place = Path(os.path.abspath(outermost)).as_posix()  # noqa: PTH100 (links keep their names)
    yield from (folder.name.removesuffix(".onnx") for folder in Path(_HUB_SNAPSHOT.sub(r"/\g<name>/", place)).parents)


def _enter(path: str | os.PathLike[str], is_program: _IsProgram | None = None) -> Entry:
    """Follow a path, into an archive if it passes through one, or if it ends at one that is no program."""
    if not os.fspath(path):
        raise ModelError("the path is empty", "give a model's file or folder")
    whole = Path(path)
    for outer in (whole, *whole.parents):
        entry = DiskEntry(outer)
        if entry.is_folder():
            break
        if entry.is_file():
            file = entry.read()
            is_wanted_whole = outer == whole and (is_program is None or is_program(file))
            if not is_wanted_whole and identify(file) in archives.KINDS:
                return archives.open_archive(outer).child(whole.relative_to(outer).as_posix())
            break
    return DiskEntry(whole)


def _find_program(given: Entry, is_program: _IsProgram) -> Entry:
    if given.is_file():
        file = given.read()
        if is_program(file):
            return given
        return _program_of_weights(given, file, is_program)

    searched = []
    for candidates in _searches(given):
        if programs := _programs(candidates, is_program):
            return _only(programs, given)
        if broken := next((file for file in candidates if _stands_for_program(file, candidates)), None):
            raise explain(broken.read())
        searched += candidates
    # Beside another model, an ONNX file is likely to be its conversion.
    for candidates in _searches(given):
        if programs := list(_readable_as(_without_variants(candidates), is_onnx_model)):
            return _only(programs, given)
        if broken := next((file for file in candidates if _suffix(file) == ".onnx"), None):
            raise explain(broken.read())
    if given.is_folder():
        raise _no_program(given, given.files() + given.files_below())
    raise _no_program(given, searched) if searched else _missing(given)


def _searches(given: Entry) -> Iterable[list[Entry]]:
    """The files that a folder or prefix may stand for, likeliest first."""
    if given.is_folder():
        yield given.files()
    if given.name and given.parent.is_folder():
        with suppress(ModelError):  # A folder's parent need not be readable.
            yield [file for file in given.parent.files() if _stem(file) == given.name]
    if given.is_folder():
        yield given.files_below()
    elif isinstance(given, archives.ArchiveEntry):  # Users need not know the archive's inner folder.
        yield [f for f in given.parent.files_below() if given.name in (_stem(f), f.name, f.parent.name)]


def _program_of_weights(weights: Entry, file: File, is_program: _IsProgram) -> Entry:
    is_weights = identify(file) is Kind.WEIGHTS
    neighbours = [other for other in weights.parent.files() if other != weights]
    programs = _programs(neighbours, is_program)

    def owns(program: Entry) -> bool:
        names = _weights_names(program, alone=programs == [program])
        return bool(_first_named([weights], names)) or (is_weights and _stem(program) == _stem(weights))

    if owners := list(filter(owns, programs)):
        return _only(owners, weights.parent)
    for model in _readable_as(neighbours, is_onnx_model):
        if weights.name.lower().startswith((f"{model.name.lower()}.data", f"{model.name.lower()}_data")):
            return model
    broken = next((other for other in neighbours if _is_named_as_program(other) and owns(other)), None)
    raise explain(broken.read() if broken else file)


def _readable_as(files: Iterable[Entry], is_program: _IsProgram) -> Iterator[Entry]:
    for file in files:
        with suppress(ModelError):  # If nothing else is a program, the error comes back in the explanation.
            if is_program(file.read()):
                yield file


def _programs(files: Iterable[Entry], is_program: _IsProgram) -> list[Entry]:
    """Give the programs other than ONNX files."""
    found = list(_readable_as(files, lambda file: is_program(file) and not is_onnx_model(file)))
    # One model saved in both generations counts once. PaddleX takes the JSON too.
    in_json = {(program.parent, _stem(program)) for program in found if _suffix(program) == ".json"}
    return [p for p in found if _suffix(p) not in ("", ".pdmodel") or (p.parent, _stem(p)) not in in_json]


def _without_variants(files: Sequence[Entry]) -> list[Entry]:
    """Hugging Face's hub has `model_fp16.onnx` and more beside `model.onnx`, and its cache has each as a blob too."""
    files = [file for file in files if not (file.parent.name == "blobs" and re.fullmatch("[0-9a-f]+", file.name))]
    folders = {file.parent for file in files if file.name == "model.onnx"}
    return [file for file in files if not (file.parent in folders and file.name.startswith("model_"))]


def _only(programs: Sequence[Entry], place: Entry) -> Entry:
    if len(programs) > 1:
        raise ModelError(
            f"{place} holds {len(programs)} models; which one is meant?{_listing(map(str, programs))}",
            f"give one of these paths, such as {shlex.quote(str(programs[0]))}",
        )
    return programs[0]


def _stem(file: Entry) -> str:
    return file.name.rpartition(".")[0] if "." in file.name else file.name


def _suffix(file: Entry) -> str:
    return file.name[len(_stem(file)) :].lower()


def _find_weights(program: Entry, is_program: _IsProgram) -> Entry | None:
    """Pair by name alone: a stray weights file may fit the program's shapes and still be another model's."""
    files = [file for file in program.parent.files() if file != program]
    # Case is ignored, unless it alone tells two models apart.
    rivals = {_stem(file) for file in files if file.name.lower() == program.name.lower()} - {_stem(program)}
    files = [file for file in files if _stem(file) not in rivals]
    if weights := _first_named(files, _weights_names(program, alone=False)):
        return weights
    if weights := _first_named(files, _PLAIN_WEIGHTS):
        others = [file for file in files if _stem(file) != _stem(program)]
        return None if _programs(others, is_program) else weights
    # The suffix of checkpoints, which some exporters give to ordinary weights.
    weights = _first_named(files, [f"{_stem(program)}.pdparams"])
    return weights if weights and identify(weights.read()) is Kind.WEIGHTS else None


def _own_weights_names(program: Entry) -> list[str]:
    stem = _stem(program)
    names = [f"{stem}.pdiparams", f"{stem}.params"]
    return [*names, stem.replace("model", "params")] if "model" in stem else names


def _weights_names(program: Entry, *, alone: bool) -> list[str]:
    has_plain_weights = alone or _stem(program).lower() in _PLAIN_STEMS
    return [*_own_weights_names(program), *(_PLAIN_WEIGHTS if has_plain_weights else ())]


def _first_named(files: Sequence[Entry], names: Iterable[str]) -> Entry | None:
    for name in names:
        if alike := [file for file in files if file.name.lower() == name.lower()]:
            return max(alike, key=lambda file: file.name == name)
    return None


@dataclass
class _Folders:
    """The folders from which one model may read, and a record of what it has read."""

    program: Entry
    opened: set[Path]
    of_weights: Entry | None = None
    stand_ins: Sequence[Kind] = _STAND_INS

    def open(self, entry: Entry) -> File:
        self.opened.add(entry.on_disk())
        file = entry.read()
        if identify(file) in self.stand_ins:
            raise explain(file)
        return file

    def neighbours(self) -> list[str]:
        return [file.name for file in self.program.parent.files()]

    def above(self, name: str) -> File | None:
        folder = self.program.parent
        if isinstance(folder, DiskEntry):
            folder = DiskEntry(Path(os.path.abspath(folder.path)))  # noqa: PTH100 (links keep their names)
        return self._within(folder.parent, name) if folder.name.lower() == "onnx" else None

    def sibling(self, name: str) -> File | None:
        if _leads_out(name):
            raise ModelError(
                f"{self.program} names the file {name!r}, which leads out of the model's folder",
                "get the model from a source that you trust, or save it again with combined weights",
            )
        if self.of_weights is None:
            return self._within(self.program.parent, name)
        if file := self._within(self.of_weights, name):
            return file
        # Side files stay with the program, but two sets of weights are never mixed.
        file = self._within(self.program.parent, name)
        return None if file and identify(file) is Kind.WEIGHTS else file

    def _within(self, folder: Entry, name: str) -> File | None:
        entry = folder.child(name)
        if not entry.is_file():
            return None
        # A Hugging Face cache links every file, the program too, into one folder of blobs.
        target = entry.on_disk()
        if not target.is_relative_to(folder.on_disk()) and target.parent != self.program.on_disk().parent:
            raise ModelError(
                f"{entry} is a link that leads out of the model's folder, to {target}",
                "if you trust it, put a copy of the file in the link's place",
            )
        return self.open(entry)


def _leads_out(name: str) -> bool:
    """Whether a relative name could leave its folder on any platform."""
    if name.startswith("/") or "\\" in name or "\0" in name or PureWindowsPath(name).drive:
        return True
    return any(part.rstrip(" ") == ".." for part in name.split("/"))


def _missing(entry: Entry) -> ModelError:
    if isinstance(entry, DiskEntry) and entry.is_special():
        return ModelError(f"{entry} is a pipe or a device, not a file", "save it to a file first")
    if isinstance(entry, archives.ArchiveEntry):
        top = archives.ArchiveEntry(entry.archive)
        held = _listing(map(str, top.files() + top.files_below()))
        return ModelError(f"{entry} does not exist. The archive holds:{held}", "give one of its models' paths")
    if str(entry).startswith(("http:", "https:")):
        return ModelError(f"{entry} is a web address, and canon downloads nothing", "download it, and give the file")
    return ModelError(f"{entry} does not exist", "check the path; a model's folder, files or archive will all do")


def _is_named_as_program(file: Entry) -> bool:
    if _suffix(file) == ".json":
        stem = _stem(file)
        return stem.lower() in ("inference", *_PLAIN_STEMS) or file.parent.child(f"{stem}.pdiparams").is_file()
    return _suffix(file) == ".pdmodel" or file.name == "__model__"


def _stands_for_program(file: Entry, neighbours: Sequence[Entry]) -> bool:
    """Other toolkits have a `model.json` too. Beside an ONNX file and no Paddle weights, it is one of those."""
    if not _is_named_as_program(file):
        return False
    suffixes = set(map(_suffix, neighbours))
    return _suffix(file) != ".json" or ".onnx" not in suffixes or ".pdiparams" in suffixes


def _no_program(place: Entry, files: Sequence[Entry]) -> ModelError:
    if not files:
        return ModelError(
            f"{place} holds no model: no files were found in it",
            "give the folder that holds the model itself",
        )
    held = []
    for file in files:
        try:
            kind = identify(file.read())
            held.append((kind, str(file) if kind is Kind.UNKNOWN else f"{file}: {kind.description}"))
        except ModelError as error:
            held.append((Kind.UNKNOWN, error.message))
    held.sort(key=lambda item: list(Kind).index(item[0]))
    return ModelError(f"{place} holds no model file. It has:{_listing(line for _, line in held)}", held[0][0].hint)


def _listing(lines: Iterable[str]) -> str:
    shown = list(lines)
    if len(shown) > _MOST_LISTED:
        shown[_MOST_LISTED:] = [f"and {len(shown) - _MOST_LISTED} more"]
    return "".join(f"\n    {line}" for line in shown)
