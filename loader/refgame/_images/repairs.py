"""Mends a JPEG or PNG that lacks only its end marker, and refuses one that is cut short.

libjpeg makes up whatever is missing, and neither OpenCV nor Pillow passes its warning on. But it
stops reading after the last block, so a JPEG is whole if no bytes put after it change its picture.
"""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from functools import partial

import xxhash
from PIL.JpegImagePlugin import JpegImageFile

from .failures import Undecodable, Unreadable, confirmed

_END = b"\xff\xd9"
# Bytes to put after a JPEG. Each would decode to different pixels, if the decoder read that far.
# Within compressed data, JPEG spells the byte FF as FF 00.
_TAILS = (bytes(256), b"\xff\0" * 256, b"\x55" * 256, b"\xb6\xdb\x6d" * 85)
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_RESTART = re.compile(rb"\xff([\xd0-\xd7])")
_SCAN = 0xDA
_FRAMES = (0xC0, 0xC1, 0xC2)
_PROGRESSIVE = 0xC2


def with_end_marker(jpeg: bytes, pixels: int) -> bytes:
    """The file with its marker added. Refuses one that lacks more than that."""
    jpeg = jpeg.rstrip(b"\xff")
    bare = jpeg.rstrip(b"\0")
    if bare.endswith(b"\xff"):
        bare += b"\0"
    scan = _last_scan(bare)
    if scan is None:
        raise Unreadable("the JPEG file is truncated")

    # If the cut is just before a restart marker, libjpeg reads on only when it finds that marker.
    # They count from 0 to 7, and then begin again.
    restarts = _RESTART.findall(bare, scan)
    number = (restarts[-1][0] + 1) % 8 if restarts else 0
    restart = bytes([0xFF, 0xD0 + number])

    def picture(data: bytes, tail: bytes = b"") -> int:
        return confirmed(partial(_digest, data + tail + restart + tail + _END), pixels)

    def always_gives(data: bytes, seen: int) -> bool:
        return all(picture(data, tail) == seen for tail in _TAILS)

    # Zeros at the end may be padding, or data, or one byte of data and then padding.
    for data in dict.fromkeys([bare, jpeg[: len(bare) + 1], jpeg]):
        seen = picture(data)
        if not always_gives(data, seen):
            continue
        # Writers fill unused bits with ones. So a last zero is data only if its last bit matters.
        if data == bare or not always_gives(data[:-1] + b"\1", seen):
            return data + _END
    raise Unreadable("the JPEG file is truncated")


def _last_scan(jpeg: bytes) -> int | None:
    """Where the last scan's data starts, or `None` if whole scans are missing.

    A progressive JPEG sends each channel's 64 coefficients over several scans, some of them a few
    bits at a time. `lacking` holds those whose last bit has not come yet.
    """
    at = 0
    marker = 0
    is_progressive = False
    lacking: set[tuple[int, int]] | None = None
    while found := _SEGMENT.search(jpeg, at):
        marker = found[0][1]
        start = found.end()
        at = start + int.from_bytes(jpeg[start : start + 2], "big")
        body = jpeg[start + 2 : at]
        if marker in _FRAMES:
            is_progressive = marker == _PROGRESSIVE
            lacking = {(channel, k) for channel in body[6::3] for k in range(64)}
        elif marker == _SCAN and lacking and len(body) > 3:
            first, last, bits = body[-3:] if is_progressive else (0, 63, 0)
            if not bits & 0x0F:
                lacking -= {(c, k) for c in body[1:-3:2] for k in range(first, last + 1)}
    return at if marker == _SCAN and lacking == set() and at < len(jpeg) else None


def _digest(jpeg: bytes) -> int:
    try:
        with JpegImageFile(io.BytesIO(jpeg)) as image:
            image.draft("YCbCr", image.size)  # Clipping to RGB could hide a change.
            return xxhash.xxh3_64_intdigest(image.tobytes())
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise Undecodable.of(error, "the JPEG file is truncated") from error


_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_PICTURE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
# Bytes to inflate at a time. They grow at most a thousandfold, which bounds the memory.
_PIECE = 1 << 14


def only_the_picture(png: bytes, also: bytes = b"") -> bytes:
    """Without the chunks that a still picture does not need, but for the one named `also`."""
    kept = (chunk for name, chunk in _chunks(png) if name in _PICTURE_CHUNKS or name == also)
    return b"".join([png[:8], *kept, _PNG_END])


def with_end_chunk(png: bytes, most_bytes: int) -> bytes:
    """Refuses a file that lacks more than that chunk. Its pixels fill at most `most_bytes`."""
    chunks = list(_chunks(png))
    end = 8 + sum(len(chunk) for _, chunk in chunks)
    # A cut file that was padded with zeros may seem to end in a whole chunk, so check its CRC.
    is_whole = _PNG_END.startswith(png[end:].rstrip(b"\0")) and all(
        zlib.crc32(chunk[4:-4]).to_bytes(4, "big") == chunk[-4:] for _, chunk in chunks[-1:]
    )
    stream = b"".join(chunk[8:-4] for name, chunk in chunks if name == b"IDAT")
    if not (is_whole and _stream_ends(stream, most_bytes)):
        raise Unreadable("the PNG file is truncated")
    return png[:end] + _PNG_END


def _chunks(png: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each whole chunk before the end: its name, and all of its bytes."""
    at = 8
    while at + 12 <= len(png):
        length, name = struct.unpack_from(">I4s", png, at)
        if name == b"IEND" or not any(name) or at + 12 + length > len(png):
            return
        yield name, memoryview(png)[at : at + 12 + length]
        at += 12 + length


def _stream_ends(stream: bytes, most_bytes: int) -> bool:
    """Whether the compressed pixels reach their own end, within the size that they may have."""
    inflater = zlib.decompressobj()
    try:
        for at in range(0, len(stream), _PIECE):
            most_bytes -= len(inflater.decompress(stream[at : at + _PIECE]))
            if inflater.eof or most_bytes < 0:
                break
    except zlib.error:
        return False
    return inflater.eof
