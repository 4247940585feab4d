"""Replicas add up: each holds its own share of the items, and stands in for the others."""

import re
import shutil
import time
from contextlib import ExitStack

import numpy as np
import pytest

import refgame as rg
from refgame._kernels.devices.device import HOST
from refgame._remote import client
from refgame._remote.fetching import first_choices
from refgame._remote.replica import Replica
from refgame._rows.tiers.memory import Budget, MemoryTier, SpareRoom
from support.clients import UNCACHED, make
from support.helpers import assert_same_batches, write_images
from support.serving import service

NAMES = ["a:8000", "b:8000", "c:8000"]
ITEMS, PIXELS = 1500, rg.Pixels(8)


def owners(names, items=30_000):
    return np.array(names)[first_choices(names, np.arange(items))]


def test_each_items_replica_is_pinned():
    assert "".join(name[0] for name in owners(NAMES, 32)) == "cbcbaabbcbccbacbabbaaccababaacbb"
    assert first_choices(NAMES, np.arange(8) + 2**40).tolist() == [0, 2, 0, 0, 0, 2, 1, 2]


def test_neither_the_order_nor_the_spelling_of_urls_matters():
    urls = ["http://C:8000/", "https://a:8000", "http://b:8000"]
    assert (owners([Replica(url, 1, None).name for url in urls]) == owners(NAMES)).all()
    assert Replica("http://a/b/", 1, None).name == Replica("http://a:80/b", 1, None).name


def test_shares_are_even_and_a_lost_replica_moves_only_its_own():
    before, after = owners(NAMES), owners(NAMES[:2])
    assert all(abs((before == name).sum() - 10_000) < 300 for name in NAMES)
    assert (before[before != after] == NAMES[2]).all()
    assert abs((after == NAMES[0]).sum() - 15_000) < 300


@pytest.mark.parametrize(("room", "kept"), [(300, 0), (500, 130), (900, 600)])
def test_a_stand_in_keeps_only_what_it_has_room_to_spare_for(room, kept):
    tier = SpareRoom(MemoryTier(HOST, Budget(room), 1, 900, 900), 900)
    tier.reserve(3)
    halves = np.arange(600).reshape(2, -1)
    assert sum(tier.offer(half, np.zeros((300, 1), np.uint8)) for half in halves) == kept


def metric(replica, pattern):
    text = replica.request("/metrics")[2].decode()
    return sum(map(float, re.findall(rf"^refgame_{pattern}.* (\S+)$", text, re.MULTILINE)))


def decoded(replicas):
    return [metric(replica, "decoded_images_total") for replica in replicas]


def epoch(catalog, seed):
    game = rg.Game(distractors="batch")
    return rg.GameLoader(catalog, game, 50, pixels=PIXELS, seed=seed, device="cpu")


def test_three_small_replicas_hold_everything_and_outlive_one(tmp_path):
    root = tmp_path / "data"
    write_images(root, [f"class{n % 3}/{n}.jpg" for n in range(ITEMS)], size=(8, 8))
    local = rg.Catalog.open(root, cache_dir=None)
    flags = ["--pixels=8", "--cache-dir=none", f"--memory={int(0.4 * ITEMS) * 3 * 8 * 8}"]
    with ExitStack() as stack:
        replicas = [stack.enter_context(service(f"toy={root}", *flags)) for _ in range(3)]
        urls = [replica.wait().url for replica in replicas]
        shares = np.bincount(first_choices([url[7:] for url in urls], np.arange(ITEMS))).tolist()

        def play(seed, at_step_5=int):
            listed = urls[seed % 3 :] + urls[: seed % 3]
            remote = rg.Catalog.connect(listed, "toy", **UNCACHED)
            pairs = zip(epoch(remote, seed), epoch(local, seed), strict=True)
            for step, (ours, theirs) in enumerate(pairs):
                assert_same_batches([ours], [theirs])
                if step == 5:
                    at_step_5()

        # Before the others have their own rows, they stand in for one that is late.
        late, remote = replicas[2], rg.Catalog.connect(urls, "toy", **UNCACHED)
        late.kill()
        late.launch()
        assert_same_batches(epoch(remote, 0), epoch(local, 0))
        late.wait()
        play(1)
        warm, asked = decoded(replicas), metric(late, "requests_total.*images")
        assert warm[2] == shares[2]
        play(2)
        assert decoded(replicas) == warm
        # Three steps share a request. A step's second player may come too late to share it.
        assert metric(late, "requests_total.*images") - asked <= 2 * ITEMS / 50 / 3

        play(3, late.kill)
        assert all(now > then for now, then in zip(decoded(replicas[:2]), warm, strict=False))


@pytest.mark.parametrize("is_brief", [True, False])
def test_a_busy_replica_is_waited_for_only_a_moment(meddler, server, catalog, is_brief):
    meddler.change = bytes
    remote = rg.Catalog.connect([meddler.url, server.url], "toy", **UNCACHED)
    ours = remote._opened.source.client
    ask, stand_ins, until = ours._ask, [], time.monotonic() + (0.5 if is_brief else 1000)

    def noting(path, body, more_headers, *rest):
        stand_ins.extend(more_headers.values())
        return ask(path, body, more_headers, *rest)

    busy = b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n"
    ours._ask, meddler.change = noting, lambda reply: busy if time.monotonic() < until else reply
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client, "_MOMENT", 30 if is_brief else 0.3)
        assert_same_batches(make(remote), make(catalog))
    assert set(stand_ins) == (set() if is_brief else {"2"})


def test_an_unreadable_image_costs_only_its_own_batches(paired_root, tmp_path):
    root = shutil.copytree(paired_root, tmp_path / "data")
    with service(f"toy={root}", "--pixels=32") as running:
        # Two names for one service are two replicas to a client.
        urls = [running.wait().url, f"http://localhost:{running.port}"]
        remote, local = rg.Catalog.connect(urls, "toy", **UNCACHED), rg.Catalog.open(paired_root)
        bad = int(make(local).batch(0).info["sender_index"][0])
        (root / local.keys[bad]).unlink()
        batches, spared = iter(make(remote, games=160)), 0
        for expected in make(local, games=160):
            if bad in expected.info["sender_index"]:
                with pytest.raises(rg.ImageError, match=re.escape(local.keys[bad])):
                    next(batches)
            else:
                assert_same_batches([next(batches)], [expected])
                spared += 1
        assert spared
