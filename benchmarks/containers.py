"""Archives and buckets for the suite `sources`, and a first epoch from a distant bucket."""

import io
import tarfile
import time
import weakref
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import refgame as rg

from .measure import Figure, rate, speedup
from .servers import bucket
from .workload import BATCH_SIZE, GAME, PIXELS, Setting, large_photos

_CLASSES, _DELAY, _PHOTOS, _MOST_ROUNDS = 100, 0.03, 3000, 3
Opener = Callable[..., rg.Catalog]
"""Takes a catalog's options, such as `memory`."""


def as_zip(image: bytes, folder: Path, items: int) -> Opener:
    with zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for key in _keys(items):
            archive.writestr(key, image)
    return partial(rg.Catalog.open, folder / "a.zip")


def as_compressed_tar(image: bytes, folder: Path, items: int) -> Opener:
    with tarfile.open(folder / "a.tar.gz", "w:gz", compresslevel=1) as archive:
        _add(archive, ((key, image) for key in _keys(items)))
    return partial(rg.Catalog.open, folder / "a.tar.gz")


def as_tar_of_tars(image: bytes, folder: Path, items: int) -> Opener:
    with tarfile.open(fileobj=(inner := io.BytesIO()), mode="w") as archive:
        _add(archive, ((f"{i}.png", image) for i in range(items // _CLASSES)))
    with tarfile.open(folder / "a.tar", "w") as archive:
        _add(archive, ((f"n{c:08}.tar", inner.getvalue()) for c in range(_CLASSES)))
    return partial(rg.Catalog.open, folder / "a.tar")


def as_bucket(image: bytes, folder: Path, items: int) -> Opener:
    for path in (folder / "data" / key for key in _keys(items)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(image)
    options = (server := ExitStack()).enter_context(bucket(folder, 0))
    opener = partial(rg.Catalog.open, "s3://bucket/data", storage_options=options)
    weakref.finalize(opener, server.close)
    return opener


def first_epochs(setting: Setting) -> Iterator[Figure]:
    """From opening to the last batch, on photos of ImageNet's size."""
    folder = large_photos(setting)
    photos, root = [folder / key for key in setting.open(folder).keys], setting.scratch / "bucket"
    for item in range(_PHOTOS):
        (folder := root / "data" / f"class{item % 30}").mkdir(parents=True, exist_ok=True)
        (folder / f"{item}.jpg").symlink_to(photos[item % len(photos)])

    def epoch(where: Path | str, **options: Any) -> float:
        began = time.perf_counter()
        catalog = rg.Catalog.open(where, cache_dir=None, **options)
        loader = rg.GameLoader(catalog, GAME, BATCH_SIZE, pixels=PIXELS, device=setting.device)
        with loader:
            assert sum(len(batch.target) for batch in loader) > _PHOTOS - BATCH_SIZE
        return time.perf_counter() - began

    with bucket(root, _DELAY) as options:
        epoch(root / "data")  # Compiles, and reads the files into memory.
        rounds = [
            (epoch(root / "data"), epoch("s3://bucket/data", storage_options=options))
            for _ in range(min(setting.rounds, _MOST_ROUNDS))
        ]
    near, far = map(list, zip(*rounds, strict=True))
    yield rate("first epoch: local files", near, _PHOTOS, "images/s")
    yield rate("first epoch: a bucket 30 ms away", far, _PHOTOS, "images/s")
    yield speedup("first epoch: the bucket, against local files", far, near)


def _keys(items: int) -> Iterator[str]:
    return (f"class{i % _CLASSES}/{i}.png" for i in range(items))


def _add(archive: tarfile.TarFile, files: Iterable[tuple[str, bytes]]) -> None:
    for name, data in files:
        member = tarfile.TarInfo(name)
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
