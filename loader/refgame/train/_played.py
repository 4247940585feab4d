"""Games that have been played, as arrays of item numbers."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from .._arrays import Flags, Ints
from .._errors import OptionError
from .._games.lineups import UNSHOWN
from .._loader.sheet import as_text
from .._table.columns import Column, text_column

NO_ANSWER = -1


class Played(NamedTuple):
    """Each array goes over the games. A `target` or `pick` of K means that none is right."""

    sender: Ints
    candidates: Ints
    """`[games, K]`, even for a pool."""
    target: Ints
    correct: Flags
    """`[games, K]`."""
    pick: Ints
    values: dict[str, Column]
    pool: int
    """If every so many games in a row make a whole pool, that number, and else 0."""

    @property
    def places(self) -> int:
        return int(self.candidates.shape[1])

    @property
    def right(self) -> Flags:
        is_marked = self.correct & (self.pick[:, None] == np.arange(self.places))
        right: Flags = is_marked.any(axis=1) | (self.pick == self.target)
        return right

    @property
    def subjects(self) -> Ints:
        """The item that each game is about: its target, or else what the sender sees first."""
        senders = self.sender.reshape(len(self.sender), -1)[:, :1]
        last_resort = np.full(len(senders), UNSHOWN)
        choices = np.column_stack([self.candidates, senders, last_resort])
        subjects: Ints = choices[np.arange(len(choices)), self.target]
        return subjects

    def take(self, games: Ints) -> Self:
        if np.array_equal(games, np.arange(len(self.target))):
            return self
        return self._replace(
            sender=self.sender[games],
            candidates=self.candidates[games],
            target=self.target[games],
            correct=self.correct[games],
            pick=self.pick[games],
            values={name: column[games] for name, column in self.values.items()},
            pool=0,
        )

    def widened(self, places: int) -> Self:
        """The same games, with empty places at their end."""
        if places == self.places:
            return self
        more = ((0, 0), (0, places - self.places))
        return self._replace(
            candidates=np.pad(self.candidates, more, constant_values=UNSHOWN),
            correct=np.pad(self.correct, more),
            target=np.where(self.target == self.places, places, self.target),
            pick=np.where(self.pick == self.places, places, self.pick),
        )

    def narrowed(self, places: int) -> Self:
        """The same games with only their target, their pick and their first other candidates."""
        if places >= self.places:
            return self
        every = np.arange(self.places)
        is_needed = (every == self.target[:, None]) | (every == self.pick[:, None])
        kept = np.sort(np.argsort(~is_needed, axis=1, kind="stable")[:, :places], axis=1)

        def moved(position: Ints) -> Ints:
            return np.where(position == NO_ANSWER, NO_ANSWER, (kept < position[:, None]).sum(1))

        return self._replace(
            candidates=np.take_along_axis(self.candidates, kept, axis=1),
            correct=np.take_along_axis(self.correct, kept, axis=1),
            target=moved(self.target),
            pick=moved(self.pick),
            pool=0,
        )


def joined(parts: Sequence[Played]) -> Played:
    """One after the other, with the values that all of them have."""
    if len({part.sender.ndim for part in parts}) > 1:
        raise OptionError("some senders see one image, and others a list of them: use two logs")
    places = max(part.places for part in parts)
    parts = [part.widened(places) for part in parts]
    names = [name for name in parts[0].values if all(name in part.values for part in parts)]
    pools = {part.pool for part in parts}
    return Played(
        sender=_padded([part.sender for part in parts], UNSHOWN),
        candidates=np.concatenate([part.candidates for part in parts]),
        target=np.concatenate([part.target for part in parts]),
        correct=np.concatenate([part.correct for part in parts]),
        pick=np.concatenate([part.pick for part in parts]),
        values={name: _one_column(name, [part.values[name] for part in parts]) for name in names},
        pool=pools.pop() if len(pools) == 1 else 0,
    )


def _one_column(name: str, parts: list[Column]) -> Column:
    """Values of several shapes, such as messages of any length, become texts."""
    if len({(part.shape[1:], part.dtype == object) for part in parts}) == 1:
        return np.concatenate(parts)
    is_for_each_image = name.startswith(("sender_", "candidate_"))
    if is_for_each_image and all(part.ndim == 2 for part in parts):
        return _padded(parts, 0)  # As in a batch, which has zeros for its empty places.
    return text_column([as_text(value) for part in parts for value in part])


def _padded(parts: list[Column], filler: int) -> Column:
    """One after the other, with short rows filled up at their end."""
    if len({part.shape[1:] for part in parts}) == 1:
        return np.concatenate(parts)
    width = max(part.shape[1] for part in parts)
    return np.concatenate(
        [
            np.pad(part, ((0, 0), (0, width - part.shape[1])), constant_values=filler)
            for part in parts
        ]
    )
