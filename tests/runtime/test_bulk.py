"""Calls for a whole chunk give what Python's own give, with or without compiled code."""

import os
import sys

import numpy as np
import pytest
import xxhash

from refgame._runtime import bulk
from refgame._runtime.stamps import stamp_of


@pytest.fixture(autouse=True, params=[None, "_compiled_loop", "_xxh3"])
def lacking(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(bulk, request.param, lambda: None)


@pytest.mark.parametrize("size", [1, 30, 241, 5000])
def test_checksums(size):
    rows = np.random.default_rng(0).integers(256, size=(3, size), dtype=np.uint8)
    seeds = [0, 7, 2**64 - 1]
    got = bulk.checksums(bulk.addresses_of(rows), size, np.array(seeds, np.uint64))
    assert got.tolist() == list(map(xxhash.xxh3_64_intdigest, map(bytes, rows), seeds))


def test_a_read_past_the_end_is_not_whole(tmp_path):
    (tmp_path / "file").write_bytes(b"abcde")
    out = np.zeros((3, 2), np.uint8)
    with open(tmp_path / "file") as file:
        is_whole = bulk.read_each(file.fileno(), np.array([2, 0, 4]), out)
    assert (is_whole.tolist(), out[:2].tobytes()) == ([True, True, False], b"cdab")


@pytest.mark.skipif(sys.platform != "linux", reason="needs statx")
def test_stamps(tmp_path):
    file = tmp_path / os.fsdecode(b"caf\xe9")
    file.write_bytes(b"123")
    os.utime(file, ns=(0, -1_500_000_001))
    (tmp_path / "link").symlink_to(file)
    paths = [str(tmp_path / name) for name in (file.name, "link", "missing", ".")]
    assert bulk.stamps_of(paths).tolist() == [list(stamp_of(file))] * 2 + [[-1] * 4] * 2
