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
    """The better of the receivers that learn how often each class, or item, is the target."""

    class TargetAlone:
        def deal(self, catalog, seed, epoch, numbers):
            return rg.samplers.deal(game, catalog, seed, epoch, numbers)._replace(info={})

    columns = {"views": table.views, "instances": table.instances}
    catalog = rg.Catalog.from_arrays(np.zeros((len(table), 1)), table.labels, **columns)
    blind = rg.audit(catalog, TargetAlone()).blind
    return max(blind["class frequency"].accuracy, blind["item frequency"].accuracy)


def instance_groups(catalog):
    groups = {}
    for key, instance in zip(catalog.keys, catalog.instances, strict=True):
        groups.setdefault(instance, []).append(key)
    return sorted(groups.values())
