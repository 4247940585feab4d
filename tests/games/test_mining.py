"""Which embeddings a loader's hard distractors come from, and when they are searched."""

import json
import pickle

import numpy as np
import pytest
import torch

import refgame as rg
from refgame import samplers
from refgame.samplers._neighbours import Neighbours

GAME = rg.Game(4, distractors="any")
CATALOG = rg.Catalog.from_arrays(np.arange(400.0).reshape(200, 2))
OLD, NEW = torch.randn(2, 200, 16, generator=torch.Generator().manual_seed(0))


class UsersOwn:
    def __init__(self, sampler):
        self.sampler = sampler

    def deal(self, catalog, seed, epoch, numbers):
        return self.sampler.deal(catalog, seed, epoch, numbers)


def hard(embeddings, **options):
    return samplers.HardDistractors(GAME, embeddings, **options)


def loader_of(sampler):
    return rg.GameLoader(CATALOG, sampler, 4)


def games_of(batches):
    return [(b.info["candidate_index"].tolist(), b.target.tolist()) for b in batches]


@pytest.mark.parametrize("wrap", [lambda sampler: sampler, samplers.Pools, UsersOwn])
@pytest.mark.parametrize("form", [torch.clone, torch.Tensor.bfloat16, lambda x: x.numpy().copy()])
def test_each_loader_keeps_the_values_that_it_was_made_with(wrap, form):
    bank = form(OLD)
    sampler = wrap(hard(bank))
    before = loader_of(sampler)
    bank[:] = form(NEW)
    after = loader_of(sampler)
    copy = pickle.loads(pickle.dumps(before))
    old, new = (games_of(loader_of(wrap(hard(form(values))))) for values in (OLD, NEW))
    assert old != new
    assert games_of(after) == new
    assert games_of(before) == games_of(copy) == old


def test_bfloat16_with_a_gradient_gives_the_games_of_its_values():
    values = OLD.bfloat16().requires_grad_() * 2
    assert games_of(loader_of(hard(values))) == games_of(loader_of(hard(values.detach().double())))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_new_loader_follows_the_model_and_an_old_one_does_not(catalog, dtype):
    model, pixels = torch.nn.Conv2d(3, 8, 8, 8).to(dtype), rg.Pixels(16, dtype=dtype)

    def loader(sampler=None):
        sampler = sampler or hard(rg.Features(model, pixels))
        return rg.GameLoader(catalog, sampler, 8, pixels=pixels)

    first = loader()
    old = games_of(loader())
    model.reset_parameters()
    assert games_of(loader(first.game)) == games_of(loader()) != old
    assert games_of(first) == old


def test_a_state_from_between_epochs_takes_new_embeddings_but_no_other_rules():
    first = loader_of(hard(OLD))
    list(first)
    state = json.loads(json.dumps(first.state_dict()))
    resumed, uninterrupted = loader_of(hard(NEW)), loader_of(hard(NEW))
    resumed.load_state_dict(state)
    uninterrupted.set_epoch(1)
    assert games_of(resumed) == games_of(uninterrupted)
    three = samplers.HardDistractors(rg.Game(3, distractors="any"), OLD, nearest=3)
    for other in (three, hard(OLD, nearest=5), hard(OLD, fair=False), samplers.Pools(hard(OLD))):
        with pytest.raises(rg.StateError, match="its rules"):
            loader_of(other).load_state_dict(state)


def test_a_state_from_inside_an_epoch_needs_that_epochs_embeddings():
    bank = OLD.clone()
    first = loader_of(hard(bank))
    batches = iter(first)
    next(batches)
    bank.copy_(NEW)
    state = first.state_dict()
    with pytest.raises(rg.StateError, match="the embeddings that the epoch began with"):
        loader_of(hard(bank)).load_state_dict(state)
    resumed = loader_of(hard(OLD))
    resumed.load_state_dict(state)
    assert games_of(resumed) == games_of(batches)


def test_the_first_batch_searches_only_for_itself_and_no_item_is_searched_twice(monkeypatch):
    searched, search = [], Neighbours._search

    def counted(self, items):
        searched.extend(items.tolist())
        return search(self, items)

    monkeypatch.setattr(Neighbours, "_search", counted)
    loader = loader_of(hard(OLD))
    batches = iter(loader)
    next(batches)
    assert len(searched) == 4
    list(batches), list(loader)
    assert sorted(searched) == list(range(200))
