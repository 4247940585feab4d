"""Where a loader stands, and how that is saved.

A state of version 1 is a dict with these keys. It loads only if the last four are the loader's own.

    version            1
    epoch, games_done  The position. After an epoch's last batch, it is the next epoch's start.
    data               The numbers of items and classes, and a hash of the keys, classes, instances
                       and views
    rules              The `Game`, or a hash of a sampler's first games
    seed, games        The loader's options
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._errors import OptionError, StateError
from .._options import whole
from .schedule import checked_epoch

VERSION = 1
_OLD_SPLITS = (
    "if it was saved on a split from refgame 0.2 or earlier, make that split with "
    "`split_as_0_2` from CHANGELOG.md"
)


class Rules(NamedTuple):
    """How a saved state knows a loader's rules."""

    inside_an_epoch: str
    between_epochs: str
    """It leaves out what may change from one epoch to the next, as a sampler's embeddings may."""
    advice: tuple[str, ...] = ()
    """For a user whose state has other rules."""


class Identity(NamedTuple):
    """All that decides which game a position stands for."""

    data: str
    rules: Rules
    seed: int
    games: int

    def as_saved(self, games_done: int) -> dict[str, int | str]:
        rules = self.rules.inside_an_epoch if games_done else self.rules.between_epochs
        return self._asdict() | {"rules": rules}


@dataclass
class Position:
    """Where a loader stands. Every rule of resuming is here.

    Say an epoch has 100 games. After the last batch of epoch 3, the saved state is epoch 4 with 0
    games done. Once that is loaded, a trainer that goes on with epoch 4 plays all of it. One that
    counts epochs itself, and was saved inside epoch 3, calls `set_epoch(3)`: it gets epoch 3 with
    100 games done, which is an empty pass, so no game is played twice.

    A pass that is left early looks like one that has only paused. So the position stays where that
    pass got to, which is what a state must hold, until another pass begins.
    """

    games: int
    epoch: int = 0
    start: int = 0
    """Where a pass over this epoch begins: 0, or a loaded position."""
    games_done: int = 0
    """What all ranks have received of this epoch, in the latest pass."""
    is_loaded: bool = False
    """Whether it stands where a loaded state put it, and no epoch has been set since."""
    loads: int = 0
    """How often a state was loaded. An open pass starts over from each new one."""
    moves: int = 0
    """How often an epoch was chosen or finished. A pass from before that no longer counts."""
    steps_taken: int = 0
    """By the latest pass, since the epoch was last chosen or begun."""
    is_chosen: bool = False
    """Whether `set_epoch` or a state chose the epoch."""
    follows_a_left_pass: bool = False
    batches: int = 0
    """For `Stats`, as is `wait_seconds`. Neither is saved."""
    wait_seconds: float = 0.0

    def set_epoch(self, epoch: int) -> None:
        epoch = checked_epoch(epoch, self.games)
        if epoch != self.epoch:
            self._move_to(epoch, self.games if self.was_saved_at_end_of(epoch) else 0)
            self.moves += 1
        self.is_loaded = False
        self._choose()

    def was_saved_at_end_of(self, epoch: int) -> bool:
        return self.is_loaded and self.epoch == epoch + 1 and self.start == 0

    def begin_pass(self, world_size: int) -> None:
        """Goes on to the next epoch if the last pass was left early."""
        if not self.steps_taken:
            return
        # `next(iter(loader))` is often just a look at a batch. That must not move on from an epoch
        # that the user chose, nor put one rank ahead of the others. But twice in a row, it is a
        # training loop, which needs new games each time.
        is_a_look = self.steps_taken == 1 and not self.follows_a_left_pass
        if not (is_a_look and (self.is_chosen or world_size > 1)):
            self._move_to(self.epoch + 1, 0)
        self.steps_taken = 0
        self.follows_a_left_pass = True

    def advance(self, began: "Position", steps: int, games_done: int, is_last: bool) -> None:
        """Counts a batch of the pass that `began` there, unless the loader has moved on since."""
        if began.epoch != self.epoch and began.moves != self.moves:
            return
        if is_last:
            self._move_to(began.epoch + 1, 0)
            self.moves += 1
            return
        # A pass that began inside this one may have taken it for left, so its epoch is put back.
        # As in `_move_to`, these three change together.
        self.epoch, self.start, self.games_done = began.epoch, began.start, games_done
        self.steps_taken = steps
        self.is_loaded = False

    def save(self, identity: Identity) -> dict[str, int | str]:
        where = {"version": VERSION, "epoch": self.epoch, "games_done": self.games_done}
        return {**where, **identity.as_saved(where["games_done"])}

    def load(self, state: Mapping[str, Any], identity: Identity) -> None:
        try:
            if whole("version", state["version"], 1) > VERSION:
                raise StateError(
                    f"the state has version {state['version']}, which needs a newer refgame"
                )
            expected = identity.as_saved(state["games_done"])
            if state["rules"] == identity.rules.inside_an_epoch:  # That is enough at any position.
                expected["rules"] = state["rules"]
            differences = [
                f"its {name} is {state[name]!r}, but this loader's is {own!r}"
                for name, own in expected.items()
                if state[name] != own
            ]
            if state["data"] != identity.data:
                differences.append(_OLD_SPLITS)
            if state["rules"] != expected["rules"]:
                differences += identity.rules.advice
            if differences:
                raise StateError(f"the state is from other games: {'; '.join(differences)}")
            done = whole("games_done", state["games_done"], 0, identity.games)
            epoch = whole("epoch", state["epoch"], 0)
        except KeyError as missing:
            raise StateError(f"this is not a loader's state, as it lacks {missing}") from None
        except (OptionError, TypeError) as error:
            raise StateError(f"this is not a loader's state: {error}") from None
        self._move_to(checked_epoch(epoch, self.games), done)
        self._choose()
        self.is_loaded = True
        self.loads += 1
        self.moves += 1

    def _choose(self) -> None:
        self.is_chosen = True
        self.steps_taken = 0
        self.follows_a_left_pass = False

    def _move_to(self, epoch: int, games_done: int) -> None:
        # In one step, as a signal handler that saves the state could come between two.
        self.epoch, self.start, self.games_done = epoch, games_done, games_done
        self.steps_taken = 0
        self.is_loaded = False
        self.is_chosen = False
        self.follows_a_left_pass = False
