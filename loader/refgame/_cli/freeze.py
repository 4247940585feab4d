"""Write a file of games, to validate on the same ones every time."""

import argparse

from .._fixed.games import FixedGames
from .._options import whole
from .._system.output import output_path
from .shared import add_catalog_arguments, add_game_arguments, open_catalog, read_game


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_catalog_arguments(parser)
    parser.add_argument("-o", "--out", required=True, metavar="FILE", help="the CSV file to write")
    parser.add_argument("--games", type=int, default=1000, help="default: %(default)s")
    add_game_arguments(parser)


def run(options: argparse.Namespace) -> int:
    game, count = read_game(options), whole("--games", options.games, 1)
    out = output_path(options.out)
    FixedGames.sample(open_catalog(options), game, count, seed=options.seed).write(out)
    print(f"Saved {count:,} games to {options.out}.")
    return 0
