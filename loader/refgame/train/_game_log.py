"""A record of how games went."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, compress, zip_longest
from typing import Any, overload

import numpy as np
from PIL import Image

from .._errors import OptionError, some
from .._games.lineups import UNSHOWN
from .._loader.batch import Batch
from .._loader.catalog import Catalog
from .._loader.sheet import contact_sheet, first_batch, require_room
from .._options import count, instance_of, item_numbers
from .._table.columns import Column, read_only
from .._text import PathLike
from ..samplers._fixed.cells import free_names
from ..samplers._fixed.games import FixedGames
from ._accuracy import Accuracy
from ._entries import Entry, entries_of_records, entry_of_batch
from ._played import Played, joined
from ._ranks import from_all_ranks

_MOST_CANDIDATES_DRAWN = 10
_TAKEN = ("catalog", "candidates", "class", "right", "shown")


class GameLog:
    """Keeps the item numbers, picks and messages of games, and no image.

    With several ranks, the first look at the log after an `add` gathers all of their games, so
    every rank must take it.

    Args:
        catalog: The very catalog that the games are played on.
        across_ranks: `False` keeps the log to this rank, for when it plays all games itself.

    Example:
        from refgame import train

        catalog = rg.Catalog.open("refgame-demo/data")
        log = train.GameLog(catalog)
        for batch in rg.GameLoader(catalog, rg.Game(4), 32, games=64):
            log.add(batch, torch.zeros_like(batch.target), message=["the first one"] * 32)
        assert log.accuracy().low < 0.25 < log.accuracy().high
        log.sheet(~log.columns["right"]).save("lost.png")
    """

    def __init__(self, catalog: Catalog, *, across_ranks: bool = True) -> None:
        instance_of("catalog", catalog, Catalog)
        self.catalog = catalog
        self._across_ranks = across_ranks
        self._names: set[str] | None = None
        self._added: list[Entry] = []
        self._is_read = False
        self._played: Played | None = None

    def add(
        self,
        batch: Batch | Mapping[str, Any] | Sequence[Mapping[str, Any]],
        pick: Any,
        **values: Any,
    ) -> None:
        """Logs a batch, a list of records or one record, without waiting for a GPU.

        Args:
            batch: The games. Those that `valid` marks as padding are left out.
            pick: For each game, the position that the receiver chose, or its candidates' scores.
                K means "none of them", and -1 or `None` means no answer.
            values: A text, a number or a row of numbers for each game. Sheets show `message`.
                Rows whose length changes between calls become texts.
        """
        self._require_names(set(values))
        if isinstance(batch, Mapping):
            values = {name: _list_of(value) for name, value in values.items()}
            self.add([batch], _list_of(pick), **values)
            return
        if isinstance(batch, Batch):
            self._added.append(entry_of_batch(self.catalog, batch, pick, values))
        elif isinstance(batch, Sequence) and all(isinstance(one, Mapping) for one in batch):
            records: Sequence[Any] = batch
            self._added += entries_of_records(self.catalog, records, pick, values)
        else:
            raise OptionError(f"add takes a Batch or records; got {type(batch).__name__}")
        self._names = set(values)
        self._is_read = False

    @property
    def columns(self) -> dict[str, Column]:
        """Each game's `right` and `pick`, its values, and what a sampler has put in its `info`."""
        played = self._read()
        if played is None:
            return {"right": np.zeros(0, bool), "pick": np.zeros(0, np.int64)}
        return {name: read_only(column) for name, column in _columns_of(played).items()}

    @overload
    def accuracy(self, by: None = None) -> Accuracy: ...
    @overload
    def accuracy(self, by: str) -> dict[Any, Accuracy]: ...
    def accuracy(self, by: str | None = None) -> Accuracy | dict[Any, Accuracy]:
        """Of all games, or for each value of `"class"`, of a catalog's column or of the log's.

        Classes and a catalog's columns are the target's. Where that is absent, they are the
        sender's, and `None` if the sender has no image.
        """
        right = self.columns["right"]
        if by is None:
            return Accuracy.of(int(right.sum()), len(right))
        groups = self._groups(by)
        games = Counter(groups)
        won = Counter(compress(groups, right))
        in_order = sorted(games, key=lambda group: (group is None, group))
        return {group: Accuracy.of(won[group], games[group]) for group in in_order}

    def sheet(self, games: Any = None, *, most: int = 8, size: int = 128) -> Image.Image:
        """Draws games with their pick and `message`. Of a long line-up, it draws ten candidates.

        Args:
            games: A mask or numbers that go by `columns`. By default, all.
            most: How many of them to draw.
            size: Each image's side in pixels.
        """
        most = count("most", most)
        played = self._chosen(games)
        if played is None:
            return contact_sheet([], self.catalog.classes)
        played = played.take(np.arange(min(most, len(played.target))))
        fixed = self._fixed(played.narrowed(_MOST_CANDIDATES_DRAWN)._replace(pool=0))
        require_room(len(fixed) * (1 + _MOST_CANDIDATES_DRAWN), size, "most or size")
        batch = first_batch(self.catalog, fixed, len(fixed), size)
        return contact_sheet([batch], self.catalog.classes)

    def write(self, path: PathLike, games: Any = None) -> None:
        """Saves fixed games that play these again, with `columns`. `games` is as for `sheet`.

        Pools stay pools if all are full and all games are saved. Otherwise each game gets its pool
        as its own candidates.
        """
        played = self._chosen(games)
        if played is None:
            raise OptionError(f"there are no games to write to {path}")
        self._fixed(played).write(path)

    def _require_names(self, names: set[str]) -> None:
        for name in names:
            if name in _TAKEN or free_names([name]) != [name]:
                raise OptionError(f"a log has its own use for the name {name!r}: choose another")
        if self._names is not None and names != self._names:
            raise OptionError(
                f"each add needs the same values, but {some(sorted(names ^ self._names))} "
                "came with only some"
            )

    def _read(self) -> Played | None:
        """All games so far, if there are any."""
        if self._is_read:
            return self._played
        own = [entry.on_host() for entry in self._added]
        # Checks come after the gathering, so that no rank waits for one that has failed.
        of_ranks = from_all_ranks(own) if self._across_ranks else [own]
        # Step by step and then rank by rank, which is how a loader shares out its games.
        entries = filter(None, chain.from_iterable(zip_longest(*of_ranks)))
        parts = [self._played, *(entry.played(self.catalog) for entry in entries)]
        with_games = [part for part in parts if part is not None and len(part.target)]
        self._played = joined(with_games) if with_games else None
        self._added = []
        self._is_read = True
        return self._played

    def _chosen(self, games: Any) -> Played | None:
        played = self._read()
        if played is None or games is None:
            return played
        numbers = item_numbers("games", games, len(played.target)).ravel()
        return played.take(numbers) if len(numbers) else None

    def _groups(self, by: str) -> list[Any]:
        """Each game's value of a column."""
        played = self._read()
        if played is None:
            return []
        own = _columns_of(played)
        if by in own and by in self.catalog.columns:
            raise OptionError(f"both the log and the catalog have a column {by!r}: rename one")
        if by in own:
            return list(map(_hashable, own[by].tolist()))
        if by == "class":
            of_items = np.array(self.catalog.classes, object)[self.catalog.labels]
        elif by in self.catalog.columns:
            of_items = self.catalog.columns[by]
        else:
            known = some(["class", *self.catalog.columns, *own], 20)
            raise OptionError(f"there is no column {by!r}; there are {known}")
        items = played.subjects
        pairs = zip(items.tolist(), of_items[items].tolist(), strict=True)
        return [None if item == UNSHOWN else _hashable(value) for item, value in pairs]

    def _fixed(self, played: Played) -> FixedGames:
        sender, candidates, target, correct = played[:4]
        if played.pool:  # Pools go in as stacked batches.
            candidates = candidates[:: played.pool]
            sender = sender.reshape(*candidates.shape, *sender.shape[1:])
            target = target.reshape(candidates.shape)
            correct = correct.reshape(*candidates.shape, played.pool)
        own = _columns_of(played)
        columns = dict(zip(free_names(list(own)), own.values(), strict=True))
        return FixedGames.from_arrays(
            self.catalog, sender, candidates, target, correct=correct, **columns
        )


def _columns_of(played: Played) -> dict[str, Column]:
    return {"right": played.right, "pick": played.pick, **played.values}


def _list_of(value: Any) -> Any:
    """One game's value as a list for one game. A tensor stays on its device."""
    return value[None] if hasattr(value, "ndim") else [value]


def _hashable(value: Any) -> Any:
    """NaN equals nothing, so each would be a group of its own."""
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return None if value != value else value
