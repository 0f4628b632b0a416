"""Tells one file's content from another's."""

from __future__ import annotations

import zlib
from typing import IO


def crc32_of(file: IO[bytes]) -> int:
    """Read the file from its start, a megabyte at a time."""
    file.seek(0)
    checksum = 0
    while chunk := file.read(1 << 20):
        checksum = zlib.crc32(chunk, checksum)
    return checksum
