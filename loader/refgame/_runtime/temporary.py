"""Room in `$TMPDIR` for what has to be unpacked."""

import shutil
import tempfile
import weakref
from io import FileIO

from .._errors import ReadFault


def nameless_file(owner: object, action: str) -> tuple[FileIO, int]:
    """A file that closes with its owner, and the bytes that it may take: half of what is free."""
    try:
        file = tempfile.TemporaryFile(buffering=0, prefix="refgame-")  # noqa: SIM115
    except OSError as error:  # Whatever its number, the data is not at fault.
        raise ReadFault(f"cannot {action} to $TMPDIR: {error.strerror}") from error
    weakref.finalize(owner, file.close)
    return file, shutil.disk_usage(tempfile.gettempdir()).free // 2
