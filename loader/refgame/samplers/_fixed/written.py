"""Games by the names of their images, and how arrays become those."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._errors import OptionError
from ..._options import as_array, item_numbers
from ..._table.columns import Column

CHECK_COLUMN = "data_check"


class Seat(NamedTuple):
    """A game's place in a shared pool."""

    pool: int
    position: int


class Written(NamedTuple):
    """One game, by the names of its images."""

    sender: str | list[str]
    """One image, or a list of any number, which may end with empty names for empty places."""
    candidates: list[str]
    """Those that are shown. In a shared pool, only the one at the game's own position."""
    target: int
    correct: list[int]
    """The other right positions, if any."""
    unshown: int = 0
    """The empty places after its candidates."""
    seat: Seat | None = None
    check: str = ""
    """A hash of its images, where their keys are only positions."""
    line: int = 0
    """Its line, if it is from a file. The remaining fields describe that line."""
    cells: Mapping[str, str] = {}
    """What it has in the user's own columns, as the file spells it."""
    separator: str = ","
    version: int = 1

    @property
    def senders(self) -> list[str]:
        return [self.sender] if isinstance(self.sender, str) else self.sender

    @property
    def places(self) -> int:
        return len(self.candidates) + self.unshown

    @property
    def has_escapes(self) -> bool:
        return self.version > 1 and bool(self.cells)

    def place_in(self, source: str) -> str:
        return f"{source}, line {self.line}" if self.line else source


def seated(games: Sequence[Written], size: int) -> list[Written]:
    """Makes a pool of every `size` games in a row."""
    return [game._replace(seat=Seat(*divmod(n, size))) for n, game in enumerate(games)]


def pool_size(games: Sequence[Written]) -> int | None:
    last = games[-1].seat
    return last.position + 1 if last else None


def games_of_arrays(
    keys: Sequence[str], sender: Any, candidates: Any, target: Any, correct: Any
) -> list[Written]:
    """Checks and converts the arguments of `FixedGames.from_arrays`."""
    target = as_array("target", target)
    if sender is None:
        sender = np.empty((*target.shape, 0), np.int64)
    is_in_rows = as_array("sender", sender).ndim == 2 and target.ndim == 1
    sender = _names("sender", sender, keys, has_empty_places=is_in_rows)
    candidates = _names("candidates", candidates, keys, has_empty_places=target.ndim == 1)
    has_rows = candidates.ndim == 2 and len(candidates) > 0 and candidates.shape[1] > 1
    fits_rows = target.shape in (candidates.shape[:1], candidates.shape)
    if not (has_rows and fits_rows and target.shape in (sender.shape, sender.shape[:-1])):
        raise OptionError(
            "sender, candidates and target need the shapes [n] or [n, S], [n, K] and [n], with K "
            "at least 2, or all [pools, B] for shared pools; "
            f"got {list(sender.shape)}, {list(candidates.shape)} and {list(target.shape)}"
        )
    size = candidates.shape[1]
    targets = target.ravel().tolist()
    if target.dtype.kind not in "iu" or target.min() < 0 or target.max() > size:
        raise OptionError(
            f"target must be positions from 0 to {size - 1}, or {size} for none; "
            f"got {target.dtype} from {min(targets)} to {max(targets)}"
        )
    shape = (*target.shape, size)
    correct = np.zeros(shape, bool) if correct is None else as_array("correct", correct)
    if correct.shape != shape or correct.dtype != bool:
        raise OptionError(
            f"correct must be a mask of shape {list(shape)}; "
            f"got {correct.dtype} of shape {list(correct.shape)}"
        )

    also_correct = correct & (np.arange(size) != target[..., None])
    positions = [np.flatnonzero(row).tolist() for row in also_correct.reshape(-1, size)]
    lineups = candidates.reshape(target.size, -1).tolist()
    senders = sender.reshape(target.size, *sender.shape[target.ndim :]).tolist()
    games = list(map(Written, senders, lineups, targets, positions))
    if target.ndim == 2:
        return seated(games, size)
    try:
        return list(map(without_empty_places, games))
    except ValueError as error:
        raise OptionError(str(error)) from None


def without_empty_places(game: Written) -> Written:
    """Counts the candidates that have no name as unshown."""
    if isinstance(game.sender, list) and "" in game.sender:
        first_empty = game.sender.index("")
        if first_empty == 0 or any(game.sender[first_empty:]):
            raise ValueError("a sender's empty places must come after one or more images")
    if all(game.candidates):
        return game
    shown = game.candidates[: game.candidates.index("")]
    if len(shown) < 2 or any(game.candidates[len(shown) :]):
        raise ValueError("a game needs two or more candidates, and any empty places after them")
    if any(len(shown) <= place < game.places for place in (game.target, *game.correct)):
        raise ValueError("an empty place cannot be right")
    return game._replace(candidates=shown, unshown=game.places - len(shown))


def _names(argument: str, given: Any, keys: Sequence[str], has_empty_places: bool) -> Column:
    """An array of keys, from keys or item numbers of any shape. An empty place has no name."""
    array = as_array(argument, given)
    if array.dtype.kind in "OUT":
        names = np.array(given, object)
        if all(isinstance(name, str) for name in names.flat):
            return names
    elif array.dtype != bool:
        names = np.full(array.shape, "", object)
        is_shown = array != -1 if has_empty_places else np.ones(array.shape, bool)
        if is_shown.any():
            items = item_numbers(argument, array[is_shown], len(keys))
            names[is_shown] = np.array(keys, object)[items]
        return names
    raise OptionError(f"{argument} must be item numbers or keys; got {array.dtype}")
