"""Changed data is never taken for unchanged, and no other process holds a loader up."""

import fcntl
import io
import os
import signal
import sys
import tarfile
import threading

import numpy as np
import pytest
import torch

import refgame as rg
from refgame._rows.disk_cache import lease
from refgame._runtime.stamps import stamp_of, wait_a_tick
from refgame._serving import Served
from refgame._sources import files, scan_cache
from refgame._sources.storage import tree
from support.helpers import assert_opencv_pixels, opencv_image, picture, start_python, write_images

PIXELS = rg.Pixels.opencv(16)
POOL = rg.Game(distractors="batch")
KEYS = [f"{name}/{n}.bmp" for name in ("cat", "dog") for n in range(4)]


def patch_stamps(monkeypatch, change):
    for module in (tree, scan_cache):
        monkeypatch.setattr(module, "stamp_of", lambda file: change(stamp_of(file)))
    monkeypatch.setattr(tree, "stamps_of", lambda paths: np.array(list(map(tree.stamp_of, paths))))


@pytest.fixture
def twins(monkeypatch):
    """As after `tar x` and `chmod -R` within one tick of the clock, which is hard to hit."""
    patch_stamps(monkeypatch, lambda stamp: stamp._replace(modified=1, changed=1))


def data_set(root, name=""):
    for key in KEYS:
        (root / key).parent.mkdir(parents=True, exist_ok=True)
        picture(name + key).save(root / key)
    return root


def play(root, **options):
    wait_a_tick()
    catalog = rg.Catalog.open(root, **options)
    loader = rg.GameLoader(catalog, POOL, 8, pixels=PIXELS, device="cpu")
    for batch in loader:
        assert_opencv_pixels(batch, root, catalog)
    wait_a_tick()
    return loader.stats.decoded


def swap(one, other):
    one.rename(aside := one.with_name("aside"))
    other.rename(one)
    aside.rename(other)


def relink(link, target):
    link.unlink()
    link.symlink_to(target)


def swapped_classes(top):
    return data_set(top / "data"), lambda: swap(top / "data/cat", top / "data/dog")


def swapped_roots(top):
    data_set(top / "b", "b")
    return data_set(top / "a"), lambda: swap(top / "a", top / "b")


def swapped_parents(top):
    data_set(top / "b/data", "b")
    return data_set(top / "a/data"), lambda: swap(top / "a", top / "b")


def linked_files(top):
    for key in KEYS:
        (top / "data" / key).parent.mkdir(parents=True, exist_ok=True)
        (top / "data" / key).symlink_to(f"../../store/{key}")
    data_set(top / "store")
    return top / "data"


def relinked_file(top):
    return linked_files(top), lambda: relink(top / "data/cat/0.bmp", top / "store/dog/0.bmp")


def swapped_targets(top):
    return linked_files(top), lambda: swap(top / "store/cat", top / "store/dog")


SWAPS = [swapped_classes, swapped_roots, swapped_parents, relinked_file, swapped_targets]


def as_released(cache_dir):
    for path in cache_dir.glob("*.origins"):
        path.unlink()


@pytest.mark.parametrize("scene", SWAPS)
@pytest.mark.parametrize("cache", ["new", "released", "inodes change"])
def test_files_that_trade_places_are_noticed(scene, cache, tmp_path, cache_dir, twins, monkeypatch):
    root, change = scene(tmp_path)
    assert play(root) == 8
    if cache == "released":
        as_released(cache_dir)
    if cache == "inodes change":
        patch_stamps(
            monkeypatch, lambda s: s._replace(modified=1, changed=1, inode=s.inode ^ 2**50)
        )
    assert play(root) == 0
    change()
    assert play(root) > 0
    assert play(root) == 0


def test_released_rows_stay_suspect_after_newer_ones_are_added(tmp_path, cache_dir, twins):
    root, change = swapped_classes(tmp_path)
    play(root)
    as_released(cache_dir)
    change()
    assert (play(root, classes=["cat"]), play(root)) == (4, 4)


def test_a_released_cache_survives_new_files_and_classes(tmp_path, cache_dir):
    play(root := data_set(tmp_path / "data"))
    as_released(cache_dir)
    assert play(write_images(root, ["cat/8.bmp", "cat/9.bmp"])) == 2


def test_checks_digests_and_scans_notice_a_swap(tmp_path, twins):
    root, change = swapped_parents(tmp_path)
    damaged = tmp_path / "b/data/cat/0.bmp"
    damaged.write_bytes(bytes(damaged.stat().st_size))
    (tmp_path / "b/data/dog/3.bmp").rename(tmp_path / "b/data/dog/4.bmp")
    wait_a_tick()

    def digests():
        return Served(rg.Catalog.open(root), "opencv", "cpu").digests

    before = digests()
    assert len(rg.Catalog.open(root, on_error="skip")) == 8
    assert np.array_equal(before, digests())
    wait_a_tick()
    change()
    with pytest.warns(rg.RefgameWarning, match="cat/0.bmp"):
        assert rg.Catalog.open(root, on_error="skip").keys[-1] == "dog/4.bmp"
    assert not np.isin(digests(), before).any()


def test_a_file_that_is_away_while_it_is_read_is_not_cached(tmp_path, twins, monkeypatch):
    root, change = swapped_classes(tmp_path)
    read, changes = files.ImageFiles.read, [change]
    with monkeypatch.context() as patch:
        patch.setattr(
            files.ImageFiles, "read", lambda *a: (changes and changes.pop()(), read(*a))[1]
        )
        play(root)
    change()
    play(root)


def write_shard(path, labels):
    with tarfile.open(path, "w") as tar:
        for number, label in enumerate(labels):
            picture(f"{label}{number}").save(image := io.BytesIO(), "BMP")
            for field, data in (("bmp", image.getvalue()), ("cls", label.encode())):
                member = tarfile.TarInfo(f"{number}.{field}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    os.utime(path, ns=(10**18, 10**18))


@pytest.mark.parametrize("how", ["in place", "by renaming", "only its mode"])
def test_a_shard_with_the_same_size_and_time_is_not_misread(tmp_path, how):
    write_shard(shard := tmp_path / "a.tar", "aabb")
    wait_a_tick()
    loader = rg.GameLoader(rg.Catalog.open(shard), POOL, 4, pixels=PIXELS, device="cpu")
    if how == "only its mode":
        shard.chmod(0o400)
        sender, _, _, info = loader.batch(0)
        picture("a0").save(first := tmp_path / "first.bmp")
        assert torch.equal(sender[info["sender_index"] == 0][0], opencv_image(first, 16))
        return
    write_shard(shard if how == "in place" else tmp_path / "b", "bbaa")
    if how == "by renaming":
        (tmp_path / "b").rename(shard)
    with pytest.raises(rg.ImageError, match="its shard has changed"):
        loader.batch(0)


def within(seconds, work):
    """Far longer than the work takes, and far shorter than the wait that it must not make."""
    results = []
    thread = threading.Thread(target=lambda: results.append(work()), daemon=True)
    thread.start()
    thread.join(seconds)
    return results


def test_a_stopped_writer_holds_no_loader_up(tmp_path, cache_dir):
    play(root := data_set(tmp_path), classes=["cat"])
    with open(*cache_dir.glob("*.index")) as index:
        fcntl.flock(index, fcntl.LOCK_EX)
        assert within(30, lambda: play(root)) == [4]
    assert (play(root), play(root)) == (4, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs file leases")
def test_a_stopped_reader_holds_no_loader_up(tmp_path, cache_dir):
    play(root := data_set(tmp_path), classes=["cat"])
    code = f"""
        import fcntl, os, signal, sys
        file = os.open(sys.argv[1], os.O_RDONLY)
        fcntl.fcntl(file, fcntl.F_SETSIG, {signal.SIGURG:d})
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        print(flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
    """
    with start_python(code, *cache_dir.glob("*.rows")) as holder:
        holder.stdout.readline()
        try:
            assert within(30, lambda: play(root)) == [4]
        finally:
            holder.kill()
    assert (play(root), play(root)) == (4, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs file leases")
def test_a_lease_lets_no_new_reader_in_while_a_writer_waits(tmp_path):
    (path := tmp_path / "rows").write_bytes(b"1")
    held = lease.Lease(path)
    assert held.acquire()
    with pytest.raises(BlockingIOError):
        os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    assert not held.acquire()
    held.let_go()
    path.write_bytes(b"22")
    assert not held.acquire()
