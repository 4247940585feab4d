"""A seed gives the same games in every release. These values must never change."""

import hashlib

import numpy as np
import pytest

import refgame as rg
from helpers import make_table
from test_games import deal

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
    ("other_instance", "any", "epoch"): "1c51ccfcf99e",
    ("other_instance", "any", "class"): "8507a28a0b2a",
    ("other_instance", "batch", "epoch"): "1c980d417658",
    ("other_instance", "batch", "class"): "d70d4660943b",
}


def digest(match, distractors, draw):
    game, numbers = rg.Game(3, match=match, distractors=distractors, draw=draw), []
    for table in (UNEVEN, LARGE):
        numbers += deal(table, game, 300, seed=2**63 + 5, epoch=3)[:3]
    return hashlib.sha256(np.concatenate(numbers, axis=None).astype("<i8")).hexdigest()[:12]


@pytest.mark.parametrize("rules", DIGESTS)
def test_each_rules_games_are_pinned(rules):
    assert digest(*rules) == DIGESTS[rules]


def test_the_first_games_of_a_seed():
    games = deal(UNEVEN, rg.Game(3), 4, seed=1)[:3]
    assert [column.tolist() for column in games] == [
        [7, 219, 11, 137],
        [[5, 199, 25], [82, 48, 217], [0, 9, 194], [82, 136, 12]],
        [0, 2, 1, 1],
    ]
