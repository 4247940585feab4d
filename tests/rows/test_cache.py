import json
import os
import random
import shutil
import struct
import sys
import time
from pathlib import Path

import pytest
import xxhash

import refgame as rg
from refgame._cli.main import main
from refgame._runtime.stamps import wait_a_tick
from support.disk_cache import PIXELS, ROW, play
from support.helpers import (
    as_tensor,
    assert_opencv_pixels,
    finish,
    fork_python,
    picture,
    run_python,
    start_python,
    start_torchrun,
    write_images,
)


@pytest.fixture
def root(paired_root, tmp_path):
    copy = shutil.copytree(paired_root, tmp_path / "data")
    wait_a_tick()
    return copy


def only(cache_dir, extension):
    (path,) = cache_dir.glob(f"*.{extension}")
    return path


@pytest.mark.parametrize("memory", [None, 0, 10 * ROW])
def test_a_second_run_decodes_nothing(root, memory, device):
    assert play(root, device, memory=memory).decoded >= 60
    assert play(root, device, memory=memory).decoded == 0


def test_a_second_run_walks_no_folders(root, monkeypatch):
    keys = rg.Catalog.open(root).keys
    scandir, listed = os.scandir, []
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert rg.Catalog.open(root).keys == keys
    assert listed == [str(root)]  # Its first entry tells that it is no folder of arrays.


@pytest.mark.skipif(sys.platform != "linux", reason="needs file leases")
def test_cached_rows_are_shared_and_not_copied(root, cache_dir):
    play(root)
    wait_a_tick()  # A file that was only just written is checked again.
    loader = rg.GameLoader(rg.Catalog.open(root), rg.Game(), 8, pixels=PIXELS, device="cpu")
    for _ in range(3):
        for batch in loader:
            assert_opencv_pixels(batch, root, loader.catalog)
    assert (loader.stats.kept_bytes, loader.stats.from_disk) == (0, 60)
    assert str(only(cache_dir, "rows")) in Path("/proc/self/maps").read_text()


def test_without_a_cache_nothing_is_written(root, cache_dir):
    assert play(root, cache_dir=None).decoded == play(root, cache_dir=None).decoded == 60
    assert not list(cache_dir.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="macOS has another folder")
@pytest.mark.parametrize(("variable", "folder"), [("HOME", ".cache"), ("XDG_CACHE_HOME", "")])
def test_the_default_folder(root, tmp_path, monkeypatch, variable, folder):
    monkeypatch.delenv("REFGAME_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    rg.Catalog.open(root)
    assert only(tmp_path / folder / "refgame", "scan")


def test_all_that_affects_pixels_is_in_the_key(root):
    play(root)
    for change in ({"fit": "pad"}, {"resample": "antialias"}, {"background": 3}, {"size": 31}):
        assert play(root, pixels=rg.Pixels.opencv(**{"size": 32, **change})).decoded == 60
    assert play(root, decoder="pillow").decoded == 60
    assert play(root, pixels=rg.Pixels.opencv(32, color="gray", mean=3)).decoded == 0


def test_a_changed_file_costs_only_its_own_decoding(root):
    play(root)
    write_images(root, ["class1/new_img.jpg", "class1/new_ske.jpg"])
    assert play(root).decoded == 2
    for end in ("img", "ske"):
        (root / f"class0/n_0_{end}.jpg").unlink()
    assert play(root).decoded == 0

    # The same size and modification time, as `cp -p` may leave them.
    victim = root / "class2/n_1_img.jpg"
    before = victim.stat()
    picture("other").save(victim, quality=5)
    os.truncate(victim, before.st_size)
    os.utime(victim, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert play(root).decoded == 1


def overwrite(path, chance):
    with open(path, "r+b") as file:
        for _ in range(5):
            file.seek(chance.randrange(path.stat().st_size))
            file.write(chance.randbytes(3))


DAMAGE = {
    "cut": lambda path, chance: os.truncate(path, chance.randrange(path.stat().st_size)),
    "emptied": lambda path, chance: path.write_bytes(b""),
    "deleted": lambda path, chance: path.unlink(),
    "overwritten": overwrite,
    "reversed": lambda path, chance: path.write_bytes(path.read_bytes()[::-1]),
}


@pytest.mark.parametrize("extension", ["rows", "index", "origins", "scan"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_repairs_itself(root, cache_dir, extension, damage):
    play(root)
    for seed in range(1 if extension == "origins" else 3):  # That file is not made again.
        DAMAGE[damage](only(cache_dir, extension), random.Random(seed))
        play(root)
        assert play(root).decoded == 0


TRAINER = """
    import sys, torch
    import refgame as rg

    def loader(**options):
        catalog = rg.Catalog.open(sys.argv[1], **options)
        pixels, games = rg.Pixels.opencv(96), 64 * int(sys.argv[2])
        return rg.GameLoader(catalog, rg.Game(), 64, pixels=pixels, games=games, device="cpu")

    print("ready", flush=True)
    for got, expected in zip(loader(memory=0), loader(cache_dir=None)):
        assert torch.equal(got.candidates, expected.candidates)
"""


def test_damage_during_a_run_does_no_harm(root, cache_dir):
    process, chance, hits = start_python(TRAINER, root, 250), random.Random(0), 0
    while process.poll() is None:
        time.sleep(0.12)
        for path in cache_dir.glob("*.rows"):
            if path.stat().st_size:
                DAMAGE[["cut", "overwritten", "emptied", "deleted"][hits % 4]](path, chance)
                hits += 1
    assert (finish(process)[1], process.returncode) == ("", 0)
    assert hits >= 4


def test_processes_fill_it_together_and_may_be_killed(root, cache_dir):
    processes = [fork_python(TRAINER, root, steps) for steps in (10**6, 10**6, 3, 3)]
    while not list(cache_dir.glob("*.index")):
        assert processes[0].poll() is None
        time.sleep(0.001)
    for process in processes[:2]:
        process.kill()
    assert [(finish(process)[1], process.returncode) for process in processes][2:] == [("", 0)] * 2
    assert play(root, pixels=rg.Pixels.opencv(96)).decoded == 0
    # Each of the two that were killed may have left a chunk of rows that the index lacks.
    assert only(cache_dir, "rows").stat().st_size <= (60 + 2 * 32) * 3 * 96 * 96


def test_a_folder_that_cannot_be_written_gives_one_warning(root, tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(rg.RefgameWarning, match="nothing more is added to the cache") as caught:
        play(root, cache_dir=tmp_path / "file/cache")
    assert len(caught) == 1


def test_a_write_that_is_cut_short_gives_a_warning_and_right_pixels(root):
    code = """
        import pathlib, resource, sys, pytest
        from support.disk_cache import ROW, play

        resource.setrlimit(resource.RLIMIT_FSIZE, (40 * ROW + 7, resource.RLIM_INFINITY))
        with pytest.warns(match="nothing more is added to the cache"):
            play(pathlib.Path(sys.argv[1]), memory=0)
    """
    run_python(code, root)
    assert 20 <= play(root).decoded < 60


def test_the_limit_evicts_only_what_is_not_in_use(root, cache_dir, monkeypatch):
    monkeypatch.setenv("REFGAME_CACHE_LIMIT", str(80 * ROW))
    play(root, decoder="pillow")
    with pytest.warns(rg.RefgameWarning, match="reached its limit"):
        play(root)
    assert sum(file.stat().st_size for file in cache_dir.iterdir()) <= 80 * ROW
    for file in cache_dir.iterdir():
        os.utime(file, (0, 0))
    play(root)
    assert play(root).decoded == 0
    assert only(cache_dir, "rows")


def test_the_format_is_as_documented(tmp_path, cache_dir):
    root = write_images(tmp_path, ["a/1.png", "b/2.png"], size=(4, 4))
    assert main(["cache", "build", str(root), "--pixels", "4", "--decoder", "pillow"]) == 0
    rows = only(cache_dir, "rows")
    about = rows.with_suffix(".json").read_bytes()
    assert rows.stem == f"v1-{xxhash.xxh3_64_hexdigest(about)}"
    assert (
        json.loads(about)["format"] == "4x4,resample=antialias,fit=stretch,background=255-255-255"
    )
    pixels, index = b"", b""
    for key in ("a/1.png", "b/2.png"):
        status, row = (root / key).stat(), as_tensor(picture(key, (4, 4))).numpy().tobytes()
        text = f"{key}\0{status.st_size}\0{status.st_mtime_ns}\0{status.st_ctime_ns}"
        high, low = divmod(xxhash.xxh3_128_intdigest(text.encode()), 2**64)
        pixels += row
        index += struct.pack("<QQ", high, xxhash.xxh3_64_intdigest(row, low))
    assert (rows.read_bytes(), rows.with_suffix(".index").read_bytes()) == (pixels, index)


def test_build_list_and_clear(root, paired_root, cache_dir, capsys):
    mine = [cache_dir / name for name in ("notes.json", "v1-mine.rows")]
    for file in mine:
        file.write_text("keep")
    for data in (root, paired_root):
        assert main(["cache", "build", str(data), "--pixels", "opencv:32"]) == 0
    assert "60/60" in capsys.readouterr().err
    assert main(["cache", "list"]) == 0
    assert f"{root}  32x32,resample=linear" in capsys.readouterr().out
    assert main(["cache", "clear", str(paired_root)]) == 0
    assert (play(root).decoded, play(paired_root).decoded) == (0, 60)
    assert main(["cache", "clear"]) == 0
    assert sorted(cache_dir.iterdir()) == mine


def test_ranks_share_the_build(root):
    command = ["-m", "refgame", "cache", "build", root, "--pixels", "opencv:32"]
    output, errors = finish(start_torchrun(2, *command))
    assert output.count("30 images decoded, 0 already cached") == 2, errors
    assert play(root).decoded == 0
