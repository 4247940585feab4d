"""The cache's folder: where it is, what is in it, and how large it may grow."""

import json
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import EllipsisType
from typing import NamedTuple

import platformdirs
import xxhash

from ..._errors import OptionError
from ..._options import byte_count
from ..._text import PathLike

VERSION = 1
_OWN_FILE = re.compile(
    r"\.?(?P<entry>v\d+-[0-9a-f]{16})\.(json|rows|index|origins|claims|scan|checked|digests)"
    r"(\.[0-9a-f]{8}\.partial)?"
)
_DEFAULT_LIMIT = "50GB"
_FREE_DISK_TO_LEAVE = 10**9
# What a running job has used this recently is not evicted, or two jobs could evict each other.
IN_USE_SECONDS = 600


class Entry(NamedTuple):
    """Files that differ only in their extension."""

    name: str
    files: list[Path]
    size: int
    last_used: float

    def about(self) -> dict[str, str]:
        """What the entry is of, or nothing if its description is missing or damaged."""
        with suppress(OSError, ValueError, AttributeError, RecursionError):
            about = json.loads(self.files[0].with_name(f"{self.name}.json").read_bytes())
            return {name: str(value) for name, value in about.items()}
        return {}

    def delete(self) -> None:
        for file in self.files:
            file.unlink(missing_ok=True)


@dataclass(frozen=True)
class CacheFolder:
    """A folder of entries, which may take up `limit` bytes."""

    path: Path
    limit: int
    patience: float = 0.25
    """The seconds for which a writer waits for other processes, before it goes on without."""

    @classmethod
    def chosen(
        cls, cache_dir: PathLike | EllipsisType | None = ..., limit: int | str | None = None
    ) -> "CacheFolder | None":
        """The user's cache. `...` asks for the default folder, and `None` for no cache."""
        if limit is None:
            limit = os.environ.get("REFGAME_CACHE_LIMIT") or _DEFAULT_LIMIT
        size = byte_count("the cache's limit", limit)
        if cache_dir is None or sys.platform == "win32":  # The format relies on flock.
            return None
        if cache_dir is ...:
            cache_dir = os.environ.get("REFGAME_CACHE_DIR") or _default_folder()
        if not isinstance(cache_dir, str | os.PathLike) or not os.fspath(cache_dir):
            raise OptionError(f"cache_dir must be a path or None; got {cache_dir!r}")
        return cls(Path(os.path.abspath(os.path.expanduser(cache_dir))), size)

    def base(self, about: dict[str, str]) -> Path:
        """The path, less its extension, of the entry that this describes."""
        return self.path / f"v{VERSION}-{xxhash.xxh3_64_hexdigest(_canonical(about))}"

    def describe(self, about: dict[str, str]) -> None:
        """Writes an entry's description, which also marks it as just used."""
        self.path.mkdir(parents=True, exist_ok=True)
        self.base(about).with_suffix(".json").write_bytes(_canonical(about))

    def entries(self) -> list[Entry]:
        """All that refgame wrote here, the least recently used first."""
        found: dict[str, list[tuple[Path, os.stat_result]]] = {}
        for name, file, status in self._own_files():
            found.setdefault(name, []).append((file, status))
        entries = []
        for name, files in found.items():
            size = sum(status.st_size for _, status in files)
            last_used = max(status.st_mtime for _, status in files)
            entries.append(Entry(name, [file for file, _ in files], size, last_used))
        return sorted(entries, key=lambda entry: entry.last_used)

    def make_room(self, needed: int) -> int:
        """Evicts unused entries as needed, and gives the bytes that may be written now."""
        entries = self.entries()
        used = sum(entry.size for entry in entries)
        for entry in entries:
            if used + needed > self.limit and entry.last_used < time.time() - IN_USE_SECONDS:
                entry.delete()
                used -= entry.size
        if used + needed > self.limit:
            raise OSError(f"it has reached its limit of {self.limit:,} bytes (REFGAME_CACHE_LIMIT)")
        free = shutil.disk_usage(self.path).free - _FREE_DISK_TO_LEAVE
        if free < needed:
            raise OSError("its disk is almost full")
        return min(self.limit - used, free)

    def _own_files(self) -> Iterator[tuple[str, Path, os.stat_result]]:
        with suppress(FileNotFoundError), os.scandir(self.path) as scan:
            for file in scan:
                match = _OWN_FILE.fullmatch(file.name)
                if match:
                    with suppress(FileNotFoundError):  # Another process may be evicting it.
                        yield match["entry"], Path(file.path), file.stat(follow_symlinks=False)


def _canonical(about: dict[str, str]) -> bytes:
    return json.dumps(about, sort_keys=True).encode()


def _default_folder() -> str:
    try:
        return platformdirs.user_cache_dir("refgame")
    except RuntimeError as error:
        raise OptionError(
            "this user has no home folder for the cache: set REFGAME_CACHE_DIR, or pass cache_dir"
        ) from error
