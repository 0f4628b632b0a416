"""Reading .tar, .tar.gz and .zip archives in place. Nothing is ever extracted by its own name.

A plain tar's members are views of the mapped archive. Compressed data goes to one anonymous temporary
file, which is mapped in turn. All of it is unpacked, because that checks the archive's checksums, and
Paddle's weights have none of their own.
"""

from __future__ import annotations

import mmap
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING

from canon import limits
from canon.errors import ModelError
from canon.files.memory_map import release
from canon.files.source import File
from canon.importers.entries import DiskEntry, Entry, is_litter
from canon.importers.recognise import Kind, identify

if TYPE_CHECKING:
    from zipfile import ZipInfo

KINDS = (Kind.TAR, Kind.GZIP, Kind.ZIP)

# This much may expand at any ratio, so that a small model whose weights are mostly zeros opens.
_FREE_BYTES = 256 << 20
_CHUNK = 1 << 20
_TAR_BLOCK = 512
# Long names and attributes, which tarfile reads whole.
_TAR_EXTENSIONS = b"xXgLK"
_MAX_TAR_EXTENSION_BYTES = 8 << 20
_ZIP_DIRECTORY_BYTES = 32 << 20
_UNPACK_IT = "if you trust it, unpack it yourself and give the folder"

# A member's bytes, or None for a link or a device, which is never followed.
_Members = Iterable[tuple[str, memoryview | None]]


@dataclass(frozen=True, eq=False)
class _Archive:
    path: Path
    members: dict[tuple[str, ...], memoryview | None]


@dataclass(frozen=True)
class ArchiveEntry(Entry):
    archive: _Archive
    parts: tuple[str, ...] = ()

    def __str__(self) -> str:
        inside = (part if part.isprintable() else ascii(part)[1:-1] for part in self.parts)
        return "/".join([str(self.archive.path), *inside])

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else ""

    @property
    def parent(self) -> ArchiveEntry:
        return ArchiveEntry(self.archive, self.parts[:-1])

    def child(self, relative: str) -> ArchiveEntry:
        return ArchiveEntry(self.archive, self.parts + _split(relative))

    def is_file(self) -> bool:
        return self.parts in self.archive.members

    def is_folder(self) -> bool:
        return not self.parts or any(self._contents())

    def files(self) -> list[Entry]:
        return [ArchiveEntry(self.archive, self.parts + rest) for rest in self._contents() if len(rest) == 1]

    def files_below(self) -> list[Entry]:
        return [ArchiveEntry(self.archive, self.parts + rest) for rest in self._contents() if len(rest) > 1]

    def read(self) -> File:
        data = self.archive.members[self.parts]
        if data is None:
            raise ModelError(f"{self} is a link or a device, which canon does not follow in an archive", _UNPACK_IT)
        return File(str(self), data)

    def on_disk(self) -> Path:
        return self.archive.path.resolve()

    def _contents(self) -> list[tuple[str, ...]]:
        depth = len(self.parts)
        below = (parts[depth:] for parts in self.archive.members if parts[:depth] == self.parts)
        return sorted(rest for rest in below if rest and not is_litter(rest[:-1], rest[-1]))


def open_archive(path: Path) -> ArchiveEntry:
    """Return the top folder of an archive of one of the `KINDS`."""
    file = DiskEntry(path).read()
    read = {Kind.TAR: _read_tar, Kind.GZIP: _read_gzip, Kind.ZIP: _read_zip}[identify(file)]
    members = {}
    with _damage_reported(path), path.open("rb") as stream:
        for name, data in read(stream, file):
            parts = _split(name)
            if ".." in parts:
                raise ModelError(f"{path} holds {name!r}, a name that leads out of the archive", _UNPACK_IT)
            if parts:
                members[parts] = data
    return ArchiveEntry(_Archive(path, members))


def _split(name: str) -> tuple[str, ...]:
    # Some Windows tools separate with backslashes.
    return tuple(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))


@contextmanager
def _damage_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # On damaged input tarfile and zipfile raise a dozen undocumented types.
        raise ModelError(
            f"{path} is a damaged or truncated archive: {_cause(error)}", "download or copy it again"
        ) from None


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return "its content does not match its CRC checksum" if "CRC" in str(error) else "it cannot be read to its end"


def _read_tar(stream: IO[bytes], file: File) -> _Members:
    import tarfile

    _check_tar_headers(file)
    with tarfile.open(fileobj=stream, mode="r:", encoding="utf-8") as tar:
        for count, member in enumerate(tar, 1):
            _check_count(file, count)
            if member.issparse():
                raise ModelError(f"{file.name} stores {member.name!r} as a sparse file", _UNPACK_IT)
            if member.isreg():
                data = file.data[member.offset_data : member.offset_data + member.size]
                if len(data) != member.size:
                    raise EOFError(f"it ends inside {member.name!r}")
                yield member.name, data
            elif not member.isdir():
                yield member.name, None
        # tarfile takes a damaged header for the archive's end.
        if any(file.data[tar.offset : tar.offset + _TAR_BLOCK]):
            raise ValueError(f"the header at byte {tar.offset} is not valid")


def _check_tar_headers(file: File) -> None:
    """Hold the limits by a quick walk over the headers: tarfile would take seconds to reach them."""
    offset = members = extension_bytes = 0
    while size_field := re.match(rb" *[0-7]+", header := bytes(file.data[offset + 124 : offset + 157])):
        size = int(size_field[0][:12], 8)
        if header[-1] in _TAR_EXTENSIONS:
            extension_bytes += max(size, 1)
            if extension_bytes > _MAX_TAR_EXTENSION_BYTES:
                raise _past_limit(file, f"has over {_MAX_TAR_EXTENSION_BYTES >> 20} MiB of names and attributes")
        else:
            members += 1
            _check_count(file, members)
        offset += _TAR_BLOCK + size + -size % _TAR_BLOCK


def _read_gzip(stream: IO[bytes], file: File) -> _Members:
    import gzip

    with _Spool(file) as spool, gzip.GzipFile(fileobj=stream) as unpacked:
        # The allowance is capped, so that ordinary data at the start cannot pay for a bomb after it.
        allowance, consumed = _FREE_BYTES, 0
        while chunk := unpacked.read(_CHUNK):
            earned = (stream.tell() - consumed) * limits.MAX_ARCHIVE_RATIO
            allowance = min(allowance + earned - len(chunk), _FREE_BYTES)
            consumed = stream.tell()
            _check_expansion(file, spool.size + len(chunk), allowance)
            spool.write(chunk)
        tar = File(file.name, spool.view())
        if identify(tar) is not Kind.TAR:
            raise ModelError(f"{file.name} is a gzip file with no tar archive inside", "unpack it with gunzip")
        spool.stream.seek(0)
        yield from _read_tar(spool.stream, tar)


def _read_zip(stream: IO[bytes], file: File) -> _Members:
    import zipfile

    # zipfile loads its whole directory at once, so count the records first.
    _check_count(file, bytes(file.data[-_ZIP_DIRECTORY_BYTES:]).count(b"PK\x01\x02"))
    release(file.data)
    with zipfile.ZipFile(stream) as archive, _Spool(file) as spool:
        _check_count(file, len(archive.infolist()))
        members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
        _check_zip_members(file, members)
        extents = []
        for member in members:
            start = spool.size
            with archive.open(member) as unpacked:
                while chunk := unpacked.read(_CHUNK):
                    spool.write(chunk)
            extents.append(slice(start, spool.size))
        whole = spool.view()
    for member, extent in zip(members, extents, strict=True):
        yield _zip_name(member), None if stat.S_ISLNK(member.external_attr >> 16) else whole[extent]


def _check_zip_members(file: File, members: list[ZipInfo]) -> None:
    import zipfile

    for member in members:
        if member.flag_bits & 0x1:
            raise ModelError(f"{file.name} is protected by a password", "unpack it, and give the folder")
        # zipfile cannot bound what one read of the other methods expands to.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ModelError(f"{file.name} is compressed by a method other than deflate", _UNPACK_IT)
    if sum(member.compress_size for member in members) > len(file.data):
        raise ValueError("its members overlap, or are larger than the archive")
    # zipfile never gives more than a member's declared size.
    excess = sum(max(0, m.file_size - m.compress_size * limits.MAX_ARCHIVE_RATIO) for m in members)
    _check_expansion(file, sum(member.file_size for member in members), _FREE_BYTES - excess)


def _zip_name(member: ZipInfo) -> str:
    """Decode a name. Without the UTF-8 flag, macOS still writes UTF-8, and Chinese Windows writes GBK."""
    if not member.flag_bits & 0x800:
        for encoding in ("utf-8", "gbk"):
            with suppress(UnicodeError):
                return member.filename.encode("cp437").decode(encoding)
    return member.filename


def _check_count(file: File, members: int) -> None:
    if members > limits.MAX_ARCHIVE_MEMBERS:
        raise _past_limit(file, f"has over {limits.MAX_ARCHIVE_MEMBERS:,} members")


def _check_expansion(file: File, size: int, allowance: int) -> None:
    if size > limits.MAX_ARCHIVE_BYTES:
        raise _past_limit(file, f"expands to over {limits.MAX_ARCHIVE_BYTES >> 30} GiB")
    if allowance < 0:
        raise _past_limit(file, f"holds data that expands over {limits.MAX_ARCHIVE_RATIO} times")


def _past_limit(file: File, what: str) -> ModelError:
    return ModelError(f"{file.name} {what}, which is over canon's limit for an archive", _UNPACK_IT)


class _Spool:
    """An anonymous temporary file, which lasts as long as any view of it."""

    def __init__(self, archive: File) -> None:
        self._archive = archive
        self.size = 0

    def __enter__(self) -> _Spool:
        import tempfile

        with self._failure_reported():
            self.stream: IO[bytes] = tempfile.TemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # After a failed write, closing tries to flush once more.
            self.stream.close()

    def write(self, chunk: bytes) -> None:
        with self._failure_reported():
            self.size += self.stream.write(chunk)

    def view(self) -> memoryview:
        if not self.size:
            return memoryview(b"")
        with self._failure_reported():
            self.stream.flush()
            return memoryview(mmap.mmap(self.stream.fileno(), 0, access=mmap.ACCESS_READ))

    @contextmanager
    def _failure_reported(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ModelError(
                f"{self._archive.name} cannot be unpacked to a temporary file: {error.strerror or error}",
                "set TMPDIR to a folder with room, or unpack it yourself and give the folder",
            ) from None
