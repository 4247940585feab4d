"""Save a contact sheet of games, with each target framed."""

import argparse
from dataclasses import fields
from pathlib import Path

import numpy as np
import torch

from .._errors import OptionError
from .._games.game import Game
from .._loader.batch import Batch
from .._loader.catalog import Catalog
from .._loader.sampler import games_per_pool
from .._loader.sheet import contact_sheet, first_batch, require_room
from .._options import count
from .._runtime.files import output_path, writing
from ..samplers._fixed.games import FixedGames
from .shared import (
    add_catalog_arguments,
    add_game_arguments,
    add_hold_out_arguments,
    open_part,
    read_game,
)

_MOST_GAMES = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_catalog_arguments(parser)
    parser.add_argument(
        "-o", "--out", type=Path, default="preview.png", help="default: %(default)s"
    )
    parser.add_argument("--games", type=int, default=8, help="default: %(default)s")
    parser.add_argument("--fixed", metavar="FILE", help="show the first of these fixed games")
    parser.add_argument("--size", type=int, default=128, help="default: %(default)s")
    parser.add_argument(
        "--packed", action="store_true", help="show each game exact and packed, and print the loss"
    )
    add_hold_out_arguments(parser)
    add_game_arguments(parser)


def run(options: argparse.Namespace) -> int:
    games = count("--games", options.games, _MOST_GAMES)
    out = output_path(options.out)
    copies = 2 if options.packed else 1
    game: Game | FixedGames
    if options.fixed is None:
        game = read_game(options)
        candidates = games if game.distractors == "batch" else game.candidates
        require_room(
            copies * games * (1 + candidates), options.size, "--games, --candidates or --size"
        )
        catalog = open_part(options)
    else:
        if any(rule.name in options for rule in fields(Game)):
            raise OptionError("fixed games have their own rules: leave out those of a Game")
        catalog = open_part(options)
        game = FixedGames.read(options.fixed, catalog)
        games = min(games, len(game), game.games_per_pool or games)
        first = game.deal(catalog, 0, 0, np.arange(game.games_per_pool or 1))
        images = first.sender[0].size + first.candidates.size
        require_room(copies * games * images, options.size, "--games or --size")
    save_sheet(catalog, game, out, games, options.size, options.seed, options.packed)
    return 0


def save_sheet(
    catalog: Catalog,
    game: Game | FixedGames,
    out: Path,
    games: int,
    size: int,
    seed: int,
    packed: bool = False,
) -> None:
    batch_size = games_per_pool(game) or games
    batches = [first_batch(catalog, game, batch_size, size, seed=seed)]
    if packed:
        batches.append(first_batch(catalog, game, batch_size, size, seed=seed, packed=True))
    sheet = contact_sheet(batches, catalog.classes, games)
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(out, "JPEG" if out.suffix.lower() in (".jpg", ".jpeg") else "PNG")
    print(f"Saved {games} games to {out}: the sender's image first, and the target framed.")
    if packed:
        print(f"Exact is on the left, and packed on the right: {_loss(*batches)}.")


def _loss(exact: Batch, packed: Batch) -> str:
    before, after = (
        torch.cat([batch.sender.flatten(), batch.candidates.flatten()]) for batch in (exact, packed)
    )
    errors = (before.maximum(after) - before.minimum(after)).numpy()
    return f"{errors.mean():.2f} grey levels off on average, and {errors.max()} at most"
