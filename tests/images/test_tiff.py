"""Each way to store a TIFF gives the known picture or a refusal, from each decoder on its own."""

import io
import struct
from itertools import product

import numpy as np
import pytest
import tifffile
from PIL import Image

import refgame as rg
from refgame._images.failures import Unreadable
from refgame._images.header import probe
from refgame._images.opencv import OpenCVDecoder
from refgame._images.pillow import PillowDecoder
from refgame._pixels import row_format
from support.pictures import DECODERS, decode, encode

pytestmark = pytest.mark.filterwarnings("ignore:::PIL")
SIZE = (24, 40)
RGB = np.random.default_rng(0).integers(0, 256, (*SIZE, 3), np.uint8)
GREY = RGB[..., :1]
ALPHA = np.where(RGB[::-1, :, :1] > 60, 255, 0)
STORED = {
    "minisblack": GREY,
    "miniswhite": 255 - GREY,
    "rgb": RGB,
    "separated": np.dstack([255 - RGB, 0 * GREY]),
}
CONTAINERS = [
    {"byteorder": order, "compression": compression, "tile": tile, "bigtiff": big}
    for order, compression, tile, big in product("<>", [None, "zlib"], [None, (16, 16)], [0, 1])
]


def written(array, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, array, **options)
    return file.getvalue()


def variant(colors, dtype, planar=False, extra=None, **options):
    levels = STORED[colors]
    if extra:
        levels = np.dstack([levels * (ALPHA // 255) if extra == "assocalpha" else levels, ALPHA])
    if dtype == "u2":  # The bytes differ, so that a swap shows.
        levels = levels.astype(dtype) * 256 + np.where(levels % 255, levels[::-1] // 4, levels)
    levels = (levels / 255 if dtype[0] == "f" else levels).astype(dtype)
    if levels.shape[2] == 1:
        return written(levels[..., 0], photometric=colors, **options)
    options |= {"planarconfig": 1 + planar, "extrasamples": extra and [extra]}
    return written(np.moveaxis(levels, 2, 0) if planar else levels, photometric=colors, **options)


def readers(data, expected, background=200, shown=True, tolerance=1):
    """The decoders that read it. Each of them must give the picture."""
    wanted, names = row_format(rg.Pixels(expected.shape[:2], background=background)), set()
    for decoder in (OpenCVDecoder(wanted), PillowDecoder(wanted)):
        out = np.zeros((1, *wanted.shape), np.uint8)
        try:
            if decoder.decode({0: probe(data)}, out):
                continue
        except Unreadable:
            continue
        error = np.abs(out[0].transpose(1, 2, 0).astype(int) - expected) * shown
        assert error.max() <= tolerance, (decoder.name, probe(data).tiff)
        names.add(decoder.name)
    return names


@pytest.mark.parametrize("dtype", ["u1", "u2", "f2", "f4", "f8"])
@pytest.mark.parametrize("colors", STORED)
def test_no_layout_gives_wrong_pixels(colors, dtype):
    picture = GREY if colors.startswith("minis") else RGB
    extras = [None, "unspecified", "unassalpha", "assocalpha"]
    for planar, extra, container in product([False, True], extras, CONTAINERS):
        data = variant(colors, dtype, planar, extra, **container)
        if extra in ("unassalpha", "assocalpha"):
            readers(data, np.where(ALPHA, picture, 200))
            readers(data, picture, background=None, shown=ALPHA > 0)
        else:
            readers(data, picture)


@pytest.mark.parametrize(
    ("colors", "dtype", "planar"),
    [
        *product(["minisblack", "miniswhite", "rgb"], ["u1", "u2", "f4", "f8"], [False]),
        *product(["rgb", "separated"], ["u1"], [True]),
        ("rgb", "u2", True),
        ("separated", "u1", False),
    ],
)
def test_the_usual_layouts_are_read(colors, dtype, planar):
    for container in (options for options in CONTAINERS if not options["tile"]):
        data = variant(colors, dtype, planar, **container)
        assert readers(data, GREY if colors.startswith("minis") else RGB), container


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_each_depth_is_turned_upright(dtype):
    data = variant("rgb", dtype, extratags=[(274, "H", 1, 6)])
    assert probe(data).upright_size == SIZE[::-1]
    assert readers(data, np.rot90(RGB, -1))


@pytest.mark.parametrize("colors", ["minisblack", "miniswhite"])
def test_opencv_reads_deep_grey_in_tiles_that_overhang(colors):
    data = variant(colors, "u2", tile=(16, 16), compression="zlib", extratags=[(274, "H", 1, 6)])
    assert "opencv" in readers(data, np.rot90(GREY, -1), tolerance=0)


def packed_grey(bits, colors, planar=1):
    levels = GREY.astype(int) * ((1 << bits) - 1) // 255
    stored = levels if colors else (1 << bits) - 1 - levels
    strip = np.packbits(stored >> np.arange(bits)[::-1] & 1).tobytes()
    tags = {256: SIZE[1], 257: SIZE[0], 258: bits, 259: 1, 262: colors, 273: 8, 277: 1}
    tags |= {278: SIZE[0], 279: len(strip), 284: planar}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    head = b"II*\0" + struct.pack("<I", 8 + len(strip))
    data = head + strip + struct.pack("<H", len(tags)) + entries + bytes(4)
    return data, np.rint(levels * 255 / ((1 << bits) - 1))


@pytest.mark.parametrize("bits", [1, 2, 4, 6, 8, 10, 12, 14])
def test_packed_grey(bits):
    for colors, planar in product([0, 1], [1, 2]):
        readers(*packed_grey(bits, colors, planar))
    assert bool(readers(*packed_grey(bits, 1))) == (bits not in (6, 10, 14))


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "packbits"])
@pytest.mark.parametrize("mode", ["1", "P", "YCbCr"])
def test_other_colour_models(mode, compression):
    image = Image.fromarray(RGB).convert(mode)
    data = encode(image, "TIFF", compression=compression)
    assert readers(data, np.array(image.convert("RGB")), tolerance=2)


@pytest.mark.parametrize("decoder", DECODERS)
def test_a_refusal_names_the_layout(decoder):
    files = [variant("rgb", "f4", planar=True), variant("rgb", "i2"), variant("rgb", "u4")]
    _, outcome = decode(files, rg.Pixels(8), decoder)
    assert "planar, 32-bit floats, 3 to a pixel" in outcome.failed[0]
    assert all("no agreed white level" in outcome.failed[place] for place in (1, 2))


def test_only_tiffs_lose_the_version_under_which_rows_were_cached(tmp_path):
    for name in ("a.png", "b.TIF", "c.tiff"):
        (tmp_path / name).write_bytes(variant("rgb", "u1"))
    source, kept = rg.Catalog.open(tmp_path)._opened.source, []
    for record, key in enumerate(source.table.keys):
        stat = (tmp_path / key).stat()
        released = f"{key}\0{stat.st_size}\0{stat.st_mtime_ns}\0{stat.st_ctime_ns}"
        kept.append(source.version(record).text == released)
    assert kept == [True, False, False]
