"""Zip files, compressed tar files and tarred folders, against the same files extracted."""

import gzip
import io
import os
import pickle
import shutil
import struct
import subprocess
import tarfile
import time
import zipfile

import pytest
import torch
from PIL import Image

import refgame as rg
from refgame._sources.storage import scratch
from support.archives import (
    PETS,
    PIXELS,
    assert_same_items,
    images,
    png,
    samples,
    tarred,
    write,
    zipped,
)

LAYOUTS = {
    "folders": PETS,
    "splits": [f"{split}/{key}" for split in ("train", "val") for key in PETS],
    "one split": [f"train/{key}" for key in PETS],
    "paired": [f"c{c}/{i}_{end}.png" for c in (0, 1) for i in (0, 1) for end in ("img", "ske")],
    "sketchy": [f"photo/{key}" for key in PETS] + ["sketch/cat/0-1.png", "sketch/dog/2-1.png"],
}
ARCHIVERS = {
    "a.zip": zipped,
    "stored.ZIP": lambda files: zipped(files, zipfile.ZIP_STORED),
    "a.tar": tarred,
    "a.tgz": lambda files: tarred(files, "gz"),
}
needs_tar = pytest.mark.skipif(not shutil.which("tar"), reason="needs tar")


def opened(root, files, name="", **options):
    return rg.Catalog.open(write(root, files) / name, **options)


@pytest.fixture
def pets(tmp_path_factory):
    return opened(tmp_path_factory.mktemp("pets"), images(PETS))


@pytest.mark.parametrize("wrapper", ["", "data/", "./home/data/"])
@pytest.mark.parametrize("name", ARCHIVERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_archive_opens_as_its_folder_does(tmp_path, layout, name, wrapper):
    folder = opened(tmp_path / "folder", images(LAYOUTS[layout]))
    files = images(LAYOUTS[layout][::-1], wrapper) | {"__MACOSX/x/._0.png": b"?", "README": b"?"}
    assert_same_items(opened(tmp_path, {name: ARCHIVERS[name](files)}, name), folder)


def test_paths_go_on_into_an_archive(tmp_path, pets):
    listing = "\n".join(["path,class", *(f"{key},{key[:3]}" for key in PETS)]).encode()
    inner = (
        images(PETS, "d/a/")
        | images(PETS[:4], "d/b/")
        | {"d/a.csv": listing.replace(b"\n", b"\na/")}
    )
    write(tmp_path, {"x.zip": zipped(inner), "x.csv": listing.replace(b"\n", b"\nx.zip/d/a/")})
    assert_same_items(rg.Catalog.open(tmp_path / "x.zip/d/a"), pets)
    for manifest in ("x.zip/d/a.csv", "x.csv"):
        assert_same_items(rg.Catalog.open(tmp_path / manifest), pets, keys=False)
    with pytest.raises(rg.DataError, match="does not exist"):
        rg.Catalog.open(tmp_path / "x.zip/d/c")


def test_a_folder_may_be_called_like_an_archive(tmp_path, pets):
    assert_same_items(opened(tmp_path / "pets.zip", images(PETS)), pets)


def test_zip64_and_threads(tmp_path, monkeypatch):
    files = images(f"{i % 3}/{i}.png" for i in range(300))
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    data = zipped(files)
    assert b"PK\6\6" in data
    catalog = opened(tmp_path, {"a.zip": data}, "a.zip", threads=8)
    assert_same_items(catalog, opened(tmp_path / "folder", files))


def renamed(raw):
    """A zip file whose second class has these bytes for a name, with no word on their encoding."""
    stand_in = b"#" * len(raw) + b"/"
    data = zipped({"ant/1.png": png("a"), f"{stand_in.decode()}1.png": png("b")})
    return data.replace(stand_in, raw + b"/")


def test_names_in_utf8_read_whether_or_not_the_zip_file_says_so(tmp_path):
    marked = zipped({"ant/1.png": png("a"), "café/1.png": png("b")})
    for name, data in {"marked.zip": marked, "unmarked.zip": renamed("café".encode())}.items():
        assert opened(tmp_path, {name: data}, name).classes == ["ant", "café"]


def test_names_in_a_code_page_are_refused(tmp_path):
    with pytest.raises(rg.DataError, match=r"caf\\x82/1.png' is not UTF-8: extract it"):
        opened(tmp_path, {"a.zip": renamed("café".encode("cp437"))}, "a.zip")


def test_windows_separators(tmp_path, pets):
    files = {key.replace("/", "\\"): data for key, data in images(PETS, "d/").items()}
    assert_same_items(opened(tmp_path, {"a.zip": zipped(files)}, "a.zip"), pets)


def test_members_that_cannot_be_read_are_named(tmp_path):
    locked = bytearray(zipped(images(PETS)))
    locked[locked.rindex(b"PK\1\2") + 8] |= 1
    with pytest.raises(rg.DataError, match=r"'fox/2.png' are encrypted"):
        opened(tmp_path, {"a.zip": locked}, "a.zip")
    with pytest.raises(rg.DataError, match=r"'cat/0.png'.* neither stored nor deflated"):
        opened(tmp_path, {"b.zip": zipped(images(PETS), zipfile.ZIP_LZMA)}, "b.zip")


@pytest.mark.parametrize("name", ARCHIVERS)
def test_a_cut_archive_is_refused(tmp_path, name):
    data = ARCHIVERS[name](images(PETS))
    with pytest.raises(rg.DataError, match=r"truncated|unexpected end"):
        opened(tmp_path, {name: data[: len(data) // 2]}, name)


def test_a_damaged_member_of_a_zip_file_gives_no_pixels(tmp_path):
    Image.new("RGB", (9, 9), (7, 7, 7)).save(file := io.BytesIO(), "BMP")
    data = zipped(images(PETS) | {"cat/grey.bmp": file.getvalue()}, zipfile.ZIP_STORED)
    catalog = opened(tmp_path, {"a.zip": data.replace(b"\7" * 9, b"\x70" * 9, 1)}, "a.zip")
    with pytest.raises(rg.ImageError, match=r"a.zip/cat/grey.bmp: it is damaged"):
        catalog.load(PIXELS)


@pytest.mark.parametrize("name", ARCHIVERS)
def test_a_replaced_archive_gives_its_new_images(tmp_path, name, pets):
    others = {key: png(key + "!") for key in reversed(PETS)}
    early = opened(tmp_path, {name: ARCHIVERS[name](others)}, name)
    assert not torch.equal(rg.Catalog.open(tmp_path / name).load(PIXELS), pets.load(PIXELS))
    assert_same_items(opened(tmp_path, {name: ARCHIVERS[name](images(PETS))}, name), pets)
    assert_same_items(early, pets)


@pytest.mark.parametrize("suffix", ["tar.gz", "tgz", "tar.bz2", "tar.xz", "tar.zst", "tar"])
def test_compressed_shards_beside_plain_ones(tmp_path, suffix):
    if suffix == "tar.zst":
        second = pytest.importorskip("zstandard").compress(tarred(samples(4)))
    else:
        second = tarred(samples(4), suffix[4:] or "gz")
    plain = {"s-0.tar": tarred(samples(0))}
    expected = opened(tmp_path / "plain", plain | {"s-1.tar": tarred(samples(4))})
    assert len(expected) == 8
    assert_same_items(
        opened(tmp_path / "mixed", plain | {f"s-1.{suffix}": second}), expected, False
    )


@pytest.mark.filterwarnings("ignore::refgame.RefgameWarning")
def test_a_shard_in_both_forms_counts_once(tmp_path):
    assert (
        len(opened(tmp_path, {"a.tar": tarred(samples(0)), "a.tgz": tarred(samples(0), "gz")})) == 4
    )


def of_each_class(archive, suffix, wrapped=False):
    return {
        name + suffix: archive(
            {key[0 if wrapped else 4 :]: png(key) for key in PETS if name in key}
        )
        for name in ("cat", "dog", "fox")
    }


ARRANGEMENTS = {
    "class tars": lambda: of_each_class(tarred, ".tar"),
    "class tars with folders": lambda: of_each_class(tarred, ".tar", wrapped=True),
    "compressed class tars": lambda: of_each_class(ARCHIVERS["a.tgz"], ".tar.gz"),
    "class zips": lambda: of_each_class(zipped, ".zip", wrapped=True),
    "tar of tars": lambda: {"all.tar": tarred(of_each_class(tarred, ".tar"))},
    "zip of tars": lambda: {"all.zip": zipped(of_each_class(tarred, ".tar"))},
    "compressed tar of zips": lambda: {"all.txz": tarred(of_each_class(zipped, ".zip"), "xz")},
    "compressed folder": lambda: {"all.tar.gz": tarred(images(PETS, "pets/"), "gz")},
}


@pytest.mark.parametrize("name", ARRANGEMENTS)
def test_archives_of_classes_and_a_second_run_that_extracts_nothing(
    tmp_path, name, pets, monkeypatch
):
    write(tmp_path, ARRANGEMENTS[name]())
    time.sleep(0.03)  # A scan of files that are still settling is not kept.
    assert_same_items(catalog := rg.Catalog.open(tmp_path), pets)
    fresh = rg.Catalog.open(tmp_path, cache_dir=None)
    assert_same_items(pickle.loads(pickle.dumps(fresh)), pets)
    assert torch.equal(rg.Catalog.open(tmp_path).load(rg.Pixels(9)), pets.load(rg.Pixels(9)))
    monkeypatch.delattr(scratch.Scratch, "keep")
    assert_same_items(rg.Catalog.open(tmp_path), catalog)


def test_archives_of_splits(tmp_path):
    files = {"train.zip": zipped(images(PETS, "train/")), "val.tar": tarred(images(PETS))}
    keys = [f"{split}/{key}" for split in ("train", "val") for key in PETS]
    expected = opened(tmp_path / "folder", {key: png(key.partition("/")[2]) for key in keys})
    assert_same_items(opened(tmp_path / "archives", files), expected)


@pytest.mark.filterwarnings("ignore::refgame.RefgameWarning")
@pytest.mark.parametrize("names", [("00000", "00001"), ("shard-7", "shard-90"), ("train", "val")])
def test_shards_without_classes_stay_shards(tmp_path, names):
    catalog = opened(tmp_path, {f"{name}.tar": tarred(images(["1.png"])) for name in names})
    assert list(catalog.keys) == [f"{name}.tar/1.png" for name in names]


def test_samples_in_folders_stay_samples(tmp_path):
    files = {f"folder{name[0]}/{name}": data for name, data in samples(0).items()}
    catalog = opened(tmp_path, {"a.tar": tarred(files)})
    assert (catalog.layout, catalog.classes) == ("webdataset", ["0", "1"])


def test_imagenets_names_are_classes(tmp_path):
    files = {f"{n}.tar": tarred(images([f"{n}_1.png"])) for n in ("n01440764", "n01443537")}
    assert opened(tmp_path, files).classes == ["n01440764", "n01443537"]


@needs_tar
@pytest.mark.parametrize("form", ["gnu", "posix"])
@pytest.mark.parametrize("keys", [("0.bmp", "1.bmp"), ("a/0.bmp", "b/1.bmp")])
def test_sparse_members_and_hard_links(tmp_path, keys, form):
    image = Image.new("RGB", (256, 256))
    image.paste((200, 90, 30), (0, 0, 256, 20))
    image.paste((10, 90, 250), (0, 236, 256, 256))
    image.save(file := io.BytesIO(), "BMP")
    root = write(tmp_path / "files", {keys[0]: b"", keys[1]: b""})
    with open(root / keys[0], "wb") as holed:
        holed.write(file.getvalue()[:20_000])
        holed.seek(170_000)
        holed.write(file.getvalue()[170_000:])
    (root / keys[1]).unlink()
    os.link(root / keys[0], root / keys[1])
    subprocess.run(["tar", "-ScH", form, "-f", "../a.tar", *keys], cwd=root, check=True)
    with tarfile.open(tmp_path / "a.tar") as tar:
        if not (tar.getmember(keys[0]).issparse() and tar.getmember(keys[1]).islnk()):
            pytest.skip("needs a file system with holes")
    assert_same_items(rg.Catalog.open(tmp_path / "a.tar"), rg.Catalog.open(root), keys=False)


@needs_tar
def test_a_hard_linked_label(tmp_path):
    root = write(tmp_path / "files", samples(0))
    (root / "3.cls").unlink()
    os.link(root / "1.cls", root / "3.cls")
    subprocess.run(["tar", "-cf", "../a.tar", *samples(0)], cwd=root, check=True)
    assert rg.Catalog.open(tmp_path / "a.tar").labels.tolist() == [0, 1, 0, 1]


def test_a_repeated_member_counts_as_when_extracted(tmp_path, pets):
    data = tarred({"./cat/0.png": png("old")} | images(PETS))
    with pytest.warns(rg.RefgameWarning, match=r"'cat/0.png' more than once"):
        assert_same_items(opened(tmp_path, {"a.tar": data}, "a.tar"), pets)


def header(name, size):
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf()


def test_bombs_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "FREE_BYTES", 1 << 20)
    # 4 MB that claim to be, and are, 4 GB.
    endless = gzip.compress(header("a/1.png", 4 << 30)) + gzip.compress(bytes(1 << 20)) * 4096
    bombs = {
        "a.zip": zipped({"a/1.png": bytes(4 << 20)}),
        "a.tar.gz": endless,
        "b.tar.xz": tarred(
            {f"c{'xy'[i]}.tgz": tarred({"1.png": bytes(900_000)}, "gz") for i in (0, 1)}, "xz"
        ),
    }
    kept = []
    monkeypatch.setattr(scratch.Scratch, "_append", _counting(scratch.Scratch._append, kept))
    for name, data in bombs.items():
        with pytest.raises(rg.DataError, match=r"expands to more than the limit of 1 MiB plus 200"):
            opened(tmp_path, {name: data}, name)
    assert sum(kept) < 64 << 20


def _counting(append, sizes):
    return lambda self, chunk, path: (sizes.append(len(chunk)), append(self, chunk, path))


def test_a_member_that_understates_its_size_is_not_extracted(tmp_path):
    data = bytearray(zipped({"a/1.png": png("1") + bytes(9 << 20)}))
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, 100)
    with pytest.raises(rg.ImageError, match="damaged"):
        opened(tmp_path, {"a.zip": data}, "a.zip").load(PIXELS)


def test_limits_on_members_and_nesting(tmp_path, monkeypatch):
    data = zipped(images(PETS))
    for _ in range(3):
        data = zipped({"inner.zip": data})
    with pytest.raises(rg.DataError, match="limit of 3 archives inside each other"):
        opened(tmp_path, {"deep.zip": data}, "deep.zip")
    with pytest.raises(rg.DataError, match="deeper than the limit of 100"):
        opened(tmp_path, {"long.zip": zipped({"a/" * 2000 + "1.png": b""})}, "long.zip")

    monkeypatch.setattr("refgame._sources.storage.tars._MOST_EMPTY_MEMBERS", 50)
    with pytest.raises(rg.DataError, match="limit of 50 empty members"):
        opened(tmp_path, {"e.tgz": tarred({f"{i}.png": b"" for i in range(60)}, "gz")}, "e.tgz")
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    data = bytearray(zipped(images(PETS)))
    struct.pack_into("<QQ", data, data.rindex(b"PK\6\6") + 24, 5_000_001, 5_000_001)
    with pytest.raises(rg.DataError, match="limit of 5,000,000 members"):
        opened(tmp_path, {"many.zip": data}, "many.zip")


def test_a_full_disk_is_no_fault_of_the_archive(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=20_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(rg.ResourceError, match=r"does not fit .* \$TMPDIR"):
        opened(tmp_path, {"a.tgz": tarred(images(PETS), "gz")}, "a.tgz", cache_dir=None)
