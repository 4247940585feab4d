"""Which games a pass plays after one that was left early."""

from itertools import islice

import numpy as np
import pytest

import refgame as rg
from refgame.adapters import as_dataloader

CATALOG = rg.Catalog.from_arrays(np.zeros((480, 2)), np.arange(480) % 40)


def make(**options):
    return rg.GameLoader(CATALOG, rg.Game(), 8, device="cpu", **options)


def play(batches, steps=None):
    return [batch.info["candidate_index"].tolist() for batch in islice(batches, steps)]


def expected(epoch, steps=range(60), **options):
    loader = make(**options)
    return play(loader.batch(step, epoch=epoch) for step in steps)


@pytest.mark.parametrize("wrap", [lambda loader: loader, as_dataloader])
@pytest.mark.parametrize("steps", [1, 5])
def test_each_pass_after_a_left_one_plays_the_next_epoch(wrap, steps):
    loader = wrap(make())
    for epoch in range(3):
        iter(loader)  # One that delivers nothing uses nothing up.
        assert play(loader, steps) == expected(epoch, range(steps))
    assert play(loader) == expected(3)
    assert play(loader) == expected(4)


def test_short_passes_reach_nearly_all_senders():
    loader = make()
    batches = [batch for _ in range(50) for batch in islice(loader, 5)]
    assert len({item for batch in batches for item in batch.info["sender_index"].tolist()}) > 440


def test_set_epoch_decides_and_outlasts_one_look():
    loader = make()
    play(loader, 5)
    loader.set_epoch(0)
    assert play(loader, 5) == expected(0, range(5))
    loader.set_epoch(7)
    assert [play(loader, 1) for _ in range(4)] == [expected(epoch, [0]) for epoch in (7, 7, 8, 9)]


def test_a_state_from_a_left_pass_goes_on_with_it_once():
    loader = make()
    play(loader, 5)
    state = loader.state_dict()
    play(loader, 5)
    loader.load_state_dict(state)
    assert play(loader, 5) == expected(0, range(5, 10))
    assert play(loader) == expected(1)


def test_ranks_stay_together_though_only_one_looks_at_a_batch():
    ranks = [make(rank=rank, world_size=2) for rank in range(2)]
    for epoch, steps in enumerate([30, 3, 3]):
        if epoch < 2:
            next(iter(ranks[0]))
        for rank, loader in enumerate(ranks):
            assert play(loader, steps) == expected(epoch, range(steps), rank=rank, world_size=2)
        assert ranks[0].state_dict() == ranks[1].state_dict()


def test_a_look_from_inside_a_pass_leaves_its_state_and_the_next_epoch_alone():
    loader = make()
    batches = iter(loader)
    play(batches, 3)
    assert play(loader, 1) == expected(1, [0])
    play(batches, 1)
    assert (loader.epoch, loader.state_dict()["games_done"]) == (0, 32)
    assert play(batches) == expected(0, range(4, 60))
    assert play(loader) == expected(1)
