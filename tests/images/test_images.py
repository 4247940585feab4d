"""Every ordinary file gives the picture that a viewer shows, from every decoder."""

import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

import refgame as rg
from support.helpers import as_tensor
from support.pictures import (
    DECODERS,
    FEW,
    GREY,
    PICTURE,
    PIXELS,
    decode,
    distance,
    encode,
    fitted,
    folder_of,
    over_background,
    with_alpha,
)

LOSSLESS = {"lossless": True, "exact": True}
FINE = {"quality": 98, "subsampling": 0}


def opencv_file(extension, image, scale, dtype):
    levels = np.array(image).astype(dtype) * scale
    return cv2.imencode(extension, levels[..., ::-1] if levels.ndim == 3 else levels)[1].tobytes()


def one_colour_clear():
    image = FEW.copy()
    image.info["transparency"] = 3
    return image


def ycck():
    """Adobe's YCCK is YCbCr of the inks, with an inverted black. Pillow inverts all four."""
    inks = ImageOps.invert(PICTURE).convert("YCbCr").split()
    planes = [*map(ImageOps.invert, inks), Image.new("L", PICTURE.size)]
    data = bytearray(encode(Image.merge("CMYK", planes), "JPEG", **FINE))
    data[data.index(b"Adobe") + 11] = 2
    return bytes(data)


FILES = {
    "progressive": (encode(PICTURE, "JPEG", progressive=True, **FINE), PICTURE),
    "grey jpeg": (encode(GREY, "JPEG", **FINE), GREY),
    "cmyk": (encode(PICTURE.convert("CMYK"), "JPEG", **FINE), PICTURE),
    "ycck": (ycck(), PICTURE),
    "grey png": (encode(GREY), GREY),
    "1 bit": (encode(GREY.convert("1")), GREY.convert("1")),
    "palette": (encode(FEW), FEW),
    "16-bit grey": (opencv_file(".png", GREY, 257, np.uint16), GREY),
    "16-bit colour": (opencv_file(".png", PICTURE, 257, np.uint16), PICTURE),
    "16-bit tiff": (opencv_file(".tiff", GREY, 257, np.uint16), GREY),
    "float tiff": (encode(Image.fromarray(np.array(GREY, np.float32) / 255), "TIFF"), GREY),
    "alpha": (encode(with_alpha(PICTURE)), over_background(with_alpha(PICTURE))),
    "grey alpha": (encode(with_alpha(GREY)), over_background(with_alpha(GREY))),
    "clear colour": (encode(one_colour_clear()), over_background(one_colour_clear())),
    "webp": (encode(PICTURE, "WEBP", **LOSSLESS), PICTURE),
    "webp alpha": (
        encode(with_alpha(PICTURE), "WEBP", **LOSSLESS),
        over_background(with_alpha(PICTURE)),
    ),
    "bmp": (encode(PICTURE, "BMP"), PICTURE),
    "tiff": (encode(PICTURE, "TIFF", compression="tiff_lzw"), PICTURE),
    "tiff alpha": (encode(with_alpha(PICTURE), "TIFF"), over_background(with_alpha(PICTURE))),
    "cmyk tiff": (encode(PICTURE.convert("CMYK"), "TIFF"), PICTURE),
    "gif": (encode(FEW, "GIF"), FEW),
    "clear gif": (encode(one_colour_clear(), "GIF"), over_background(one_colour_clear())),
    "animation": (encode(FEW, "GIF", save_all=True, append_images=[GREY]), FEW),
}


@pytest.mark.parametrize("decoder", DECODERS)
def test_every_ordinary_kind_of_file(decoder):
    rows, outcome = decode([data for data, _ in FILES.values()], PIXELS, decoder)
    assert not outcome.failed
    for row, (name, (data, expected)) in zip(rows, FILES.items(), strict=True):
        tolerance = 6 if data.startswith(b"\xff\xd8") else 0
        assert distance(row, as_tensor(expected)).max() <= tolerance, name


@pytest.mark.parametrize(
    ("bits", "color_type", "clear", "other"),
    [(4, 0, [7], b"\x73"), (16, 2, [0x8001, 0x4002, 3], bytes.fromhex("800140020003" + "33" * 6))],
)
def test_a_clear_colour_of_any_depth(bits, color_type, clear, other):
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", 2, 1, bits, color_type, 0, 0, 0),
        b"tRNS": struct.pack(f">{len(clear)}H", *clear),
        b"IDAT": zlib.compress(b"\0" + other),
        b"IEND": b"",
    }
    data = b"\x89PNG\r\n\x1a\n"
    for name, body in chunks.items():
        data += (
            struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        )
    rows, _ = decode([data], rg.Pixels((1, 2), background=200), "opencv")
    assert rows[0, :, 0].tolist() == [[200, 0x33]] * 3


def oriented(orientation, kind):
    """A file that a viewer shows as `PICTURE`."""
    undo = {6: 8, 8: 6}.get(orientation, orientation)
    stored, exif = PICTURE.copy(), Image.Exif()
    stored.getexif()[274], exif[274] = undo, orientation
    options = {"JPEG": FINE, "WEBP": LOSSLESS}.get(kind, {})
    return encode(
        Image.fromarray(np.array(ImageOps.exif_transpose(stored))), kind, exif=exif, **options
    )


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
def test_exif_turns_the_picture(decoder, kind, fit):
    pixels = rg.Pixels(48, fit=fit)
    rows, _ = decode([oriented(number, kind) for number in range(1, 9)], pixels, decoder)
    assert distance(rows, fitted(PICTURE, pixels)).mean(dim=(1, 2, 3)).max() < 1.5


@pytest.mark.parametrize("decoder", DECODERS)
def test_decoders_agree_on_odd_metadata(decoder):
    exif = Image.Exif()
    exif[274] = 6
    blocks = [b"Exif\0\0garbage", b"Exif\0\0II*\0", exif.tobytes()[:-6]]
    files = [encode(PICTURE, "JPEG", exif=block) for block in blocks]
    files.append(encode(PICTURE, "JPEG", xmp=b'<x tiff:Orientation="6"/>'))
    pixels = rg.Pixels(48, fit="crop")
    rows, outcome = decode(files, pixels, decoder)
    assert not outcome.failed
    assert distance(rows, decode(files, pixels, "opencv")[0]).mean() < 0.5


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("lenient_pillow", [False, True])
def test_a_truncated_file_is_never_half_filled(decoder, lenient_pillow, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient_pillow)
    whole = {name: data for name, (data, _) in FILES.items() if name != "animation"}
    cut = {(name, n): data[: len(data) * n // 8] for name, data in whole.items() for n in (1, 4, 7)}
    _, outcome = decode(list(cut.values()), PIXELS, decoder)
    assert [name for place, name in enumerate(cut) if place not in outcome.failed] == []


def claiming_size(kind, side):
    data = bytearray(encode(GREY, kind))
    if kind == "PNG":
        struct.pack_into(">II", data, 16, side, side)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    elif kind == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    elif kind == "GIF":
        struct.pack_into("<HH", data, 6, side, side)
    else:
        struct.pack_into("<II", data, 18, side, side)
    return bytes(data)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "BMP"])
def test_a_huge_image_is_refused_from_its_header(kind):
    _, outcome = decode([claiming_size(kind, 30_000)], PIXELS, "opencv")
    assert outcome.failed == {0: "it has 30000 x 30000 pixels, and the limit is 500,000,000"}


@pytest.mark.parametrize(
    "levels", [np.full((4, 4), 300.0, np.float32), np.full((4, 4), 9, np.int32)]
)
def test_numbers_with_no_white_level_are_refused(levels):
    _, outcome = decode([encode(Image.fromarray(levels), "TIFF")], PIXELS, "opencv")
    assert "no agreed white level" in outcome.failed[0]


def test_content_decides_and_fallbacks_are_counted(tmp_path):
    files = {"a.JPEG": FILES["alpha"][0], "b.png": FILES["cmyk"][0], "c.Gif": FILES["bmp"][0]}
    game = rg.Game(3, distractors="any")
    loader = rg.GameLoader(folder_of(tmp_path, files), game, 3, decoder="opencv")
    list(loader)
    assert (loader.stats.decoded, loader.stats.fallbacks) == (3, 1)


def test_dropping_alpha_is_refused_if_that_hides_a_picture(tmp_path):
    strokes = Image.new("RGBA", PICTURE.size)
    strokes.putalpha(GREY.point(lambda level: 255 * (level > 150)))
    catalog = folder_of(tmp_path, {f"{n}.png": encode(strokes) for n in range(20)})
    for _ in range(2):  # No blank row is kept for the second try.
        with pytest.raises(rg.ImageError, match=r"\.png: it is drawn in its alpha channel"):
            catalog.load(rg.Pixels.opencv(8))
    assert catalog.load(rg.Pixels.opencv(8, background=255)).std() > 10
    assert not decode([FILES["alpha"][0]], rg.Pixels.opencv(8), "opencv")[1].failed
