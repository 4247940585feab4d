"""Whether each kind of source stays linear: opening it and reading it once, at two sizes.

A ratio of 1 is linear, as every figure is for one item.
"""

import io
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import refgame as rg

from . import containers
from .containers import Opener
from .measure import Figure, duration, in_new_process
from .processes import private_bytes
from .workload import Setting

_SIZES, _WARM_UP_SIZE = (10_000, 100_000), 200
_SIDE, _CLASSES = 8, 100


def _png() -> bytes:
    Image.new("RGB", (_SIDE, _SIDE), "teal").save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _own_dataset(folder: Path, items: int) -> Opener:
    image = np.full((_SIDE, _SIDE, 3), 128, np.uint8)
    return partial(rg.Catalog.from_dataset, [(image, i % _CLASSES) for i in range(items)])


def _hugging_face(folder: Path, items: int) -> Opener:
    import datasets

    columns = {"image": [_png()] * items, "label": np.arange(items) % _CLASSES}
    table = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
    return partial(rg.Catalog.from_dataset, table.shuffle(seed=0))


def _array_file(suffix: str, folder: Path, items: int) -> Opener:
    rows = np.random.default_rng(0).integers(0, 256, (items, _SIDE, _SIDE, 3), np.uint8)
    arrays: dict[str, Any] = {"images": rows, "labels": np.arange(items) % _CLASSES}
    path = folder / f"images.{suffix}"
    if suffix == "npy":
        for name, array in arrays.items():
            np.save(folder / name, array)
    elif suffix.endswith("npz"):
        (np.savez if suffix == "npz" else np.savez_compressed)(path, **arrays)
    elif suffix == "pt":
        torch.save({name: torch.from_numpy(array) for name, array in arrays.items()}, path)
    elif suffix == "h5":
        with import_module("h5py").File(path, "w") as file:
            file.update(arrays)
    else:
        import_module("safetensors.numpy").save_file(arrays, path)
    return partial(rg.Catalog.open, path)


# Each writes that many items into the folder. The text is a package that it needs.
SOURCES: dict[str, tuple[Callable[[Path, int], Opener], str]] = {
    "own data set": (_own_dataset, "torch"),
    "Hugging Face": (_hugging_face, "datasets"),
    "zip": (partial(containers.as_zip, _png()), "zlib"),
    "compressed tar": (partial(containers.as_compressed_tar, _png()), "zlib"),
    "tar of class tars": (partial(containers.as_tar_of_tars, _png()), "tarfile"),
    "bucket": (partial(containers.as_bucket, _png()), "s3fs"),
    ".npy": (partial(_array_file, "npy"), "numpy"),
    ".npz": (partial(_array_file, "npz"), "numpy"),
    "compressed .npz": (partial(_array_file, "packed.npz"), "numpy"),
    "HDF5": (partial(_array_file, "h5"), "h5py"),
    ".pt": (partial(_array_file, "pt"), "torch"),
    "safetensors": (partial(_array_file, "safetensors"), "safetensors"),
}


def run(setting: Setting) -> Iterator[Figure]:
    if find_spec("s3fs"):
        yield from containers.first_epochs(setting)
    for name, (_, package) in SOURCES.items():
        if not find_spec(package):
            continue
        small, large = (in_new_process(_costs, name, n, setting.scratch) for n in _SIZES)
        title = f"{name}, {_SIZES[1]:,} items"
        yield duration(f"{title}: opening, for each", [large[0]], "µs")
        yield duration(f"{title}: reading, for each", [large[1]], "µs")
        yield Figure(f"{title}: memory, for each", [large[2]], "B")
        for what, few, many in zip(("opening", "reading", "memory"), small, large, strict=True):
            yield Figure(f"{title}: {what}, against {_SIZES[0]:,}", [many / few], "x")


def _costs(name: str, items: int, scratch: Path) -> tuple[float, float, float]:
    _measure(name, _WARM_UP_SIZE, scratch)  # Imports and compiles.
    return _measure(name, items, scratch)


def _measure(name: str, items: int, scratch: Path) -> tuple[float, float, float]:
    """For each item: the seconds to open and to read, and the bytes that are held afterwards."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        opener = SOURCES[name][0](Path(folder), items)
        before, began = private_bytes(), time.perf_counter()
        catalog = opener(memory=0, cache_dir=None)
        opened = time.perf_counter()
        seen = sum(len(rows) for _, rows in catalog.batches(256, pixels=rg.Pixels(_SIDE)))
        ended, held = time.perf_counter(), max(1, private_bytes() - before)
    assert seen == items
    return (opened - began) / items, (ended - opened) / items, held / items
