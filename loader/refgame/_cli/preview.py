"""Save a contact sheet of games, with each target framed."""

import argparse
from pathlib import Path

import torch

from .._errors import OptionError, TooLarge
from .._games.game import Game
from .._images.header import MOST_PIXELS
from .._loader.batch import Batch
from .._loader.catalog import Catalog, opened_of
from .._loader.loader import GameLoader
from .._options import count
from .._pixels import Pixels
from .._runtime.files import output_path, writing
from .shared import (
    add_catalog_arguments,
    add_game_arguments,
    add_hold_out_arguments,
    open_part,
    read_game,
)
from .sheet import contact_sheet, sheet_pixels

_MOST_GAMES = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_catalog_arguments(parser)
    parser.add_argument(
        "-o", "--out", type=Path, default="preview.png", help="default: %(default)s"
    )
    parser.add_argument("--games", type=int, default=8, help="default: %(default)s")
    parser.add_argument("--size", type=int, default=128, help="default: %(default)s")
    parser.add_argument(
        "--packed", action="store_true", help="show each game exact and packed, and print the loss"
    )
    add_hold_out_arguments(parser)
    add_game_arguments(parser)


def run(options: argparse.Namespace) -> int:
    game = read_game(options)
    games = count("--games", options.games, _MOST_GAMES)
    out = output_path(options.out)
    side = Pixels(options.size).shape[1]
    candidates = games if game.distractors == "batch" else game.candidates
    strips = 2 * games if options.packed else games
    if sheet_pixels(strips * (1 + candidates), side) > MOST_PIXELS:
        raise TooLarge(
            f"a sheet may have {MOST_PIXELS:,} pixels: lower --games, --candidates or --size"
        )
    catalog = open_part(options).splits["all"]  # A look at several splits leaks nothing.
    save_sheet(catalog, game, out, games, side, options.seed, options.packed)
    return 0


def save_sheet(
    catalog: Catalog, game: Game, out: Path, games: int, size: int, seed: int, packed: bool = False
) -> None:
    vectors = opened_of(catalog).source.vectors
    if vectors:
        raise OptionError(f"there are no images to show, only features of {vectors}")

    def first_batch(is_packed: bool) -> Batch:
        pixels = Pixels(size, dtype=torch.uint8, packed=is_packed)
        with GameLoader(
            catalog, game, games, pixels=pixels, device="cpu", seed=seed, games=games, world_size=1
        ) as loader:
            return loader.batch(0)

    batches = [first_batch(is_packed=False)]
    if packed:
        batches.append(first_batch(is_packed=True))
    sheet = contact_sheet(batches, catalog.classes)
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(out, "JPEG" if out.suffix.lower() in (".jpg", ".jpeg") else "PNG")
    print(f"Saved {games} games to {out}: the sender's image first, and the target framed.")
    if packed:
        print(f"Exact is on the left, and packed on the right: {_loss(*batches)}.")


def _loss(exact: Batch, packed: Batch) -> str:
    before, after = (torch.cat([b.sender, b.candidates.flatten(0, -4)]) for b in (exact, packed))
    errors = (before.maximum(after) - before.minimum(after)).numpy()
    return f"{errors.mean():.2f} grey levels off on average, and {errors.max()} at most"
