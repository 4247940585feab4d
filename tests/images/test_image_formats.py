"""Rarer formats, files with harmless faults, and files that are cut."""

import io
import struct
import sys
import tarfile
import zlib

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageFile, PngImagePlugin

import refgame as rg
from support.helpers import as_tensor, picture
from support.pictures import (
    DECODERS,
    GREY,
    PICTURE,
    PIXELS,
    decode,
    distance,
    encode,
    folder_of,
    over_background,
    with_alpha,
)

SMALL = picture("cut", (24, 20))


def heic(image, **options):
    file = io.BytesIO()
    pytest.importorskip("pillow_heif").from_pillow(image).save(
        file, quality=95, chroma=444, **options
    )
    return file.getvalue()


def avif(image, **options):
    if ".avif" not in Image.registered_extensions():
        pytest.skip("needs a Pillow with AVIF")
    return encode(image, "AVIF", **options)


def netpbm(image, white, as_text):
    """The file, and the picture that its levels stand for."""
    levels = np.rint(np.array(image) / 255 * white).astype(">u2" if white > 255 else "u1")
    magic = {"L": 5, "RGB": 6}[image.mode] - 3 * as_text
    body = " ".join(map(str, levels.flat)).encode() + b"\n" if as_text else levels.tobytes()
    head = b"P%d\n# 7 8\n%d %d\n%d\n" % (magic, *image.size, white)
    return head + body, Image.fromarray(np.rint(levels / white * 255).astype(np.uint8))


def assert_pictures(pairs, decoder, most=0, mean=255):
    rows, outcome = decode([data for data, _ in pairs], PIXELS, decoder)
    assert not outcome.failed
    for place, (row, (_, expected)) in enumerate(zip(rows, pairs, strict=True)):
        errors = distance(row, as_tensor(expected))
        assert errors.max() <= most, place
        assert errors.mean() <= mean, place


@pytest.mark.parametrize("decoder", DECODERS)
def test_netpbm_with_any_highest_level(decoder):
    whites, bits = (1, 15, 100, 255, 256, 1023, 4095, 65535), GREY.convert("1")
    pairs = [netpbm(i, w, text) for i in (GREY, PICTURE) for w in whites for text in (False, True)]
    text = b"P1 %d %d " % bits.size + bytes(49 - np.array(bits, np.uint8).clip(0, 1).ravel())
    assert_pictures([*pairs, (encode(bits, "PPM"), bits), (text, bits)], decoder, most=1)


def test_netpbm_text_may_end_without_a_line_break_unless_a_digit_could_be_lost():
    files = [b"P2 2 1 255 7 200", b"P2 2 1 255 7\t0", b"P2 2 1 255 7 20"]
    rows, outcome = decode(files, rg.Pixels((1, 2)), "opencv")
    assert rows[:2, 0, 0].tolist() == [[7, 200], [7, 0]]
    assert list(outcome.failed) == [2]


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("write", [avif, heic])
def test_avif_and_heic(decoder, write):
    fine = {"quality": 98, "subsampling": "4:4:4"} if write is avif else {}
    clear, turned = with_alpha(PICTURE), PICTURE.transpose(Image.Transpose.ROTATE_90)
    exif = Image.Exif()
    exif[274] = 6
    pairs = [
        (write(PICTURE, **fine), PICTURE),
        (write(clear, **fine), over_background(clear)),
        (write(turned, exif=exif.tobytes(), **fine), PICTURE),
    ]
    if write is avif:
        pairs.append((avif(PICTURE, save_all=True, append_images=[GREY], **fine), PICTURE))
    assert_pictures(pairs, decoder, most=16, mean=2)


@pytest.mark.parametrize("decoder", DECODERS)
def test_mpo(decoder):
    fine = {"quality": 98, "subsampling": "4:4:4"}
    data = encode(PICTURE, "MPO", save_all=True, append_images=[GREY], **fine)
    assert_pictures([(data, PICTURE)], decoder, most=16, mean=2)


def test_heic_without_its_extra_names_it(monkeypatch):
    data = heic(PICTURE)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert "extra heic" in decode([data], PIXELS, "opencv")[1].failed[0]


def test_the_rarer_extensions_are_listed(tmp_path):
    files = {f"a.{end}": encode(GREY, "PPM") for end in ("pbm", "PGM", "ppm", "pnm")}
    files |= {"b.avif": avif(GREY), "c.heic": heic(GREY), "d.mpo": encode(GREY, "MPO")}
    rows = folder_of(tmp_path, files).load(rg.Pixels(8), device="cpu")
    assert len(rows) == 7


@pytest.mark.filterwarnings("ignore::refgame.RefgameWarning")
@pytest.mark.parametrize("fields", [("jpg", "pgm"), ("rgb.png", "depth.pgm")])
def test_a_netpbm_mask_leaves_a_samples_photo_clear(tmp_path, fields):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for field in fields:
            tar.addfile(tarfile.TarInfo(f"0.{field}"))
    assert list(rg.Catalog.open(tmp_path / "a.tar").keys) == [f"a.tar/0.{fields[0]}"]


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("image", [PICTURE, with_alpha(PICTURE)], ids=["opaque", "alpha"])
def test_a_png_needs_only_its_picture(decoder, image):
    png, text = encode(image), PngImagePlugin.PngInfo()
    text.add_text("note", "x" * 3_000_000, zip=True)
    body = b"p\0\0" + zlib.compress(bytes(200))
    damaged = struct.pack(">I", len(body)) + b"iCCP" + body + bytes(4)
    frames = {"save_all": True, "append_images": [Image.new(image.mode, image.size, "red")] * 2}
    files = [
        encode(image, pnginfo=text),
        encode(image, icc_profile=bytes(3_000_000)),
        png[:33] + damaged + png[33:],
        png[:-12] + damaged + png[-12:],
        png[:-12],
        png[:-12] + bytes(64),
        encode(image, **frames),
        encode(image, default_image=True, **frames),
    ]
    assert_pictures([(data, over_background(image)) for data in files], decoder)


JPEGS = {
    "baseline": encode(SMALL, "JPEG"),
    "grey": encode(SMALL.convert("L"), "JPEG", optimize=True),
    "progressive": encode(SMALL, "JPEG", progressive=True),
    "restarts": encode(SMALL, "JPEG", restart_marker_blocks=1),
    "progressive restarts": encode(SMALL, "JPEG", progressive=True, restart_marker_blocks=2),
}


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("name", JPEGS)
def test_a_jpeg_needs_no_end_marker_and_may_restart_early(decoder, name):
    jpeg = JPEGS[name]
    scan = jpeg.index(b"\xff\xda")
    files = [jpeg, jpeg[:-1], *(jpeg[:-2] + pad for pad in (b"", bytes(64), b"\xff" * 64))]
    files += [jpeg[:at] + b"\xff\xd0" + jpeg[at:] for at in (2, scan)]
    rows, outcome = decode(files, rg.Pixels(SMALL.size[::-1]), decoder)
    assert not outcome.failed
    assert all(torch.equal(row, rows[0]) for row in rows[:5])
    assert distance(rows[5:], rows[0]).mean() < 1  # These may pass to another decoder.


@pytest.mark.parametrize("quality", [75, 100])
def test_a_scan_may_end_in_a_zero_of_its_own(quality):
    flats = (Image.new("RGB", (32, 16), (r, 90, b)) for r in range(0, 256, 9) for b in (0, 70, 200))
    jpeg = next(data for flat in flats if (data := encode(flat, "JPEG", quality=quality))[-3] == 0)
    rows, outcome = decode([jpeg, jpeg[:-2], jpeg[:-2] + bytes(64)], rg.Pixels(16), "opencv")
    assert not outcome.failed
    assert (rows == rows[0]).all()


def in_small_chunks(png):
    start = png.index(b"IDAT") + 4
    stream = png[start:-16]
    chunks = [b"IDAT" + stream[at : at + 100] for at in range(0, len(stream), 100)]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return png[: start - 8] + b"".join(framed) + png[-12:]


# Each with the length of the ending that it can do without.
TO_CUT = {name: (jpeg, 2) for name, jpeg in JPEGS.items()} | {
    "png": (in_small_chunks(encode(SMALL)), 12),
    "alpha png": (encode(with_alpha(SMALL)), 12),
    "ppm": (encode(SMALL, "PPM"), 0),
    "pgm of 10 bits": (netpbm(SMALL.convert("L"), 1023, False)[0], 0),
    "pbm": (encode(SMALL.convert("1"), "PPM"), 0),
}
OPTIONAL = {"avif": avif, "heic": heic}


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("name", [*TO_CUT, *OPTIONAL])
def test_a_file_cut_at_any_length_is_refused(decoder, name, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", decoder == "pillow")
    data, ending = TO_CUT.get(name) or (OPTIONAL[name](SMALL), 0)
    _, outcome = decode([data[:length] for length in range(len(data) + 1)], rg.Pixels(4), decoder)
    read = [length for length in range(len(data) + 1) if length not in outcome.failed]
    assert read == list(range(len(data) - ending, len(data) + 1))


@pytest.mark.parametrize("name", [*JPEGS, "png"])
def test_padding_does_not_make_a_cut_file_whole(name):
    data, ending = TO_CUT[name]
    files = [data[:length] + bytes(2000) for length in range(len(data[:-ending].rstrip(b"\0")))]
    rows, outcome = decode([*files, data], rg.Pixels(SMALL.size[::-1]), "opencv")
    read = [length for length in range(len(files)) if length not in outcome.failed]
    # One zero can end the last block of colour, and the result is then a sound JPEG to the bit.
    assert len(read) <= (2 if name in ("baseline", "restarts") else 0)
    for length in read:
        changed = rows[length] != rows[-1]
        changed[:, 15:, 15:] = False
        assert not changed.any()


def sixteen_bits(extension, image, scale):
    return cv2.imencode(extension, np.array(image).astype(np.uint16) * scale)[1].tobytes()


@pytest.mark.parametrize(
    ("extension", "image", "scale"), [(".png", GREY, 4), (".tiff", PICTURE, 16), (".pgm", GREY, 1)]
)
def test_few_bits_in_sixteen_warn_once(tmp_path, extension, image, scale):
    files = {f"{n}{extension}": sixteen_bits(extension, image, scale) for n in range(40)}
    catalog, pixels = folder_of(tmp_path, files), rg.Pixels(32, fit="pad", background=200)
    with pytest.warns(rg.RefgameWarning, match="at most 12 of its 16 bits") as caught:
        list(rg.GameLoader(catalog, rg.Game(distractors="any"), 4, pixels=pixels))
    assert len(caught) == 1
    with pytest.warns(rg.RefgameWarning, match="at most 12 of its 16 bits") as caught:
        rg.Catalog.open(tmp_path, on_error="skip")
    assert len(caught) == 1


def test_full_black_or_8_bit_pictures_are_not_called_dim():
    files = [sixteen_bits(".png", GREY, scale) for scale in (257, 0)]
    assert not decode([*files, encode(GREY.point(lambda v: v // 32))], PIXELS, "opencv")[1].dim
