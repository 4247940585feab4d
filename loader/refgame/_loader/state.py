"""Where a loader stands, and how that is saved."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._errors import OptionError, StateError
from .._options import whole

VERSION = 1


@dataclass
class Position:
    epoch: int = 0
    start: int = 0
    """Where a pass over this epoch begins: 0, or a loaded position."""
    games_done: int = 0
    """What all ranks have received of this epoch, in the latest pass."""
    is_loaded: bool = False
    """Whether nothing has moved it since it was loaded."""
    batches: int = 0
    wait_seconds: float = 0.0

    def move_to(self, epoch: int, games_done: int) -> None:
        self.epoch, self.start, self.games_done = epoch, games_done, games_done
        self.is_loaded = False


class Identity(NamedTuple):
    """All that decides which game a position stands for."""

    data: str
    rules: str
    seed: int
    games: int


def save_state(position: Position, identity: Identity) -> dict[str, int | str]:
    where = {"version": VERSION, "epoch": position.epoch, "games_done": position.games_done}
    return {**where, **identity._asdict()}


def read_state(state: Mapping[str, Any], identity: Identity) -> tuple[int, int]:
    """The epoch, and the games done in it."""
    try:
        if whole("version", state["version"], 1) > VERSION:
            raise StateError(
                f"the state has version {state['version']}, which needs a newer refgame"
            )
        differences = [
            f"its {name} is {state[name]!r}, but this loader's is {own!r}"
            for name, own in identity._asdict().items()
            if state[name] != own
        ]
        if differences:
            raise StateError(f"the state is from other games: {'; '.join(differences)}")
        done = whole("games_done", state["games_done"], 0, identity.games)
        return whole("epoch", state["epoch"], 0), done
    except KeyError as missing:
        raise StateError(f"this is not a loader's state, as it lacks {missing}") from None
    except (OptionError, TypeError) as error:
        raise StateError(f"this is not a loader's state: {error}") from None
