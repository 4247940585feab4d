"""Decodes with Pillow, or with Pillow-SIMD where that has replaced it."""

import io

import numpy as np
from PIL import Image

from .._arrays import Bytes
from .decoder import HostDecoder
from .failures import Undecodable, Unreadable
from .header import Encoded, has_alpha, pillow_reader
from .repairs import only_the_picture
from .resize import FILTERS

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class _WholeFile(io.BytesIO):
    """Reports a truncated file even where a program has set Pillow's `LOAD_TRUNCATED_IMAGES`."""

    reading_pixels = False

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if not data and size and self.reading_pixels:
            raise Unreadable("the file is truncated")
        return data


class PillowDecoder(HostDecoder):
    name = "pillow"

    def picture(self, image: Encoded) -> Bytes:
        return np.asarray(self._opaque(image))

    def _opaque(self, image: Encoded) -> Image.Image:
        picture = upright_picture(image)
        if picture.mode != "RGBA":
            return picture
        if self.row_format.background is not None:
            ground = Image.new("RGBA", picture.size, self.row_format.background)
            picture = Image.alpha_composite(ground, picture)
        return picture.convert("RGB")

    def write_whole(self, image: Encoded, row: Bytes) -> None:
        picture = self._opaque(image)
        # Pillow lacks OpenCV's linear filter, and a very thin image needs a way of its own.
        if self.row_format.resample == "linear" or self.row_format.is_sliver(*picture.size[::-1]):
            self.resizer.write(row, np.asarray(picture))
            return
        placement = self.row_format.place(picture.height, picture.width)
        size = (placement.width, placement.height)
        resized = picture.resize(size, FILTERS[self.row_format.resample])
        self.resizer.write_resized(row, np.asarray(resized), placement)


def upright_picture(image: Encoded) -> Image.Image:
    """The first frame as 8-bit RGB or RGBA."""
    if image.tiff and not image.tiff.suits_pillow:
        raise image.tiff.refusal()
    # Pillow refuses a PNG for a large or damaged chunk that the picture does not need.
    data = only_the_picture(image.data) if image.kind == "PNG" else image.data
    try:
        picture = _loaded(data, image.kind)
        # `exif_transpose` would also obey XMP, which browsers and the other decoders ignore.
        if image.orientation != 1:
            picture = picture.transpose(_UPRIGHT[image.orientation])
        if picture.mode.startswith("I"):
            picture = _from_deep_grey(picture, image.tiff.bits if image.tiff else 16)
        elif image.kind == "PNG" and picture.mode in ("L", "RGB") and has_alpha(picture):
            picture.info["transparency"] = _clear_color(data)
        mode = "RGBA" if has_alpha(picture) else "RGB"
        return picture if picture.mode == mode else picture.convert(mode)
    except Unreadable:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise Undecodable.of(error, str(error)) from error


def _loaded(data: bytes, kind: str) -> Image.Image:
    if kind == "HEIC":  # Its plugin for Pillow hides every fault under `LOAD_TRUNCATED_IMAGES`.
        from pillow_heif import open_heif

        return open_heif(io.BytesIO(data)).to_pillow()
    file = _WholeFile(data)
    picture = pillow_reader(kind)(file)
    file.reading_pixels = True
    picture.load()
    return picture


def _from_deep_grey(picture: Image.Image, bits: int) -> Image.Image:
    # `convert` would clip every level above 255 to white.
    levels = np.asarray(picture)
    grey = Image.fromarray((levels >> (bits - 8)).clip(0, 255).astype(np.uint8))
    if picture.info.get("transparency") is not None:
        grey.putalpha(Image.fromarray(levels != picture.info["transparency"]).convert("L"))
    return grey


def _clear_color(png: bytes) -> int | tuple[int, ...]:
    """Pillow scales pixels to 8 bits, but not always the colour that stands for transparent."""
    bits = png[24]
    at = png.index(b"tRNS")
    samples = np.frombuffer(png, ">u2", png[at - 1] // 2, at + 4).tolist()
    levels = [sample >> 8 if bits == 16 else sample * 255 // (2**bits - 1) for sample in samples]
    return int(levels[0]) if len(levels) == 1 else tuple(levels)
