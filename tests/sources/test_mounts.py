"""Folders on a mounted bucket, whose times never change."""

import os
import stat

import pytest

import refgame as rg
from refgame._runtime import stamps
from refgame._sources import scan_cache
from support.helpers import write_images

KEYS = ["cat/1.png", "cat/2.png", "dog/1.png"]


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """A real folder, with the folders' times and the line of mounts that gcsfuse would give."""
    root = write_images(tmp_path / "bucket", KEYS)
    mounted = root.stat()
    number = f"{os.major(mounted.st_dev)}:{os.minor(mounted.st_dev)}"
    mounts = tmp_path / "mountinfo"
    mounts.write_text(f"41 30 {number} / {root} rw shared:5 - fuse.gcsfuse pets rw,user_id=0\n")
    real_stat = os.stat

    def stat_with_fixed_times(*arguments, **options):
        status = real_stat(*arguments, **options)
        if not stat.S_ISDIR(status.st_mode):
            return status
        return os.stat_result((*status[:6], 0, 0, 0, 0), {"st_mtime_ns": 0, "st_ctime_ns": 0})

    monkeypatch.setattr(stamps, "_MOUNTS", mounts)
    monkeypatch.setattr(os, "stat", stat_with_fixed_times)
    stamps._is_fuse.cache_clear()
    yield root
    stamps._is_fuse.cache_clear()


def test_added_and_removed_files_are_noticed(bucket):
    assert list(rg.Catalog.open(bucket).keys) == KEYS
    write_images(bucket, ["dog/2.png"])
    (bucket / KEYS[0]).unlink()
    assert list(rg.Catalog.open(bucket).keys) == [*KEYS[1:], "dog/2.png"]


def test_an_unchanged_scan_is_reused(bucket, monkeypatch):
    rg.Catalog.open(bucket)
    monkeypatch.setattr(scan_cache, "scan", None)
    assert list(rg.Catalog.open(bucket).keys) == KEYS
