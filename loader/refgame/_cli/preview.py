"""Save a contact sheet of games, with each target framed."""

import argparse
from pathlib import Path

import torch

from .._catalog.catalog import Catalog
from .._decode.header import MOST_PIXELS
from .._errors import OptionError, TooLarge
from .._games.game import Game
from .._loader.loader import GameLoader
from .._options import count
from .._pixels import Pixels
from .._sheet import contact_sheet, sheet_pixels
from .._system.output import output_path, writing
from .shared import add_catalog_arguments, add_game_arguments, open_catalog, read_game

_MOST_GAMES = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_catalog_arguments(parser)
    parser.add_argument(
        "-o", "--out", type=Path, default="preview.png", help="default: %(default)s"
    )
    parser.add_argument("--games", type=int, default=8, help="default: %(default)s")
    parser.add_argument("--size", type=int, default=128, help="default: %(default)s")
    add_game_arguments(parser)


def run(options: argparse.Namespace) -> int:
    game, games = read_game(options), count("--games", options.games, _MOST_GAMES)
    out, side = output_path(options.out), Pixels(options.size).shape[1]
    images = games * (1 + (games if game.distractors == "batch" else game.candidates))
    if sheet_pixels(images, side) > MOST_PIXELS:
        raise TooLarge(
            f"a sheet may have {MOST_PIXELS:,} pixels: lower --games, --candidates or --size"
        )
    save_sheet(open_catalog(options), game, out, games, side, options.seed)
    return 0


def save_sheet(catalog: Catalog, game: Game, out: Path, games: int, size: int, seed: int) -> None:
    if vectors := catalog._pipeline.vectors:
        raise OptionError(f"there are no images to show, only features of {vectors}")
    pixels = Pixels(size, dtype=torch.uint8)
    with GameLoader(
        catalog, game, games, pixels=pixels, device="cpu", seed=seed, games=games, world_size=1
    ) as loader:
        sheet = contact_sheet(loader.batch(0), catalog.classes)
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(out, "JPEG" if out.suffix.lower() in (".jpg", ".jpeg") else "PNG")
    print(f"Saved {games} games to {out}: the sender's image first, and the target framed.")
