"""The warning that rows do not fit. Any other warning, and a second one, fails a test."""

import numpy as np
import pytest

import refgame as rg
from refgame._runtime.stamps import wait_a_tick
from refgame._serving import Served

PIXELS, ROW = rg.Pixels(16), 3 * 16 * 16


def load(catalog, pixels=PIXELS):
    catalog.load(pixels, device="cpu")


def stats_of(catalog, pixels):
    return rg.GameLoader(
        catalog, rg.Game(2, distractors="any"), 2, pixels=pixels, device="cpu"
    ).stats


def said_at_the_second_use(catalog, pixels=PIXELS):
    load(catalog, pixels)
    with pytest.warns(rg.RefgameWarning) as caught:
        load(catalog, pixels)
    load(catalog, pixels)
    (warning,) = caught
    assert warning.filename == __file__
    return str(warning.message)


def test_it_comes_once_with_the_sizes_and_the_remedies(paired_root):
    catalog = rg.Catalog.open(paired_root, memory=59 * ROW, cache_dir=None)
    assert said_at_the_second_use(catalog) == (
        "rows do not fit, so some are decoded again at each use: 60 images take 46.1 kB, all of "
        "the catalog's rows share 45.3 kB of RAM, and they have no disk cache. To keep them, use "
        "Pixels(packed=True), which takes 11.5 kB and loses a little; raise the catalog's "
        "`memory`; turn the disk cache on (cache_dir); or choose a smaller size"
    )


@pytest.mark.parametrize("pixels", [rg.Pixels(16, packed=True), rg.Pixels(4)])
def test_packing_is_only_suggested_where_it_would_help(paired_root, pixels):
    said = said_at_the_second_use(rg.Catalog.open(paired_root, memory=999, cache_dir=None), pixels)
    assert "packed=True" not in said
    assert ("60 packed images take 11.5 kB" in said) == pixels.packed


@pytest.mark.filterwarnings("ignore:nothing more is added")
def test_a_full_disk_cache_is_named_with_its_limit(paired_root, monkeypatch):
    monkeypatch.setenv("REFGAME_CACHE_LIMIT", "5kB")
    wait_a_tick()
    said = said_at_the_second_use(rg.Catalog.open(paired_root, memory=ROW))
    assert "with a limit of 5.0 kB, takes no more" in said
    assert "more room (REFGAME_CACHE_LIMIT)" in said


@pytest.mark.parametrize(
    ("memory", "pixels", "options", "decoded"),
    [
        (60 * ROW, PIXELS, {"cache_dir": None}, 60),
        (15 * ROW, rg.Pixels(16, packed=True), {"cache_dir": None}, 60),
        (ROW, PIXELS, {}, 60),
        (0, PIXELS, {"cache_dir": None}, 180),
    ],
    ids=["more memory", "packed", "the disk cache", "by choice"],
)
def test_each_remedy_ends_it(paired_root, memory, pixels, options, decoded):
    wait_a_tick()
    catalog = rg.Catalog.open(paired_root, memory=memory, **options)
    for _ in range(3):
        load(catalog, pixels)
    assert stats_of(catalog, pixels).decoded == decoded


def test_arrays_are_made_again_in_silence():
    catalog = rg.Catalog.from_arrays(np.zeros((9, 20, 20, 3), np.uint8), memory=ROW)
    load(catalog)
    load(catalog)
    assert stats_of(catalog, PIXELS).kept_bytes == ROW


def test_a_data_set_without_a_name_is_told_to_take_one():
    images = [(np.full((8, 8, 3), level, np.uint8), level % 2) for level in range(4)]
    said = said_at_the_second_use(rg.Catalog.from_dataset(images, memory=ROW))
    assert "they have no disk cache" in said
    assert "give the data set a `name`" in said


def test_both_budgets_are_named_on_a_device(rehearsal, paired_root):
    catalog = rg.Catalog.open(paired_root, memory=2 * ROW, cache_dir=None)
    loader = rehearsal.adopt(rg.GameLoader(catalog, rg.Game(), 8, pixels=PIXELS, games=400))
    with pytest.warns(rg.RefgameWarning, match=r"1\.5 kB of GPU memory and 1\.5 kB of RAM"):
        list(loader)


def test_a_client_is_told_that_it_fetches(server):
    catalog = rg.Catalog.connect(server.url, "toy", memory=ROW, cache_dir=None)
    said = said_at_the_second_use(catalog, rg.Pixels(32))
    assert "some are fetched again" in said
    assert said.endswith("a smaller size that the service has")


def test_a_server_is_told_its_own_flags(paired_root):
    served = Served(rg.Catalog.open(paired_root, memory=ROW, cache_dir=None), "opencv", "cpu")
    served.images(PIXELS, [0, 1], None)
    with pytest.warns(rg.RefgameWarning, match=r"packed=1.*raise --memory.*\(--cache-dir\)"):
        served.images(PIXELS, [0, 1], None)
