"""What a user gives a model to run on: pictures, texts, files of arrays, folders of those, or feeds."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from canon.errors import OptionError, RunError
from canon.files import PathLike
from canon.files.inputs import as_input
from canon.ir.dtypes import Array
from canon.ir.feeds import Feeds, Inputs, check_feeds
from canon.ir.graph import Graph
from canon.pictures.decoding import SUFFIXES, decode
from canon.pictures.feeds import Prepared, prepare_in_pieces
from canon.pictures.preprocessing import Preprocessing
from canon.samples.texts import Text, Texts, as_text, as_texts, holds_lines, read_lines
from canon.samples.tokenizer import Tokenizer
from canon.support.spool import Lazy, spooled

# What numpy raises on a damaged file.
_UNREADABLE = (OSError, ValueError, EOFError, SyntaxError, TokenError, MemoryError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Sample:
    """A picture or a text stays as the user gave it, since each model and file prepares it for its own sizes."""

    name: str
    arrays: Feeds = field(default_factory=dict)
    picture: Path | Array | None = None
    text: Text | None = None
    _prepared: dict[str, Prepared] = field(default_factory=dict, init=False, repr=False)

    def pixels(self) -> Array:
        assert self.picture is not None
        return decode(self.picture) if isinstance(self.picture, Path) else self.picture

    def prepared(self, metadata: Mapping[str, str], inputs: Inputs) -> Prepared:
        """Give the feeds for a model with this metadata and these inputs."""
        if self.text is not None:
            tokenizer = Tokenizer.required_in(metadata)
            with naming(self.name):
                return Prepared([tokenizer.feeds(self.text, inputs) | self.arrays], [0])
        if self.picture is None:
            return Prepared([self.arrays], [0])
        preprocessing = Preprocessing.required_in(metadata)
        fixed_sizes = [[size if isinstance(size, int) else None for size in type_.shape] for type_ in inputs.values()]
        if (key := f"{preprocessing!r} {fixed_sizes}") not in self._prepared:
            pixels = self.pixels()
            with naming(self.name):
                made = prepare_in_pieces(pixels, preprocessing, inputs)
            self._prepared[key] = made._replace(pieces=[piece | self.arrays for piece in made.pieces])
        return self._prepared[key]


def feeds_of(sample: Sample, graph: Graph) -> list[Feeds]:
    """Give checked feeds: several, for a long line of text."""
    pieces = sample.prepared(graph.metadata, graph.input_types).pieces
    with naming(sample.name):
        return [check_feeds(graph.input_types, feeds) for feeds in pieces]


class GivenPictures(NamedTuple):
    """A picture, texts, or a folder of samples, that are given for an input. No name means the one that takes them."""

    input_name: str
    path: Path | Texts

    @property
    def picture(self) -> Path | None:
        """The path, unless it is texts that are given."""
        return self.path if isinstance(self.path, Path) and not holds_lines(self.path) else None

    @property
    def are_many(self) -> bool:
        """A folder or a file of lines counts as many, however few it holds."""
        if isinstance(self.path, Texts):
            return len(self.path.items) > 1
        return self.path.is_dir() or holds_lines(self.path)

    def check_is_taken(self, sample: Sample, metadata: Mapping[str, str], inputs: Inputs) -> None:
        """Refuse a model that takes no such sample as this input."""
        if sample.picture is not None:
            Preprocessing.required_in(metadata).check_takes_picture(self.input_name)
        if sample.text is not None:
            Tokenizer.required_in(metadata).check_takes_text(self.input_name, inputs)


class Listed(NamedTuple):
    """A sample that has its name before it is read."""

    name: str
    read: Callable[[], Sample]


def read_inputs(files: Mapping[str, Path | Texts]) -> dict[str, Any]:
    """Only arrays are read, since the model decides how all else is."""
    return {name: _read_array(path) if _holds_an_array(path) else path for name, path in files.items()}


def _holds_an_array(path: Path | Texts) -> TypeGuard[Path]:
    return isinstance(path, Path) and not (path.suffix.lower() in SUFFIXES or path.is_dir() or holds_lines(path))


def split_inputs(inputs: Mapping[str, Any]) -> tuple[Feeds, GivenPictures | None]:
    """Tell the arrays among a user's inputs from the one path, or list of texts."""
    sources = {name: Path(x) if isinstance(x, str | os.PathLike) else as_texts(x) for name, x in inputs.items()}
    paths = {name: source for name, source in sources.items() if source is not None}
    if len(paths) > 1:
        raise OptionError(
            f"images or texts are given for {' and '.join(map(repr, paths))}", "arrays for all but one input"
        )
    arrays = {name: given for name, given in inputs.items() if name not in paths}
    return arrays, next((GivenPictures(name, path) for name, path in paths.items()), None)


def open_samples(
    source: PathLike | Texts | Iterable[Mapping[str, Any] | Text], shared: Feeds | None = None
) -> Sequence[Sample]:
    """Give the samples of a file, a folder or an iterable. `shared` goes into each one but those of an iterable."""
    if not isinstance(source, str | os.PathLike | Texts):
        return _given_samples(source)
    return Lazy(listed_samples(source, shared or {}), lambda listed: listed.read())


def listed_samples(source: PathLike | Texts, arrays: Feeds) -> list[Listed]:
    """`arrays` go into each sample."""
    if isinstance(source, Texts) or holds_lines(Path(source)):
        texts = source.named() if isinstance(source, Texts) else read_lines(Path(source))
        return [Listed(name, partial(Sample, name, arrays, text=text)) for name, text in texts]
    root = Path(source)
    names = {path: str(path if path == root else path.relative_to(root)) for path in _sample_files(root)}
    return [Listed(name, partial(_read_sample, name, path, arrays)) for path, name in names.items()]


def _read_sample(name: str, path: Path, arrays: Feeds) -> Sample:
    return Sample(name, _read_npz(path) | arrays) if _is_npz(path) else Sample(name, arrays, path)


def _sample_files(root: Path) -> list[Path]:
    if root.is_file():
        return [as_input(root)]
    if not root.is_dir():
        raise OptionError(
            f"there is no image or folder {root}", "name an image, or a folder of images or of .npz files"
        )
    paths = [as_input(path) for path in _files_below(root, set())]
    if not paths:
        raise OptionError(f"{root} holds no image and no .npz file", "save the inputs with numpy.savez(FILE, x=array)")
    return paths


def _files_below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield the samples by name, but for hidden ones. Links are followed, to each folder once."""
    seen.add(folder.resolve())
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise OptionError(f"cannot list the folder {folder}: {error.strerror}", "move it out of the samples") from None
    for path in paths:
        if (path.suffix.lower() in SUFFIXES or _is_npz(path)) and (path.is_file() or not path.exists()):
            yield path  # A broken link fails as it is read, like any other bad sample.
        elif not path.exists():
            raise OptionError(f"{path} is a broken link", "fix it, or move it out of the samples")
        elif path.is_dir() and path.resolve() not in seen:
            yield from _files_below(path, seen)


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _read_array(path: Path) -> Array:
    try:
        with as_input(path).open("rb") as file:
            array: Array = np.lib.format.read_array(file, allow_pickle=False)
    except _UNREADABLE as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not a valid .npy file of numbers"
        hint = "save one with numpy.save, or give an image with its suffix, such as .jpg"
        raise OptionError(f"cannot read an array from {path}: {cause}", hint) from None
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _read_npz(path: Path) -> Feeds:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except _UNREADABLE:
        message = f"cannot read arrays from {path}: it is not a valid .npz file of numbers"
        raise OptionError(message, "save the inputs with numpy.savez(FILE, x=array)") from None


def _given_samples(source: Iterable[Mapping[str, Any] | Text]) -> Sequence[Sample]:
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise OptionError("the samples are neither a folder nor a list of inputs", "give a list of {name: array}")

    def sample(index: int, feeds: object) -> Sample:
        if (text := as_text(feeds)) is not None:
            return Sample(f"the text at index {index}", text=text)
        if not isinstance(feeds, Mapping):
            raise OptionError(f"a sample is a {type(feeds).__name__}", "give each as {name: array}")
        return Sample(f"the sample at index {index}", dict(feeds))

    if isinstance(source, Sequence):
        samples = Lazy(range(len(source)), lambda index: sample(index, source[index]))
    else:  # It can be read only once.
        samples = spooled(sample(index, feeds) for index, feeds in enumerate(source))
    if not samples:
        raise OptionError("there are no samples", "give at least one {name: array}")
    return samples


@contextmanager
def naming(sample: object) -> Iterator[None]:
    try:
        yield
    except (OptionError, RunError) as error:
        raise type(error)(f"{sample} does not fit the model: {error.message}", error.hint) from None
