"""A lack of memory or descriptors, or a failing mount, is never taken for a bad file."""

import errno
import json
import os
import resource
import tarfile
import tempfile

import PIL
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

import refgame as rg
from refgame._serving import Served
from refgame._sources.checking import unreadable
from refgame._sources.opening import open_source
from support.helpers import assert_same_batches, limited, run_python, write_images
from support.serving import service

KEYS = [f"{name}/{number}.png" for name in "ab" for number in range(3)]


@pytest.fixture
def root(tmp_path):
    return write_images(tmp_path / "data", KEYS)


@pytest.fixture(params=["folder", "tar", "parquet"])
def data(request, root, tmp_path):
    (packed := tmp_path / "packed").mkdir()
    if request.param == "tar":
        with tarfile.open(packed / "0.tar", "w") as tar:
            for number, key in enumerate(KEYS):
                tar.add(root / key, f"{number}.png")
    elif request.param == "parquet":
        images = [{"bytes": (root / key).read_bytes(), "path": key} for key in KEYS]
        pyarrow.parquet.write_table(pyarrow.table({"image": images}), packed / "0.parquet")
    return root if request.param == "folder" else packed


def loader(catalog):
    return rg.GameLoader(catalog, rg.Game(2, distractors="any"), 2, pixels=rg.Pixels(8))


def failing(patch, name, path, number):
    """Makes a function of `os` fail for one path, as on a failing mount."""
    real = getattr(os, name)

    def call(given, *arguments, **options):
        if str(given) == str(path):
            raise OSError(number, os.strerror(number))
        return real(given, *arguments, **options)

    patch.setattr(os, name, call)


SHORT_OF_MEMORY = """
import sys, numpy as np, torch, refgame as rg
from support.helpers import memory_to_spare
from refgame._sources.opening import open_source
from refgame._images.choose import make_decoder
from refgame._images.row_format import RowFormat
from refgame._rows.producers.decoding import DecodingProducer

torch.set_num_threads(1)
source, out = open_source(sys.argv[1], "auto", None, None), np.empty((1, 192), np.uint8)
starved = set()
for name in ("opencv", "pillow"):
    row_format = RowFormat(8, 8, "antialias", "stretch", (0, 0, 0))
    producer = DecodingProducer(source, make_decoder(name, row_format, torch.device("cpu"), 1))
    for record, key in enumerate(source.table.keys):
        producer.fill(np.array([record]), out)
        for megabytes in range(1, 200, 3):
            try:
                with memory_to_spare(megabytes):
                    filled = producer.fill(np.array([record]), out)
                break
            except rg.ResourceError as error:
                assert isinstance(error, MemoryError) and key in str(error)
                starved.add(key)
        assert megabytes < 199, (name, key)
        assert not filled.errors and not filled.counts["fallbacks"], (name, key, filled)
assert len(starved) == len(source.table)
"""


def test_no_codec_blames_the_file_wherever_memory_runs_out(tmp_path):
    photo = Image.new("RGB", (2000, 1500), "red")
    photo.save(tmp_path / "progressive.jpg", progressive=True, subsampling=0)
    photo.save(tmp_path / "strip.tif", compression="tiff_lzw", strip_size=2**30)
    photo.save(tmp_path / "lossless.webp", lossless=True, method=0, quality=0)
    for kind in ("jpg", "png", "webp", "gif"):
        photo.save(tmp_path / f"plain.{kind}")
    if PIL.__version__.startswith("9."):  # Its own WebP code crashes when an allocation fails.
        for file in tmp_path.glob("*.webp"):
            file.unlink()
    # Else malloc keeps what was freed, and the limit does not bite.
    run_python(SHORT_OF_MEMORY, tmp_path, MALLOC_MMAP_THRESHOLD_="131072", MALLOC_ARENA_MAX="1")


def test_without_descriptors_nothing_is_bad_or_remembered(data):
    source = open_source(data, "auto", None, None)
    assert not unreadable(source, None, source.table.records, 1)  # Imports what it needs.
    source = open_source(data, "auto", None, None)
    with pytest.raises(rg.ResourceError), limited(resource.RLIMIT_NOFILE, 0):
        unreadable(source, None, source.table.records, 1)
    assert not unreadable(source, None, source.table.records, 1)
    with pytest.raises(rg.ResourceError, match="open files"), limited(resource.RLIMIT_NOFILE, 0):
        rg.Catalog.open(data, cache_dir=None)


def test_a_lost_mount_holds_the_iterator_at_its_batch(data):
    expected = list(loader(rg.Catalog.open(data, cache_dir=None)))
    batches = iter(loader(rg.Catalog.open(data, cache_dir=None)))
    away = data.rename(data.with_name("away"))
    data.mkdir()
    for _ in range(2):
        with pytest.raises(rg.ResourceError, match="still mounted"):
            next(batches)
    away.replace(data)
    assert_same_batches(batches, expected)


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ENOMEM])
def test_a_failing_read_is_neither_skipped_nor_pinned(root, number):
    with pytest.MonkeyPatch.context() as patch:
        failing(patch, "open", root / KEYS[1], number)
        with pytest.raises(rg.ResourceError, match=KEYS[1]):
            rg.Catalog.open(root, on_error="skip")
        with pytest.raises(rg.ResourceError, match=KEYS[1]):
            Served(rg.Catalog.open(root), "auto", "cpu")
    assert list(rg.Catalog.open(root, on_error="skip").keys) == KEYS


def test_a_scan_does_not_take_a_failing_link_for_a_dead_one(root, tmp_path, monkeypatch):
    (root / "c").symlink_to(tmp_path / "mount")
    failing(monkeypatch, "stat", root / "c", errno.EIO)
    with pytest.raises(rg.ResourceError, match="Input/output"):
        rg.Catalog.open(root)


@pytest.mark.parametrize("data", ["parquet"], indirect=True)
def test_a_missing_temporary_folder_makes_no_parquet_image_bad(data, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(data / "missing"))
    with pytest.raises(rg.ResourceError, match="TMPDIR"):
        rg.Catalog.open(data, on_error="skip", cache_dir=None)


def test_a_bad_file_is_still_bad_whatever_its_name(root):
    (root / "a/out of memory.png").write_bytes(
        (root / KEYS[0]).read_bytes().replace(b"DAT", b"D_T")
    )
    (root / "a/cannot allocate.png").symlink_to("nowhere")
    with pytest.warns(rg.RefgameWarning, match="left out"):
        assert list(rg.Catalog.open(root, on_error="skip").keys) == KEYS


def test_the_service_answers_503_until_the_fault_has_passed(root):
    path, body = "/v1/datasets/toy/images", json.dumps({"items": [1]})
    with service(f"toy={root}", "--pixels=8", "--cache-dir=none") as server:
        assert server.wait().request(path, json.dumps({"items": [0]}))[0] == 200
        kept = (root / KEYS[1]).rename(root / "kept")
        (root / KEYS[1]).symlink_to("/proc/self/mem")  # Reading its start gives a real EIO.
        status, headers, reply = server.request(path, body)
        assert (status, headers["Retry-After"]) == (503, "1")
        assert str(root) not in reply.decode()
        kept.replace(root / KEYS[1])
        assert server.request(path, body)[0] == 200
