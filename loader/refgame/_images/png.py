"""Repairs PNG files around their pixels."""

import struct
import zlib
from collections.abc import Iterator

from .failures import Unreadable

_END = b"\0\0\0\0IEND\xaeB`\x82"
_PICTURE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
# Deflate expands at most a thousandfold, so a piece stays small.
_PIECE = 1 << 14


def only_the_picture(png: bytes, also: bytes = b"") -> bytes:
    """Without the chunks that a still picture does not need, but for the one named `also`."""
    kept = (chunk for name, chunk in _chunks(png) if name in _PICTURE_CHUNKS or name == also)
    return b"".join([png[:8], *kept, _END])


def with_end_chunk(png: bytes, most_bytes: int) -> bytes:
    """Refuses a file that lacks more than that chunk. Its pixels fill at most `most_bytes`."""
    chunks = list(_chunks(png))
    end = 8 + sum(len(chunk) for _, chunk in chunks)
    # Zeros that pad a cut file can stand in for the rest of a chunk.
    is_whole = _END.startswith(png[end:].rstrip(b"\0")) and all(
        zlib.crc32(chunk[4:-4]).to_bytes(4, "big") == chunk[-4:] for _, chunk in chunks[-1:]
    )
    stream = b"".join(chunk[8:-4] for name, chunk in chunks if name == b"IDAT")
    if not (is_whole and _stream_ends(stream, most_bytes)):
        raise Unreadable("the PNG file is truncated")
    return png[:end] + _END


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
    inflater = zlib.decompressobj()
    try:
        for at in range(0, len(stream), _PIECE):
            most_bytes -= len(inflater.decompress(stream[at : at + _PIECE]))
            if inflater.eof or most_bytes < 0:
                break
    except zlib.error:
        return False
    return inflater.eof
