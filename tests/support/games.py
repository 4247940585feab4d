"""Tables without images, and checks of the games dealt on them."""

import numpy as np

import refgame as rg
from refgame._games.dealer import GameDealer
from support.helpers import make_table

MATCHES = ["instance", "class", "other_instance"]
DISTRACTORS = ["classes", "other_class", "same_class", "any", "batch"]
EVEN = make_table([[2] * 4] * 6)


def deal(table, game, count, seed=0, epoch=0, games=None):
    dealt = GameDealer(table, game, seed, games).deal(epoch, np.arange(count)[None])
    info = {name: values[0] for name, values in dealt.info.items()}
    return dealt.sender[0], dealt.candidates[0], dealt.target[0], info


def all_distinct(rows):
    return all(len(set(row)) == len(row) for row in rows.tolist())


TABLE = make_table([[2] * 8] * 10)
VECTORS = np.sin(np.arange(len(TABLE) * 6.0) ** 1.5).round(3).reshape(-1, 6)
CATALOG = rg.Catalog.from_arrays(
    VECTORS, TABLE.labels, views=TABLE.views, instances=TABLE.instances, keys=TABLE.keys
)
LABELS, INSTANCES = TABLE.labels, TABLE.instances
GAMES = 60_000


def blind_accuracy(table, game):
    """A receiver that learns how often each class, or item, is the target when it is shown."""
    _, candidates, target, _ = deal(table, game, 2 * GAMES)
    is_target = np.arange(game.candidates) == target[:, None]
    scores = []
    for feature in (table.labels[candidates], candidates):
        shown = np.bincount(feature[:GAMES].ravel(), minlength=len(table))
        won = np.bincount(feature[:GAMES][is_target[:GAMES]], minlength=len(table))
        guess = ((won + 1) / (shown + game.candidates))[feature[GAMES:]].argmax(axis=1)
        scores.append(np.mean(guess == target[GAMES:]))
    return max(scores)


def instance_groups(catalog):
    groups = {}
    for key, instance in zip(catalog.keys, catalog.instances, strict=True):
        groups.setdefault(instance, []).append(key)
    return sorted(groups.values())
