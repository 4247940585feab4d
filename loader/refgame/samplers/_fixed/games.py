"""Games that stay the same in every epoch."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, Self

import numpy as np

from ..._arrays import Ints
from ..._errors import DataError, OptionError
from ..._games.dealer import Deal, copies_of_targets, require_batch_size
from ..._games.dice import Dice
from ..._games.game import Game
from ..._games.pools import require_full_pools, whole_pools
from ..._loader.catalog import Catalog
from ..._loader.sampler import Sampler, bind, deals_many_pools
from ..._options import count, instance_of, whole
from ..._runtime.faults import passing_faults
from ..._runtime.files import output_path, replacing, writing
from ..._runtime.limits import require_memory
from ..._table.columns import Column
from ..._table.table import KeyIndex
from ..._text import PathLike, read_lines
from .cells import checked_columns, free_names
from .checks import checked
from .files import in_pool_order, parse_columns, parse_games, to_csv
from .shuffled import Shuffled
from .written import Written, games_of_arrays, pool_size, seated

_NOT_UTF_8 = re.compile(r"[\udc80-\udcff]")
# The memory that one image of a game takes, in integers, lists and text.
_BYTES_PER_NAME = 200


class FixedGames:
    """A list of games that stands in for a `Game`. An epoch plays each once, in order.

    Get one from `read`, `sample` or `from_arrays`. It names its images, so it works with any
    catalog that has them. Where keys are only positions, it also knows the images' contents, and
    refuses other data.

    Example:
        catalog = rg.Catalog.open("refgame-demo/data")
        rg.FixedGames.sample(catalog, rg.Game(4), 100).write("val.csv")
        loader = rg.GameLoader(catalog, rg.FixedGames.read("val.csv", catalog), 50)
        assert len(loader) == 2
    """

    is_fixed = True
    """Tells a loader to draw the same of an item's texts in every epoch."""
    columns: Mapping[str, Column] = {}
    """Numbers, a text or a list of texts for each game, which come with a batch's `info`."""

    def __init__(self, games: list[Written], catalog: Catalog, source: str) -> None:
        self._games = games
        self._source = source
        # The games as item numbers, with the keys of the catalog that last asked for them.
        self._found = (catalog.keys, self._find(catalog))

    @classmethod
    def read(cls, path: PathLike, catalog: Catalog) -> Self:
        """Reads CSV as `write` gives it, or a pair file: candidates, sender, target's position."""
        instance_of("catalog", catalog, Catalog)
        source = os.fspath(path)
        with passing_faults(f"read {source}"):
            # Version 1 holds a file's name in its own bytes, which need not be UTF-8.
            lines = read_lines(path, "surrogateescape")
        games = list(parse_games(lines, source))
        if not games:
            raise DataError(f"{source} holds no games")
        if games[0].seat:
            games = in_pool_order(games, source)
        fixed = cls(games, catalog, source)
        fixed.columns = parse_columns(games, source)
        return fixed

    @classmethod
    def from_arrays(
        cls,
        catalog: Catalog,
        sender: Any,
        candidates: Any,
        target: Any,
        *,
        correct: Any = None,
        **columns: Any,
    ) -> Self:
        """Builds n games from item numbers or keys.

        For shared pools, `sender`, `candidates` and `target` are all `[pools, B]`, as stacked
        batches are, and `correct` is `[pools, B, B]`. Columns go pool after pool.

        Args:
            catalog: The data set.
            sender: `[n]` item numbers or keys, `[n, S]` for several images, or `None` for none.
            candidates: `[n, K]` item numbers or keys. A short game ends with -1, or with `""`.
            target: `[n]` right positions. K means that none is right.
            correct: A mask `[n, K]` of further right positions.
            columns: Numbers of one shape, a text or a list of texts, for each game.
        """
        instance_of("catalog", catalog, Catalog)
        games = games_of_arrays(catalog.keys, sender, candidates, target, correct)
        fixed = cls(games, catalog, "the given games")
        fixed.columns = checked_columns(columns, games)
        return fixed

    @classmethod
    def sample(
        cls,
        catalog: Catalog,
        game: Game | Sampler,
        n: int,
        *,
        seed: int = 0,
        games_per_pool: int | None = None,
    ) -> Self:
        """Draws n games, independently of those that any loader plays, even with the same seed.

        A shared pool that takes any batch size needs one, as `games_per_pool`. What a sampler adds
        to `info` becomes columns.
        """
        instance_of("catalog", catalog, Catalog)
        n = count("n", n)
        dice = Dice.seeded(whole("seed", seed, 0, 2**64 - 1)).fork("fixed games")
        dealer = bind(game, catalog, dice.bits.item(), n)
        size = dealer.games_per_pool if games_per_pool is None else games_per_pool
        if dealer.is_pool and size is None:
            raise OptionError("to fix a shared pool, give its batch size as games_per_pool")
        if size is not None:
            if not dealer.is_pool:
                raise OptionError("games_per_pool is for shared pools, and these games have none")
            size = count("games_per_pool", size)
            require_batch_size(dealer, size, "games_per_pool")
            require_full_pools("n", n, size)
        # A pool adds a few masks of its size to each game.
        needed = dealer.images_per_game * _BYTES_PER_NAME + 4 * (size or 0)
        require_memory(n * needed, f"a list of {n:,} games")
        deal = dealer.deal(0, np.arange(n).reshape(-1, size or n))
        batches = slice(None) if dealer.is_pool else 0  # Other games were dealt as one batch.
        correct = deal.info["correct"][batches].astype(bool) if "correct" in deal.info else None
        games = games_of_arrays(
            catalog.keys,
            deal.sender[batches],
            deal.candidates[batches],
            deal.target[batches],
            correct,
        )
        fixed = cls(games, catalog, "the sampled games")
        # The games themselves say what is right, and which places are empty.
        known = {"correct", *fixed._found[1].info}
        info = {name: np.concatenate(deal.info[name]) for name in deal.info if name not in known}
        columns = dict(zip(free_names(list(info)), info.values(), strict=True))
        fixed.columns = checked_columns(columns, games)
        return fixed

    def shuffled(self) -> Shuffled:
        """A sampler that plays these games in a new order each epoch. Pools stay whole.

        Each game keeps its texts. `info["copy_of"]` is its number in this list.
        """
        return Shuffled(self)

    def restricted_to(self, catalog: Catalog) -> Self:
        """The games whose images are all in this catalog, such as a split. Pools stay whole."""
        instance_of("catalog", catalog, Catalog)
        keys, found = self._found
        own_keys = set(catalog.keys)
        items = np.column_stack([found.sender, found.candidates])
        is_inside = np.array([key in own_keys for key in keys])[items] | (items < 0)
        size = self.games_per_pool or 1
        is_kept = is_inside.reshape(len(self) // size, -1).all(axis=1).repeat(size)
        games = list(compress(self._games, is_kept))
        if not games:
            raise DataError(f"none of {self._source} has all of its images in {catalog!r}")
        if self.games_per_pool:
            games = seated(games, size)
        fixed = type(self)(games, catalog, self._source)
        fixed.columns = {name: values[is_kept] for name, values in self.columns.items()}
        return fixed

    @property
    def games_per_pool(self) -> int | None:
        """If the games share pools, the size of each, which a loader's `batch_size` must equal."""
        return pool_size(self._games)

    def write(self, path: PathLike) -> None:
        """Saves the games as CSV in UTF-8."""
        target = output_path(path)
        with writing(target), replacing(target) as file:
            file.write(to_csv(self._games, self.columns).encode())

    @deals_many_pools
    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        if self.games_per_pool:
            whole_pools(numbers, self.games_per_pool)  # Refuses a part of a pool.
        keys, games = self._found
        if keys is not catalog.keys:
            games = self._find(catalog)
            self._found = (catalog.keys, games)
        info = {name: values[numbers] for name, values in {**games.info, **self.columns}.items()}
        return Deal(games.sender[numbers], games.candidates[numbers], games.target[numbers], info)

    def __len__(self) -> int:
        return len(self._games)

    def __repr__(self) -> str:
        if self.games_per_pool:
            return f"<FixedGames: {len(self):,} games in pools of {self.games_per_pool}>"
        return f"<FixedGames: {len(self):,} games of {self._games[0].places} candidates>"

    def _find(self, catalog: Catalog) -> Deal:
        """All the games, as numbers of this catalog's items."""
        items = np.array(self._item_numbers(catalog.keys))
        self._games = games = checked(self._games, items, catalog, self._source)
        sender, candidates = np.hsplit(items, [len(games[0].senders)])
        if isinstance(games[0].sender, str):
            sender = sender[:, 0]
        target = np.array([game.target for game in games])

        size = self.games_per_pool
        if size:
            candidates = candidates[:, 0]
            require_memory(2 * len(games) * size, f"{len(games):,} games in pools of {size:,}")
            correct = copies_of_targets(candidates.reshape(-1, 1, size), target.reshape(-1, size))
            correct = correct.reshape(-1, size)
        else:
            correct = copies_of_targets(candidates, target)
        for row, game in zip(correct, games, strict=True):
            row[game.correct] = True
        has_several = correct.sum() > np.count_nonzero(target < correct.shape[1])
        info = {"correct": correct} if size or has_several else {}
        if (items < 0).any():
            if "" in catalog.keys:
                raise DataError("an item's key is empty, so it reads as an empty place: name it")
            info["shown"] = candidates >= 0
        return Deal(sender, candidates, target, info)

    def _item_numbers(self, keys: Sequence[str]) -> list[list[int]]:
        """For each game, its senders and then its candidates, with -1 for the unshown."""
        index = KeyIndex(keys)

        def find(name: str, game: Written) -> int:
            if not name and isinstance(game.sender, list):
                return -1
            item = index.find(name)
            if item is not None:
                return item
            place = game.place_in(self._source)
            if _NOT_UTF_8.search(name) and not any(map(_NOT_UTF_8.search, keys)):
                raise DataError(f"{place}: the text is not UTF-8; save it as UTF-8")
            raise DataError(f"{place}: the catalog has no {name!r}; its keys are like {keys[0]!r}")

        return [
            [find(name, game) for name in (*game.senders, *game.candidates)] + [-1] * game.unshown
            for game in self._games
        ]
