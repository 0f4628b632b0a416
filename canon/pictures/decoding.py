"""From a picture's file to its pixels. This is the one part of preprocessing that is left to a library."""

from __future__ import annotations

import importlib.util
import io
import struct
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from canon import limits
from canon.errors import OptionError
from canon.files.inputs import as_input
from canon.ir.dtypes import Array
from canon.pictures import containers

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow has more, but some of those start other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM")
SUFFIXES = frozenset(
    {
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".bmp", ".dib", ".gif", ".tif", ".tiff"),
        *(".webp", ".avif", ".jp2", ".j2k", ".pbm", ".pgm", ".ppm", ".pnm"),
        # These are pictures too, and so get a message that says why they are not read.
        *(".heic", ".heif", ".hif", ".jxl"),
    }
)
# The tags of TIFF and EXIF, and two of their values.
_BITS, _PHOTOMETRIC, _ORIENTATION, _PLANAR = 258, 262, 274, 284
_WHITE_IS_ZERO, _SEPARATE = 0, 2
# By orientation: whether to mirror a picture, and then by how many quarters to turn it.
_UPRIGHT = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}
# Nothing lighter than this grey stands out on white.
_FAINT = 180


def decode(path: Path) -> Array:
    """Give a picture, turned upright and laid on a ground, as RGB in uint8[height, width, 3]."""
    if importlib.util.find_spec("PIL") is None:
        raise OptionError("images need Pillow, which is not installed", "pip install pillow")
    from PIL import Image

    Image.init()
    try:
        with as_input(path).open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")
            picture, *others = (_read(version, path) for version in _mended(file))
    except Image.DecompressionBombError:
        raise _too_large(path) from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise _unreadable(path, getattr(error, "strerror", None)) from None
    if not all(np.array_equal(picture, other) for other in others):
        raise _unreadable(path)
    return picture


def _mended(file: BinaryIO) -> list[BinaryIO]:
    head = file.read(len(containers.PNG_SIGNATURE))
    if head == containers.PNG_SIGNATURE:
        return [io.BytesIO(containers.bare_png(head + file.read()))]
    if head.startswith(containers.JPEG_SIGNATURE):
        return [io.BytesIO(data) for data in containers.jpeg_endings(head + file.read())]
    return [file]


def _read(file: BinaryIO, path: Path) -> Array:
    from PIL import Image, UnidentifiedImageError

    try:
        image = Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])
    except UnidentifiedImageError:
        file.seek(0)
        if (found := containers.why_unread(file.read(64))) is None:
            raise
        raise _unreadable(path, *found) from None
    if image.width * image.height > limits.MAX_PICTURE_PIXELS:
        raise _too_large(path)
    if _has_raw_deep_planes(image):
        raise _unreadable(path, "Pillow misreads a TIFF with uncompressed planes of 16 bits", containers.CONVERT_IT)
    undoing = _undoing_of_xmp(image)
    image.load()
    pixels = np.asarray(_on_a_ground(_with_8_bits(image, path)))
    is_mirrored, quarters = _UPRIGHT.get(undoing or _orientation(image), (False, 0))
    return np.ascontiguousarray(np.rot90(pixels[:, ::-1] if is_mirrored else pixels, quarters))


def _has_raw_deep_planes(image: Image) -> bool:
    tags = getattr(image, "tag_v2", {})
    has_planes = tags.get(_PLANAR) == _SEPARATE and len(image.getbands()) > 1
    return has_planes and max(tags.get(_BITS, [1])) > 8 and image.info.get("compression") == "raw"


def _undoing_of_xmp(image: Image) -> int:
    """Pillow turns a TIFF as it loads it, and by XMP too, as OpenCV and browsers do not. Give the way back, or 0."""
    if image.format != "TIFF" or _ORIENTATION in getattr(image, "tag_v2", {}):
        return 0
    orientation: int = image.getexif().get(_ORIENTATION, 0)
    return {6: 8, 8: 6}.get(orientation, orientation)


def _orientation(image: Image) -> int:
    from PIL.Image import Exif

    exif = Exif()
    with suppress(SyntaxError, struct.error):  # The pixels are whole all the same.
        exif.load(image.info.get("exif", b""))
    orientation: int = exif.get(_ORIENTATION, 1)
    return orientation


def _with_8_bits(image: Image, path: Path) -> Image:
    """Pillow would clip deeper grey to 255."""
    from PIL.Image import fromarray

    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        message = f"the image {path} has signed or 32-bit samples, whose range is not known"
        raise OptionError(message, "save it with 8 or 16 bits, unsigned")
    if not image.mode.startswith("I"):
        return image
    tags, samples = getattr(image, "tag_v2", {}), np.asarray(image)
    grey = (samples >> (tags.get(_BITS, [16])[0] - 8)).astype(np.uint8)
    if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        grey = 255 - grey
    alpha = np.where(samples == image.info.get("transparency", -1), 0, 255).astype(np.uint8)
    return fromarray(np.stack([grey, alpha], axis=-1))


def _on_a_ground(image: Image) -> Image:
    """Lay what is transparent on white, as PaddleOCR does; or on black, if nothing would show on white."""
    from PIL.Image import alpha_composite, new

    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert("RGBA")
    if image.getbbox() is None:  # Some programs leave an alpha that they do not use at 0.
        return image.convert("RGB")
    on_white = alpha_composite(new("RGBA", image.size, "white"), image)
    if np.asarray(on_white.convert("L")).min() <= _FAINT:
        return on_white.convert("RGB")
    return alpha_composite(new("RGBA", image.size, "black"), image).convert("RGB")


def _unreadable(
    path: Path, cause: str | None = None, hint: str = "a valid JPEG, PNG or other common file"
) -> OptionError:
    cause = cause or "it is damaged, or is not an image"
    return OptionError(f"cannot read the image {path}: {cause}", hint)


def _too_large(path: Path) -> OptionError:
    message = f"the image {path} has more than {limits.MAX_PICTURE_PIXELS:,} pixels, canon's limit"
    return OptionError(message, "scale it down first")
