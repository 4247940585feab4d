"""Data sets as archives, and what they must open to."""

import io
import tarfile
import zipfile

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
