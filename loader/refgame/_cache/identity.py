"""Names an image's current contents, without reading them."""

from typing import NamedTuple

import xxhash

from .._catalog.scan import Files
from .._system.stamps import MISSING, wait_a_tick


class Identity(NamedTuple):
    key: int
    seed: int
    """Seeds the row's checksum, so that a row passes only as this image's."""

    @classmethod
    def of(cls, text: str) -> "Identity":
        return cls(*divmod(xxhash.xxh3_128_intdigest(text.encode(errors="surrogateescape")), 2**64))


def identify(files: Files, record: int) -> Identity | None:
    """Call this before reading the image. `None` means that it must not be cached."""
    stamp = files.stamp(record)
    if not stamp.is_settled():
        wait_a_tick()
    if stamp == MISSING or not stamp.is_settled():
        return None
    text = f"{files.scan.table.keys[record]}\0{stamp.size}\0{stamp.modified}\0{stamp.changed}"
    return Identity.of(text)
