"""The audit as a whole: deals the games, reads the rows, and scores the receivers."""

import os
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from .._arrays import Floats, Ints
from .._errors import OptionError
from .._games.dealer import Dealer, require_batch_size
from .._games.dice import Dice
from .._games.game import Game
from .._loader.catalog import Catalog, opened_of, table_of
from .._loader.sampler import Sampler, bind
from .._loader.searches import Searches
from .._options import instance_of
from .._pixels import Pixels
from .._runtime.progress import progress_bar
from .._text import PathLike
from ..samplers._fixed.games import FixedGames
from .copies import NO_ORIGINAL, TINY, Marks, originals
from .played import Played, play
from .receivers import Vectors, blind_wins, colour_wins, random_wins
from .report import Report
from .scores import Score

# How often fair games may fail an audit, all receivers together.
_FALSE_ALARMS = 0.02
_FEWEST_GROUPS = 8
_ROWS_AT_ONCE = 1024
# Wider vectors are pooled to this many values, which bounds the memory that an audit takes.
_MOST_VALUES = 1024


def audit(
    catalog: Catalog,
    game: Game | Sampler | PathLike,
    *,
    held_out: Catalog | None = None,
    seed: int = 0,
) -> Report:
    """Tells whether games can be won without a message, or held-out items have been seen.

    Receivers learn from half of up to 40,000 games, and are scored on the rest. Copies, rounds and
    the games of a pool stay in one half, and widen the interval as far as they repeat each other.

    Args:
        catalog: The items to play on.
        game: A `Game`, a sampler, `FixedGames` or a file of those. A `Game` with a shared pool
            plays as in a loader whose `batch_size` is its `candidates`.
        held_out: Other items, such as the test split, that should have no duplicate in `catalog`.
        seed: Chooses the games, and which of them are learned from.

    Returns:
        A report with `ok`, `chance`, `blind` and `duplicates`, which prints as a table.

    Example:
        train, test = rg.Catalog.open("refgame-demo/data").split(classes=3)
        report = rg.audit(train, rg.Game(4), held_out=test)
        assert report.ok, report
    """
    instance_of("catalog", catalog, Catalog)
    if held_out is not None:
        instance_of("held_out", held_out, Catalog)
        if opened_of(held_out).source.vectors != opened_of(catalog).source.vectors:
            raise OptionError("held_out must have rows of the catalog's kind, shape and type")
    if isinstance(game, str | os.PathLike):
        game = FixedGames.read(game, catalog)

    searches = Searches()
    dealer = bind(game, catalog, seed, None, searches)
    dice = Dice.seeded(seed).fork("audit")
    played, absent = play(dealer, _pool_size(game, dealer), dice)
    _require_enough(played)
    learned, scored = played.halves(dice.fork("halves"))

    vectors, colours = _looks(catalog, scored)
    search = searches.of_catalog(catalog)
    wins = blind_wins(learned, scored, catalog.labels, search.vectors_of if search else vectors)
    risk = _FALSE_ALARMS / len(wins)
    return Report(
        games=len(scored.sender),
        chance=float(random_wins(scored).mean()),
        blind={name: Score.of(own, scored.groups, risk) for name, own in wins.items()},
        colour=None if colours is None else float(colour_wins(scored, colours).mean()),
        absent=absent,
        duplicates=[] if held_out is None else _duplicates(catalog, held_out),
    )


def _pool_size(game: Game | Sampler, dealer: Dealer) -> int | None:
    if dealer.games_per_pool or not dealer.is_pool:
        return dealer.games_per_pool
    if not isinstance(game, Game):
        raise OptionError("an audit needs a pool's size: give the sampler games_per_pool")
    require_batch_size(dealer, game.candidates)
    return min(game.candidates, dealer.games)


def _require_enough(played: Played) -> None:
    different = len(np.unique(played.groups))
    if different < _FEWEST_GROUPS:
        raise OptionError(
            f"an audit needs at least {_FEWEST_GROUPS} different games in which a candidate is "
            f"right, to learn from some and score the others; got {different}"
        )


def _looks(catalog: Catalog, games: Played) -> tuple[Vectors, Floats | None]:
    """The vectors of these games' items, and their mean colours if both players see images."""
    items = np.union1d(games.sender, games.candidates)
    items = items[items >= 0]
    is_images = not opened_of(catalog).source.vectors
    parts = []
    for _, rows in _rows(catalog.select(items), TINY, "reading"):
        if is_images:
            rows = torch.nn.functional.avg_pool2d(rows.float(), 4)
        values = (torch.view_as_real(rows) if rows.is_complex() else rows).float()
        values = values.reshape(len(rows), -1)
        if values.shape[1] > _MOST_VALUES:
            values = torch.nn.functional.adaptive_avg_pool1d(values, _MOST_VALUES)
        parts.append(values.numpy())
    vectors = np.concatenate(parts)
    row_of = np.zeros(len(catalog), np.int64)
    row_of[items] = np.arange(len(items))

    colours = None
    if is_images and games.sender.min() >= 0:
        colours = vectors.reshape(len(items), 3, -1).mean(axis=2, dtype=np.float64)[row_of]
    if is_images:
        vectors -= vectors.mean(axis=0)  # Or all images would point nearly the same way.
    return lambda asked: vectors[row_of[asked]], colours


def _duplicates(catalog: Catalog, held_out: Catalog) -> list[tuple[str, str]]:
    marks = Marks.joined(
        Marks.of(opened_of(part).source, records, rows)
        for part in (catalog, held_out)
        for records, rows in _rows(part, compared_by(part), "comparing")
    )
    found = originals(marks, among=len(catalog))[len(catalog) :]
    copies = np.flatnonzero(found != NO_ORIGINAL).tolist()
    return [(catalog.keys[found[copy]], held_out.keys[copy]) for copy in copies]


def compared_by(catalog: Catalog) -> Pixels:
    """A region has been seen if its scene has."""
    return replace(TINY, show="scene") if opened_of(catalog).source.scenes else TINY


def _rows(catalog: Catalog, tiny: Pixels, title: str) -> Iterator[tuple[Ints, torch.Tensor]]:
    """All records, with their vectors or tiny images."""
    pixels = Pixels() if opened_of(catalog).source.vectors else tiny
    records = table_of(catalog).records
    with progress_bar(title, len(catalog)) as progress:
        for items, rows in catalog.batches(_ROWS_AT_ONCE, pixels=pixels, device="cpu"):
            yield records[items.numpy()], rows
            progress.update(len(items))  # Unlike `advance`, it shows nothing of a quick pass.
