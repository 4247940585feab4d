"""The disk cache's files. Whatever they hold, a loader must give the right batch without an error.

An input's first byte picks the file. The next two give an offset, and the rest is written there.
If the first byte is odd, the file also ends there.
"""

import random
import tempfile
from contextlib import redirect_stderr
from functools import cache
from io import StringIO
from pathlib import Path

from PIL import Image

import refgame as rg
from refgame._cache.folder import CacheFolder
from refgame._serving import Served
from refgame._system.stamps import wait_a_tick

_FOLDER = tempfile.TemporaryDirectory(prefix="refgame-")
_DATA, _CACHE = Path(_FOLDER.name, "data"), Path(_FOLDER.name, "cache")
_KINDS = ("index", "origins", "rows", "scan", "checked", "digests", "json")
_ENDS = (b"\0\0" + b"\xff" * 64, b"\x08\0" + bytes(40), b"\x10\0")

SEEDS = [bytes([how]) + end for how in range(2 * len(_KINDS)) for end in _ENDS[how % 2 :][:2]]
SEEDS += [b"\x0d\0\0" + b"[" * 3000]


def _outcome(cache_dir: Path | None) -> list[object]:
    with redirect_stderr(StringIO()):
        catalog = rg.Catalog.open(_DATA, cache_dir=cache_dir, on_error="skip", threads=1)
    game, pixels = rg.Game(distractors="batch"), rg.Pixels.opencv(4)
    with rg.GameLoader(catalog, game, 4, pixels=pixels, device="cpu") as loader:
        with loader.paused():  # No helper may write to the cache during the next input.
            batch = loader.batch(0)
        tensors = [batch.sender, batch.target, batch.candidates, *batch.info.values()]
    digests = Served(catalog, "opencv", "cpu").digests
    return [list(catalog.keys), catalog.classes, digests.tolist(), *(t.tolist() for t in tensors)]


@cache
def _sound() -> tuple[list[object], dict[Path, bytes]]:
    """The outcome without a cache, and a sound cache's files."""
    for number, key in enumerate(["a/0.png", "a/1.png", "b/0.png", "b/1.png"]):
        (_DATA / key).parent.mkdir(parents=True, exist_ok=True)
        Image.frombytes("RGB", (4, 4), random.Random(number).randbytes(48)).save(_DATA / key)
    (_DATA / "b/bad.png").write_bytes(b"no image")
    wait_a_tick()
    _outcome(_CACHE)
    files = {path: path.read_bytes() for path in _CACHE.iterdir()}
    assert {path.suffix[1:] for path in files} == set(_KINDS)
    return _outcome(None), files


def one_input(data: bytes) -> None:
    if len(data) < 3:
        return
    expected, files = _sound()
    kind, is_cut = divmod(data[0] % (2 * len(_KINDS)), 2)
    for path, content in files.items():
        if path.suffix[1:] == _KINDS[kind]:
            at, patch = int.from_bytes(data[1:3], "little") % (len(content) + 1), data[3:]
            content = content[:at] + patch + (b"" if is_cut else content[at + len(patch) :])
        path.write_bytes(content)
    for entry in CacheFolder(_CACHE, 10**9).entries():
        entry.about()
    assert _outcome(_CACHE) == expected
