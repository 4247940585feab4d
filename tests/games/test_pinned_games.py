"""A seed gives the same games in every release. These values must never change."""

import hashlib

import numpy as np
import pytest

import refgame as rg
from refgame import samplers
from support.games import CATALOG, VECTORS, deal
from support.helpers import make_table

UNEVEN = make_table([[1 + (c + i) % 3 for i in range(3 + c * c)] for c in range(6)])
LARGE = make_table([[1] * 1000] * 5)
DIGESTS = {
    ("instance", "classes", "epoch"): "35751f9e0cca",
    ("instance", "classes", "class"): "87081f33b5e6",
    ("instance", "other_class", "epoch"): "656ddf8e078c",
    ("instance", "other_class", "class"): "4dd643d01f53",
    ("instance", "same_class", "epoch"): "0b09dfc40c79",
    ("instance", "same_class", "class"): "3469856ae84b",
    ("instance", "any", "epoch"): "af1c6935dd3e",
    ("instance", "any", "class"): "3eb78463557d",
    ("instance", "batch", "epoch"): "2dee60728b9d",
    ("instance", "batch", "class"): "c1384d1aec7f",
    ("class", "classes", "epoch"): "0cc4842b4aa0",
    ("class", "classes", "class"): "e3257083d49e",
    ("class", "other_class", "epoch"): "a2fa9a65ee83",
    ("class", "other_class", "class"): "caa2547d261e",
    ("class", "any", "epoch"): "57103f1cb7ad",
    ("class", "any", "class"): "36b976435b90",
    ("class", "batch", "epoch"): "b4af74548b6d",
    ("class", "batch", "class"): "e63ac2458dd8",
    ("other_instance", "classes", "epoch"): "181534c559e6",
    ("other_instance", "classes", "class"): "218f0f4dc7c6",
    ("other_instance", "other_class", "epoch"): "f8cb3971b243",
    ("other_instance", "other_class", "class"): "9f0bbc8ccc5d",
    ("other_instance", "any", "epoch"): "0fcebdcc9d5f",
    ("other_instance", "any", "class"): "541dad35e12a",
    ("other_instance", "batch", "epoch"): "1c980d417658",
    ("other_instance", "batch", "class"): "d70d4660943b",
}
WEIGHTED_DIGESTS = {
    ("instance", "classes", "epoch"): "938617b6b9a3",
    ("instance", "other_class", "class"): "536fd5139464",
    ("instance", "same_class", "epoch"): "7ada70af55aa",
    ("instance", "any", "epoch"): "f625bbeb2dd7",
    ("instance", "batch", "each_class"): "a155e9e75eda",
    ("class", "other_class", "epoch"): "211f0ac174d0",
    ("class", "any", "class"): "4b4baf763971",
    ("other_instance", "classes", "each_class"): "dc5bdcdc1f05",
    ("other_instance", "batch", "epoch"): "150aa0e52105",
}
SAMPLER_DIGESTS = {
    "one class": "0d6c82c7fa4f",
    "in order": "fd0486b76174",
    "similar": "caf0e378761f",
    "fair": "99eb86830dc1",
    "fair classes": "dd6c26a5b720",
}


def digest(match, distractors, draw, *, weighted=False):
    numbers = []
    for table in (UNEVEN, LARGE):
        items = np.arange(len(table))
        weights = (1 + items**2 % 23) / 7 * (items % 50 < 49) if weighted else None
        game = rg.Game(3, match=match, distractors=distractors, draw=draw, weights=weights)
        numbers += deal(table, game, 300, seed=2**63 + 5, epoch=3)[:3]
    return digest_of(numbers)


def sampler_digest(name):
    def hard(distractors, **options):
        game = rg.Game(3, distractors=distractors)
        return samplers.HardDistractors(game, VECTORS, nearest=4, **options)

    sampler = {
        "one class": samplers.Pools(rg.Game(3, distractors="same_class")),
        "in order": samplers.Pools(rg.Game(3, match="other_instance"), shuffle=False),
        "similar": samplers.Pools(hard("any")),
        "fair": hard("any", fair=True),
        "fair classes": hard("other_class", fair=True),
    }[name]
    return digest_of(sampler.deal(CATALOG, 2**63 + 5, 3, np.arange(300))[:3])


def digest_of(numbers):
    return hashlib.sha256(np.concatenate(numbers, axis=None).astype("<i8")).hexdigest()[:12]


@pytest.mark.parametrize("rules", DIGESTS)
def test_each_rules_games_are_pinned(rules):
    assert digest(*rules) == DIGESTS[rules]


@pytest.mark.parametrize("rules", WEIGHTED_DIGESTS)
def test_each_weighted_rules_games_are_pinned(rules):
    assert digest(*rules, weighted=True) == WEIGHTED_DIGESTS[rules]


@pytest.mark.parametrize("name", SAMPLER_DIGESTS)
def test_pools_and_fair_distractors_are_pinned(name):
    assert sampler_digest(name) == SAMPLER_DIGESTS[name]


def test_an_unshuffled_pool_is_pinned():
    games = deal(UNEVEN, rg.Game(distractors="batch", shuffle=False), 4, seed=1)[:3]
    assert [column.tolist() for column in games] == [
        [7, 219, 11, 137],
        [5, 217, 9, 136],
        [0, 1, 2, 3],
    ]


def test_the_first_games_of_a_seed():
    games = deal(UNEVEN, rg.Game(3, draw="epoch"), 4, seed=1)[:3]
    assert [column.tolist() for column in games] == [
        [7, 219, 11, 137],
        [[5, 199, 25], [82, 48, 217], [0, 9, 194], [82, 136, 12]],
        [0, 2, 1, 1],
    ]
