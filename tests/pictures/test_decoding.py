import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import canon
from canon.pictures.decoding import decode
from tests.pictures.test_commands import MODEL, command

COLOUR = (200, 100, 50)
NOISE = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)
INK = NOISE[..., 0] > 180
TURNED_BY_XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def read_back(path, image, **settings):
    image.save(path, **settings)
    return decode(path)


def raw_tiff(samples, tags):
    """Give an uncompressed TIFF of 2 by 2 pixels, in one strip."""
    entries = {256: 2, 257: 2, 273: 8, 278: 2, 279: len(samples)} | tags
    directory = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in sorted(entries.items()))
    return (
        b"II*\0"
        + struct.pack("<I", 8 + len(samples))
        + samples
        + struct.pack("<H", len(entries))
        + directory
        + bytes(4)
    )


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "gif", "tiff", "webp", "ppm"])
def test_common_formats(tmp_path, suffix):
    Image.new("RGB", (5, 4), COLOUR).save(tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(decode(tmp_path / f"a.{suffix}"), np.full((4, 5, 3), COLOUR), atol=2)


@pytest.mark.parametrize(
    ("image", "pixel"),
    [
        (Image.new("L", (2, 2), 9), (9, 9, 9)),
        (Image.new("1", (2, 2), 1), (255, 255, 255)),
        (Image.new("LA", (2, 2), (9, 0)), (9, 9, 9)),
        (Image.new("RGBA", (2, 2), (*COLOUR, 255)), COLOUR),
        (Image.new("RGB", (2, 2), COLOUR).quantize(), COLOUR),
        (Image.new("I;16", (2, 2), 0x1234), (0x12, 0x12, 0x12)),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, image, pixel):
    image.save(tmp_path / "a.png")
    picture = decode(tmp_path / "a.png")
    assert (picture.dtype, picture.tolist()) == (np.uint8, [[list(pixel)] * 2] * 2)


@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (100, 255), (255, 0)])
@pytest.mark.parametrize(
    "kind", ["RGBA.png", "LA.png", "RGBA.webp", "RGBA.tif", "RGBA.gif", "P.png", "P.gif", "L.png", "RGB.png", "I.png"]
)
def test_text_on_a_clear_ground_stays_legible(tmp_path, kind, ink, ground):
    mode, settings = kind.split(".")[0], {"lossless": True}
    # Wherever the format lets it, what is clear has the colour of the ink.
    image = Image.new("L", INK.shape[::-1], ink)
    if mode == "P":
        image, settings = Image.fromarray(INK.astype(np.uint8)), {"transparency": 0}
        image.putpalette([ink] * 6)
    elif mode.endswith("A"):
        image = image.convert(mode)
        image.putalpha(Image.fromarray(INK))
    elif mode == "I":
        image, settings = Image.fromarray(np.where(INK, ink * 257, 7).astype(np.uint16)), {"transparency": 7}
    else:
        image = Image.fromarray(np.where(INK, ink, 7).astype(np.uint8)).convert(mode)
        settings = {"transparency": 7 if mode == "L" else (7, 7, 7)}
    picture = read_back(tmp_path / kind, image, **settings)
    np.testing.assert_array_equal(picture, np.stack([np.where(INK, ink, ground)] * 3, axis=-1))


def test_what_is_partly_clear_is_blended_with_white_as_paddleocr_does(tmp_path):
    alpha = NOISE[::-1, :, :1]
    picture = read_back(tmp_path / "a.png", Image.fromarray(np.dstack([NOISE, alpha])))
    np.testing.assert_allclose(picture, 255 * (1 - alpha / 255) + NOISE * (alpha / 255), atol=0.51)


@pytest.mark.parametrize("suffix", ["png", "webp", "tif"])
def test_a_photograph_is_turned_upright(tmp_path, suffix):
    across = NOISE.transpose(1, 0, 2)
    upright = [NOISE, NOISE[:, ::-1], NOISE[::-1, ::-1], NOISE[::-1], across, across[:, ::-1], across[::-1, ::-1]]
    for orientation, want in enumerate([*upright, across[::-1]], 1):
        exif = Image.Exif()
        exif[0x0112] = orientation
        picture = read_back(tmp_path / f"a.{suffix}", Image.fromarray(NOISE), exif=exif, lossless=True)
        np.testing.assert_array_equal(picture, want)


def png_text(key, text):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt(key, text, zip=True)
    return chunks


@pytest.mark.parametrize(
    ("suffix", "settings"),
    [
        ("jpg", {"xmp": TURNED_BY_XMP}),
        ("webp", {"xmp": TURNED_BY_XMP}),
        ("tif", {"tiffinfo": {700: TURNED_BY_XMP}}),
        ("png", {"pnginfo": png_text("XML:com.adobe.xmp", TURNED_BY_XMP.decode())}),
        ("png", {"pnginfo": png_text("XML:com.adobe.xmp", "x" * 3_000_000)}),
        ("png", {"icc_profile": bytes(3_000_000)}),
        ("jpg", {"exif": b"Exif\0\0no directory"}),
        ("png", {"exif": b"Exif\0\0II*"}),
    ],
)
def test_metadata_that_opencv_passes_over_changes_nothing(tmp_path, suffix, settings):
    path, image = tmp_path / f"a.{suffix}", Image.fromarray(NOISE)
    np.testing.assert_array_equal(read_back(path, image, **settings), read_back(path, image))


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_no_orientation_in_xmp_turns_a_tiff(tmp_path, orientation, mode, compression):
    path, image = tmp_path / "a.tif", Image.fromarray(NOISE).convert(mode)
    tags = {700: TURNED_BY_XMP.replace(b"6", b"%d" % orientation)}
    np.testing.assert_array_equal(read_back(path, image, tiffinfo=tags, compression=compression), image.convert("RGB"))


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(tmp_path, progressive):
    path = tmp_path / "a.jpg"
    want, data = read_back(path, Image.fromarray(NOISE), progressive=progressive), path.read_bytes()
    for whole in (data[:-2], data[:-1], data + b"a trailer"):
        path.write_bytes(whole)
        np.testing.assert_array_equal(decode(path), want)
    path.write_bytes(data[:-40])
    with pytest.raises(canon.CanonError, match="damaged"):
        decode(path)


@pytest.mark.parametrize(
    ("bits", "photometric", "samples"),
    [(16, 0, "ffff 00ef ff7f 0000"), (16, 1, "0000 0010 0080 ffff"), (12, 1, "000100 800fff"), (8, 0, "ff ef 7f 00")],
)
def test_a_grey_tiff_has_its_own_depth_and_polarity(tmp_path, bits, photometric, samples):
    (tmp_path / "a.tif").write_bytes(raw_tiff(bytes.fromhex(samples), {258: bits, 262: photometric}))
    assert decode(tmp_path / "a.tif")[..., 0].tolist() == [[0, 16], [128, 255]]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.HEIC", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "is a HEIC"),
        ("a.jpg", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "is a HEIC"),
        ("a.avif", b"\0\0\0\x18ftypavif\0\0\0\0mif1avif", "AVIF"),
        ("a.jxl", b"\xff\x0a\0\0", "JPEG XL"),
        ("a.png", b"%PDF-1.7", "is a PDF"),
        ("a.tif", raw_tiff(bytes(24), {258: 16, 262: 2, 277: 3, 284: 2}), "planes of 16 bits"),
        ("a.tif", raw_tiff(bytes(48), {258: 32, 262: 2, 277: 3, 339: 3}), "kind of TIFF"),
    ],
    ids=range(7),
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    assert cause in command("run", MODEL, "--input", f"image={tmp_path / name}", status=1)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "TIFF", "BMP", "WEBP"])
def test_a_damaged_picture_is_named_or_still_read(tmp_path, kind):
    rng, whole = np.random.default_rng(0), io.BytesIO()
    Image.fromarray(rng.integers(0, 256, (20, 20, 3), np.uint8)).save(whole, kind)
    path = tmp_path / "hurt.png"
    path.write_bytes(whole.getvalue()[: whole.tell() // 2])
    with pytest.raises(canon.CanonError, match=r"hurt\.png: it is damaged"):
        decode(path)
    for _ in range(30):
        data = bytearray(whole.getvalue())
        data[rng.integers(150)] = rng.integers(256)
        path.write_bytes(data)
        try:
            assert decode(path).shape[2] == 3
        except canon.CanonError as error:
            assert "hurt.png" in error.message


@pytest.mark.parametrize("side", [9_000, 11_000, 100_000])
def test_a_huge_picture_is_refused_by_its_header(tmp_path, side):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(canon.CanonError, match="more than 80,000,000 pixels"):
        decode(tmp_path / "a.png")
