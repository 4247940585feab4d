"""Data sets as archives, and what they must open to."""

import io
import tarfile
import zipfile

import pytest
import torch

import refgame as rg
from support.helpers import picture

PIXELS = rg.Pixels(16)
PETS = [f"{name}/{i}.png" for name in ("cat", "dog", "fox") for i in range(3)]


def png(name):
    picture(name).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def images(keys, prefix=""):
    return {prefix + key: png(key) for key in keys}


def samples(first, count=4):
    numbers = range(first, first + count)
    return {
        f"{i}.{f}": v for i in numbers for f, v in (("png", png(str(i))), ("cls", b"%d" % (i % 2)))
    }


def write(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


def tarred(files, compression=""):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def assert_same_items(catalog, expected, keys=True):
    assert catalog.classes == expected.classes
    assert not keys or list(catalog.keys) == list(expected.keys)
    assert catalog.splits.keys() == expected.splits.keys()
    for name in ("labels", "views", "instances"):
        assert getattr(catalog, name).tolist() == getattr(expected, name).tolist()
    assert torch.equal(catalog.load(PIXELS), expected.load(PIXELS))


def parquet_file():
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    cells = [{"bytes": png(key), "path": key} for key in PETS]
    table = pyarrow.table({"image": cells, "label": [key[:3] for key in PETS]})
    parquet.write_table(table, file := io.BytesIO(), row_group_size=4)
    return {"a.parquet": file.getvalue()}


def shards(compression):
    fields = [{f"{n}.png": png(key), f"{n}.cls": key[:3].encode()} for n, key in enumerate(PETS)]
    parts = ({k: v for one in part for k, v in one.items()} for part in (fields[:4], fields[4:]))
    return {f"s-{n}.tar": tarred(part, compression) for n, part in enumerate(parts)}


LISTING = "\n".join(["path,class", *(f"../{key},{key[:3]}" for key in PETS)]).encode()
FORMS = {
    "folder": ("", lambda: images(PETS)),
    "manifest": ("lists/a.csv", lambda: images(PETS) | {"lists/a.csv": LISTING}),
    "zip": ("a.zip", lambda: {"a.zip": zipped(images(PETS, "pets/"))}),
    "tarred folder": ("a.tar", lambda: {"a.tar": tarred(images(PETS))}),
    "shards": ("", lambda: shards("")),
    "compressed shards": ("", lambda: shards("gz")),
    "parquet": ("a.parquet", parquet_file),
}
