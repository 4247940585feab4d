"""Tar and Parquet shards of small pictures."""

import io
import tarfile

import torch

import refgame as rg
from support.helpers import as_tensor, picture
from support.pictures import encode


def classes_of(catalog):
    return [catalog.classes[label] for label in catalog.labels]


def assert_pictures(catalog, names):
    """Item i shows `picture(names[i])`."""
    views = {"receiver": "photo", "sender": None, "distractors": "batch"}
    pixels = rg.Pixels((40, 48), dtype=torch.uint8)
    for sender, _, photos, info in rg.GameLoader(catalog, rg.Game(**views), 5, pixels=pixels):
        for images, items in ((sender, info["sender_index"]), (photos, info["candidate_index"])):
            for image, item in zip(images.cpu(), items.tolist(), strict=True):
                assert torch.equal(image, as_tensor(picture(names[item])))


def write_tar(path, members):
    with tarfile.open(path, "w") as tar:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


def png(name):
    return encode(picture(name))


def embedded(names):
    return [{"bytes": png(name), "path": None} for name in names]
