"""The disk cache's files. Whatever they hold, the right result must come, without an error.

An input's first byte picks the file. The next two give an offset, and the rest is written there.
If the first byte is odd, the file also ends there.
"""

import ctypes
import random
import tempfile
from functools import cache
from pathlib import Path

from PIL import Image

from refgame._pixels import Pixels, row_format
from refgame._rows.build import Resources, Stores
from refgame._rows.disk_cache.folder import CacheFolder
from refgame._runtime.buffers import CPU
from refgame._runtime.stamps import wait_a_tick
from refgame._sources.checking import unreadable
from refgame._sources.files import ImageFiles
from refgame._sources.pinned import PinnedFiles
from refgame._sources.scan import Findings
from refgame._sources.scan_cache import cached_scan
from refgame._table.serialize import table_to_arrays

_FOLDER = tempfile.TemporaryDirectory(prefix="refgame-")
_DATA = Path(_FOLDER.name, "data")
_KINDS = ("index", "origins", "rows", "scan", "checked", "digests", "json")
_ENDS = (b"\0\0" + b"\xff" * 64, b"\x08\0" + bytes(40), b"\x10\0")

SEEDS = [bytes([how]) + end for how in range(2 * len(_KINDS)) for end in _ENDS[how % 2 :][:2]]
SEEDS += [b"\x0d\0\0" + b"[" * 3000]


def _outcome(kind: str, folder: CacheFolder | None) -> object:
    """All that is made from one kind of file. A whole loader would make each input far slower."""
    if kind == "scan":
        table = cached_scan(folder, str(_DATA), "auto", Findings()).table
        return {name: column.tolist() for name, column in table_to_arrays(table).items()}
    records = _source().table.records
    if kind == "checked":
        return unreadable(_source(), folder, records, 1)
    if kind == "digests":
        return PinnedFiles(_source(), folder, 1).digests.tolist()
    if kind == "json":
        for entry in folder.entries() if folder else ():
            assert all(isinstance(value, str) for value in entry.about().values())
        return None
    stores = Stores(_source(), len(records), Resources(threads=1, cache=folder))
    producer = stores.producer(row_format(Pixels.opencv(4)), "opencv", CPU)
    found, errors = stores.on_disk(producer).fill(records)
    return errors, [ctypes.string_at(at, 48) for at in found.addresses.tolist() if at]


@cache
def _source() -> ImageFiles:
    for number, key in enumerate(["a/0.png", "a/1.png", "b/0.png", "b/1.png"]):
        (_DATA / key).parent.mkdir(parents=True, exist_ok=True)
        Image.frombytes("RGB", (4, 4), random.Random(number).randbytes(48)).save(_DATA / key)
    (_DATA / "b/bad.png").write_bytes(b"no image")
    wait_a_tick()
    return ImageFiles(cached_scan(None, str(_DATA), "auto", Findings()), str(_DATA))


@cache
def _sound(kind: str) -> tuple[object, CacheFolder, dict[Path, bytes]]:
    """The outcome without a cache, and a sound cache with its files."""
    _source()
    folder = CacheFolder(Path(_FOLDER.name, kind), 10**9)
    _outcome("scan" if kind == "json" else kind, folder)
    files = {path: path.read_bytes() for path in folder.path.iterdir()}
    assert f".{kind}" in {path.suffix for path in files}
    return _outcome(kind, None), folder, files


def one_input(data: bytes) -> None:
    if len(data) < 3:
        return
    number, is_cut = divmod(data[0] % (2 * len(_KINDS)), 2)
    expected, folder, files = _sound(kind := _KINDS[number])
    for path, content in files.items():
        if path.suffix == f".{kind}":
            at, patch = int.from_bytes(data[1:3], "little") % (len(content) + 1), data[3:]
            content = content[:at] + patch + (b"" if is_cut else content[at + len(patch) :])
        path.unlink()  # Cutting a file short makes some file systems flush it.
        path.write_bytes(content)
    assert _outcome(kind, folder) == expected
