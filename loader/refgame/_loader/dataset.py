"""Games as a map-style data set of records."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils.data import Dataset

from .._arrays import Ints
from .._errors import BackendError, OptionError
from .._games.dealer import first_games, require_batch_size
from .._games.game import Game
from .._images.row_format import Show
from .._options import instance_of
from .catalog import Catalog
from .dealt import Dealing
from .info import chosen_columns, require_free_names
from .originals import Form, Originals
from .records import Record, numbered_records, with_images
from .sampler import Sampler, bind
from .schedule import checked_epoch
from .searches import Searches

if TYPE_CHECKING:
    import datasets

_GAMES_READ_AT_ONCE = 8
_GAMES_DEALT_AT_ONCE = 4096
_STORED = ("target", "sender_index", "candidate_index")


class GameDataset(Dataset[Any]):
    """An epoch of games as dicts, with images as they are. Item `i` is a loader's game `i`.

    A record has `sender`, `candidates`, `target`, `sender_key` and `candidate_keys`, and all that
    a batch's `info` would have, as plain values.

    Args:
        catalog: The data set.
        game: The rules, `FixedGames` or a sampler. A `Game` with a shared pool plays as in a loader
            whose `batch_size` is its `candidates`.
        seed: As for `GameLoader`, like `games` and `columns`.
        images: `"pil"` gives upright RGB pictures at their own size, `"bytes"` the files, and
            `"url"` a `data:` URL or the service's. `None` leaves images out.
        show: `"scene"` gives each region's whole image, in place of its box.
        transform: Makes an item of each record.

    Example:
        games = rg.GameDataset(rg.Catalog.open("refgame-demo/data"), rg.Game(4))
        record = games[3]
        right_picture = record["candidates"][record["target"]]
    """

    def __init__(
        self,
        catalog: Catalog,
        game: Game | Sampler,
        *,
        seed: int = 0,
        games: int | None = None,
        columns: Iterable[str] = (),
        images: Form | None = "pil",
        show: Show = "item",
        transform: Callable[[Record], Any] | None = None,
    ) -> None:
        instance_of("catalog", catalog, Catalog)
        if transform is not None and not callable(transform):
            raise OptionError(f"transform must be a function of a record; got {transform!r}")
        self.catalog = catalog
        self.game = game
        self.seed = seed
        self.columns = tuple(chosen_columns(catalog.columns, columns))
        self.images = images
        self.show = show
        self.transform = transform
        self._games = games
        self._searches = Searches()
        self._epoch = torch.zeros((), dtype=torch.int64, device="cpu")
        self._start()

    def __getstate__(self) -> dict[str, Any]:
        left_out = ("_dealing", "_originals")
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()

    def _start(self) -> None:
        # So that workers that are already running see a change.
        self._epoch.share_memory_()  # type: ignore[no-untyped-call]
        dealer = bind(self.game, self.catalog, self.seed, self._games, self._searches)
        require_free_names(
            self.columns, {"sender_key", "candidate_keys", *first_games(dealer).info}
        )
        self._dealing = Dealing(self.catalog, dealer, self.seed, self.columns)
        self._originals = None
        if self.images is not None:
            self._originals = Originals(self.catalog, self.images, self.show)
        self._pool = dealer.games_per_pool
        if dealer.is_pool and self._pool is None:
            if not isinstance(self.game, Game):
                raise OptionError("records need a pool's size: give the sampler games_per_pool")
            self._pool = self.game.candidates
            require_batch_size(dealer, self._pool)

    @property
    def epoch(self) -> int:
        return int(self._epoch)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the games, here and in a `DataLoader`'s workers. Call it between passes."""
        self._epoch.fill_(checked_epoch(epoch, len(self)))

    def __len__(self) -> int:
        return self._dealing.dealer.games

    def __repr__(self) -> str:
        return f"<GameDataset: {len(self):,} games of epoch {self.epoch}, on {self.catalog!r}>"

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self.__getitems__(range(len(self))[index])
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """Several items, whose images are read in parallel. A `DataLoader` calls this."""
        numbers = np.array(list(map(self._number_of, indices)), np.int64)
        return self._finished(self._records(numbers)) if len(numbers) else []

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _GAMES_READ_AT_ONCE):
            yield from self[start : start + _GAMES_READ_AT_ONCE]

    def to_huggingface(self) -> "datasets.Dataset":
        """The current epoch as a `datasets.Dataset`. It stores integers, and reads images late."""
        try:
            import datasets
        except ImportError as error:
            raise BackendError("to_huggingface needs the package datasets: install it") from error

        stored: dict[str, list[Any]] = {name: [] for name in _STORED}
        for start in range(0, len(self), _GAMES_DEALT_AT_ONCE):
            numbers = np.arange(start, min(start + _GAMES_DEALT_AT_ONCE, len(self)))
            for record in self._records(numbers):
                for name, values in stored.items():
                    values.append(record[name])
        # With an epoch of its own, so that a later `set_epoch` leaves its rows as they are.
        frozen = copy(self)
        frozen._epoch = self._epoch.clone()
        table = datasets.Dataset.from_dict({"game": np.arange(len(self)), **stored})
        return table.with_transform(frozen._rows_for_huggingface)

    def _rows_for_huggingface(self, stored: dict[str, list[Any]]) -> dict[str, list[Any]]:
        """Without a game's number, such as for one column alone, what is stored is all there is."""
        if "game" not in stored or len(stored) == 1:
            return stored
        records = self._records(np.array(stored["game"], np.int64))
        # What the user has added or changed, as with `map`, has the last word.
        changed = {
            name: values
            for name, values in stored.items()
            if name != "game" and (name not in _STORED or values != [r[name] for r in records])
        }
        rows = self._finished(records)
        if not isinstance(rows[0], dict):
            raise OptionError("to_huggingface needs a transform that gives a dict")
        return {name: [row[name] for row in rows] for name in rows[0]} | changed

    def _number_of(self, index: int) -> int:
        number = operator.index(index)
        if not -len(self) <= number < len(self):
            raise IndexError(f"there is no game {number:,} in an epoch of {len(self):,}")
        return number % len(self)

    def _records(self, numbers: Ints) -> list[Record]:
        return numbered_records(self._dealing, self.epoch, numbers, self._pool)

    def _finished(self, records: list[Record]) -> list[Any]:
        if self._originals:
            records = with_images(records, self._originals)
        return list(map(self.transform, records)) if self.transform else records
