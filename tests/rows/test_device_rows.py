"""Rows that are made on the device, on the tests' own accelerator. None of this is a GPU run."""

import numpy as np
import pytest
import torch
from PIL import Image

import refgame as rg
from refgame._kernels.devices.accelerator import Accelerator
from support.helpers import assert_same_batches

pytestmark = pytest.mark.filterwarnings("ignore:rows do not fit")

PIXELS = rg.Pixels(16)
CROPS = rg.Pixels(16, augment=rg.Augment(crop=(0.3, 1), flip=0.5, stored_size="original"))
ROW, ROWS = 3 * 16 * 16, 60


@pytest.fixture
def decoders(rehearsal, monkeypatch):
    return rehearsal.decode_on_device(monkeypatch)


def make(root, pixels=PIXELS, games=240, decoder="auto", cache_dir=None, **memories):
    catalog = rg.Catalog.open(root, cache_dir=cache_dir, threads=2, **memories)
    options = {"pixels": pixels, "games": games, "decoder": decoder, "device": "cpu"}
    return rg.GameLoader(catalog, rg.Game(3), 8, **options)


def played(rehearsal, loader):
    """An epoch's batches, and how many rows it has sent to the host."""
    assert rehearsal.adopt(loader).stats.kernel == "rehearsal"  # Its check downloads too.
    before = rehearsal.downloaded_bytes
    batches = list(loader)
    with loader.paused():
        loader._planner.gatherers[0].store.release()
    return batches, (rehearsal.downloaded_bytes - before) / ROW


@pytest.mark.parametrize(
    ("memories", "on_host"),
    [
        ({}, 0),
        ({"memory": 0}, 0),
        ({"memory": 0, "gpu_memory": 20 * ROW}, 0),
        ({"gpu_memory": 20 * ROW}, 40),
        ({"gpu_memory": 0}, 60),
    ],
)
def test_only_rows_that_ram_keeps_reach_the_host(
    rehearsal, decoders, paired_root, memories, on_host
):
    loader = make(paired_root, **memories)
    batches, downloaded = played(rehearsal, loader)
    assert downloaded == on_host
    assert "memory" in memories or loader.stats.decoded == ROWS
    assert_same_batches(batches, make(paired_root))


def test_crops_of_originals_never_reach_the_host(rehearsal, decoders, paired_root, cache_dir):
    batches, downloaded = played(rehearsal, make(paired_root, CROPS, cache_dir=cache_dir))
    assert downloaded == 0
    assert rehearsal.counts["decodings"]
    assert_same_batches(batches, make(paired_root, CROPS))


def fill_the_cache_and_read_it(rehearsal, root, cache_dir):
    loader = rehearsal.adopt(make(root, cache_dir=cache_dir))
    store = loader._planner.gatherers[0].store
    before = rehearsal.downloaded_bytes
    with loader.paused():
        store.fill(np.arange(ROWS))
        loader.close()
    assert rehearsal.downloaded_bytes - before == ROWS * ROW
    again = make(root, cache_dir=cache_dir)
    assert_same_batches(again, make(root))
    assert again.stats.decoded == 0


def test_the_disk_cache_gets_each_row_once(rehearsal, decoders, paired_root, cache_dir):
    fill_the_cache_and_read_it(rehearsal, paired_root, cache_dir)


def test_a_download_that_does_not_wait_spoils_the_cache(
    rehearsal, decoders, paired_root, cache_dir, monkeypatch
):
    monkeypatch.setattr(Accelerator, "download", lambda _, rows: rows.cpu().numpy())
    with pytest.raises(AssertionError, match=r"sender|candidates"):
        fill_the_cache_and_read_it(rehearsal, paired_root, cache_dir)


def test_a_batch_does_not_wait_for_the_hosts_tiers(rehearsal, decoders, paired_root):
    loader = rehearsal.adopt(make(paired_root, gpu_memory=0))
    assert loader.stats.decoded == 0
    with loader.paused(), rehearsal.counting() as counts:
        batch = loader.batch(0)
    assert counts["decodings"]
    assert not counts["downloads"]
    assert_same_batches([batch], [make(paired_root).batch(0)])


def memory_without_synchronising(rehearsal, root, steps):
    """The most of the device's memory that has been taken so far."""
    for _ in rehearsal.adopt(make(root, games=8 * steps, memory=0)):
        pass
    return rehearsal.reserved_bytes()


@pytest.mark.parametrize("is_decoded_there", [False, True], ids=["staged", "landed"])
def test_memory_stays_bounded_when_the_trainer_never_waits(
    rehearsal, paired_root, monkeypatch, is_decoded_there
):
    if is_decoded_there:
        rehearsal.decode_on_device(monkeypatch)
    paced = memory_without_synchronising(rehearsal, paired_root, 1000)
    monkeypatch.setattr(Accelerator, "keep_pace", lambda _: None)
    # So 1,000 steps have taken less than 100 would, if each left its memory behind.
    assert memory_without_synchronising(rehearsal, paired_root, 200) > 2 * paced


def test_the_decoder_gives_its_memory_back_when_decoding_is_over(rehearsal, decoders, paired_root):
    loader = rehearsal.adopt(make(paired_root))
    list(loader)
    (decoder,) = decoders
    assert decoder.releases == 0
    list(loader)
    assert decoder.releases == 1
    loader.close()
    assert decoder.releases > 1


@pytest.mark.parametrize(
    ("memories", "on_device"),
    [
        ({"memory": "100GB"}, 50),
        ({"memory": 20 * ROW}, 20),
        ({"memory": 20 * ROW, "gpu_memory": 55 * ROW}, 55),
    ],
)
def test_a_large_memory_claims_no_more_of_the_device(rehearsal, paired_root, memories, on_device):
    rehearsal.free_memory = lambda: 5 * 50 * ROW
    loader = rehearsal.adopt(make(paired_root, **memories))
    list(loader)
    assert loader.stats.kept_bytes == on_device * ROW


@pytest.mark.dali
@pytest.mark.parametrize("pixels", [PIXELS, CROPS], ids=["whole", "crops"])
def test_dalis_rows_stay_where_they_land_beside_others(rehearsal, tmp_path, pixels):
    """DALI passes the transparent files on to a decoder on the host."""
    for number, levels in enumerate(np.random.default_rng(0).integers(0, 255, (12, 30, 40, 4))):
        (folder := tmp_path / f"class {number % 4}").mkdir(exist_ok=True)
        picture = Image.fromarray(levels.astype(np.uint8))
        picture.convert("RGB" if number % 3 else "RGBA").save(folder / f"{number}.png")
    loader = make(tmp_path, pixels, games=24, decoder="dali", memory=0)
    batches, downloaded = played(rehearsal, loader)
    assert downloaded == 0
    assert 0 < loader.stats.fallbacks < loader.stats.decoded
    assert_same_batches(batches, make(tmp_path, pixels, games=24, decoder="dali"))


def test_a_bad_file_among_landed_rows_is_named(rehearsal, decoders, tmp_path):
    for number in range(6):
        (tmp_path / str(number)).mkdir()
        Image.new("RGB", (20, 20), (40 * number, 0, 0)).save(tmp_path / f"{number}/a.png")
    (tmp_path / "2/a.png").write_bytes(b"no picture")
    gatherer = rehearsal.adopt(make(tmp_path, memory=0))._planner.gatherers[0]
    with pytest.raises(rg.ImageError, match=r"2/a\.png"):
        gatherer.submit(np.arange(6)).result()
    reds = gatherer.submit(np.array([5, 0, 3])).result().cpu()[:, 0, 0, 0]
    assert torch.equal((reds * 255).round(), torch.tensor([200.0, 0, 120]))
