"""Fixed games that share pools. Each holds the one candidate that stands at its own position."""

from collections.abc import Sequence
from itertools import groupby

from ..._errors import DataError
from .files import ABSENT_FROM_POOL, Seat, Written


def seated(games: Sequence[Written], size: int) -> list[Written]:
    """Makes each `size` games in a row a pool."""
    return [game._replace(seat=Seat(*divmod(n, size))) for n, game in enumerate(games)]


def in_order(games: Sequence[Written], source: str) -> list[Written]:
    """A file's games by pool and position, as its lines may have been sorted by anything."""
    ordered: list[Written] = []
    size = 0
    for number, group in groupby(sorted(games, key=_seat), lambda game: _seat(game).pool):
        pool = list(group)
        size = size or len(pool)
        for position, game in enumerate(pool):
            if (found := _seat(game).position) != position:
                fault = f"position {found} twice" if found < position else f"no position {position}"
                raise DataError(f"{source}, line {game.line}: pool {number} has {fault}")
        if len(pool) != size or size < 2:
            raise DataError(
                f"{source}, line {pool[0].line}: pool {number} has {len(pool)} of the games, but "
                + (f"the first pool has {size}" if size > 1 else "a pool needs at least 2")
            )
        for game in pool:
            if (last := max([game.target, *game.correct])) >= size:
                raise DataError(
                    f"{source}, line {game.line}: a position must be a whole number "
                    f"from 0 to {size - 1}; got {last}"
                )
            ordered.append(game._replace(target=size) if game.target == ABSENT_FROM_POOL else game)
    return seated(ordered, size)


def pool_size(games: Sequence[Written]) -> int | None:
    return last.position + 1 if (last := games[-1].seat) else None


def _seat(game: Written) -> Seat:
    assert game.seat
    return game.seat
