"""What Pillow needs of a picture's file, where it is stricter than OpenCV or lacks the format."""

from __future__ import annotations

import re
import struct

PNG_SIGNATURE, JPEG_SIGNATURE = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"
_JPEG_SCAN, _JPEG_END = b"\xff\xda", b"\xff\xd9"
# The chunks that the first frame's pixels depend on.
_PNG_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"IDAT", b"IEND")
CONVERT_IT = "save it as a JPEG or PNG"
# By how a file starts: why Pillow did not know it, and what to do.
_UNREAD = {
    rb"....ftyp(avi[fs]|m[is]f1.{4,20}avi[fs])": (
        "it is damaged, or this Pillow reads no AVIF",
        f"pip install --upgrade pillow, or {CONVERT_IT}",
    ),
    rb"....ftyp(he[iv][cxms]|m[is]f1)": (
        "it is a HEIC, which Pillow does not read",
        f"{CONVERT_IT}; on an iPhone, set the camera's format to Most Compatible",
    ),
    rb"\xff\x0a|....JXL ": ("it is a JPEG XL, which Pillow does not read", CONVERT_IT),
    rb"%PDF": ("it is a PDF", "save each page as a JPEG or PNG"),
    rb"II[*+]\x00|MM\x00[*+]": ("it is damaged, or is a kind of TIFF that Pillow does not read", CONVERT_IT),
}


def why_unread(head: bytes) -> tuple[str, str] | None:
    """Give the cause and the way round, for a file whose format can be told."""
    return next((found for pattern, found in _UNREAD.items() if re.match(pattern, head, re.DOTALL)), None)


def bare_png(data: bytes) -> bytes:
    """Leave out text and colour profiles, since Pillow refuses a file where those are long or damaged."""
    kept, start = [PNG_SIGNATURE], len(PNG_SIGNATURE)
    while start + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        end = start + length + 12
        if kind in _PNG_CHUNKS:
            kept.append(data[start:end])
        start = end
    return b"".join(kept)


def jpeg_endings(data: bytes) -> list[bytes]:
    """Give a file that has an end marker. If it had none, give two, which agree unless pixels are missing as well."""
    if data.rfind(_JPEG_END) > data.rfind(_JPEG_SCAN):
        return [data]
    return [data.removesuffix(b"\xff") + filler * 16 + _JPEG_END for filler in (b"\x00", b"\xaa")]
