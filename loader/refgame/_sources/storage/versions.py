"""The version of a record that a file of any place holds."""

import os

from ..._runtime.stamps import MISSING, Stamp, Version, stamp_of, wait_a_tick


def file_version(path: str | os.PathLike[str], stamp: Stamp | None = None) -> Version | None:
    """With the inode in its text, as no root is known under which to look for renames."""
    stamp = stamp or stamp_of(path)
    if not stamp.is_settled():
        wait_a_tick()
    if stamp == MISSING or not stamp.is_settled():
        return None
    return Version("\0".join(map(str, (os.fspath(path), *stamp))))
