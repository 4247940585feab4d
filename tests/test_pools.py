"""Shared pools: in order, from line-ups, from a user's sampler, and fixed."""

import pytest
import torch

import refgame as rg


def test_an_unshuffled_pool_has_the_same_games_with_the_diagonal_right(catalog):
    pixels = rg.Pixels(16, augment=rg.Augment(stored_size=24, crop=(0.3, 1), flip=0.5))
    mixed, plain = (
        rg.GameLoader(catalog, rg.Game(distractors="batch", shuffle=on), 7, pixels=pixels, games=18)
        for on in (True, False)
    )
    for ours, theirs in zip(plain, mixed, strict=True):
        assert ours.target.tolist() == list(range(len(ours.target)))
        assert torch.equal(ours.sender, theirs.sender)
        assert torch.equal(ours.candidates, theirs.candidates[theirs.target])
        assert torch.equal(ours.info["correct"], theirs.info["correct"][:, theirs.target])
    with pytest.raises(rg.StateError, match="shuffle=False"):
        mixed.load_state_dict(plain.state_dict())


def test_only_a_pool_may_stay_in_order():
    with pytest.raises(rg.OptionError, match="give the target away"):
        rg.Game(shuffle=False)
    with pytest.raises(rg.OptionError, match="shuffle must be"):
        rg.Game(distractors="batch", shuffle="no")
