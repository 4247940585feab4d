"""Write a file of games, to validate on the same ones every time."""

import argparse
import os
import shlex

from .._errors import OptionError
from .._options import whole
from .._runtime.files import output_path, replacing, writing
from ..compat._splits import script_files
from ..samplers._fixed.games import FixedGames
from .shared import (
    add_catalog_arguments,
    add_game_arguments,
    add_hold_out_arguments,
    open_part,
    read_game,
)

# The game that the VisualCommunication scripts train on.
_SCRIPTS_GAME = {"candidates": 3, "match": "class"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_catalog_arguments(parser)
    parser.add_argument(
        "-o",
        "--out",
        required=True,
        metavar="FILE",
        help="the CSV file to write, or how the pair files' names begin",
    )
    parser.add_argument("--games", type=int, default=1000, help="default: %(default)s")
    parser.add_argument(
        "--games-per-pool",
        type=int,
        metavar="B",
        help="with --distractors batch: the batch size, which --games must be a multiple of",
    )
    parser.add_argument(
        "--format",
        choices=("csv", "pairs"),
        default="csv",
        help="pairs: the files that the VisualCommunication scripts read. The rules then default "
        "to theirs, --candidates 3 --match class",
    )
    parser.add_argument(
        "--unseen-classes",
        type=lambda text: int(text) if text.isdecimal() else text,
        metavar="N|FILE",
        help="the classes that pair files hold out: a count, or a file of names. "
        "Default: a quarter, and all beyond 30",
    )
    add_hold_out_arguments(parser)
    add_game_arguments(parser)


def run(options: argparse.Namespace) -> int:
    count = whole("--games", options.games, 1)
    if options.format == "pairs":
        if options.games_per_pool is not None:
            raise OptionError("pair files hold no shared pools, so leave out --games-per-pool")
        _write_pair_files(options, count)
        return 0
    if options.unseen_classes is not None:
        raise OptionError("--unseen-classes needs --format pairs")
    game = read_game(options)
    out = output_path(options.out)
    if game.distractors == "batch" and options.games_per_pool is None:
        raise OptionError("to fix a shared pool, give its batch size as --games-per-pool")
    FixedGames.sample(
        open_part(options), game, count, seed=options.seed, games_per_pool=options.games_per_pool
    ).write(out)
    print(f"Saved {count:,} games to {options.out}.")
    return 0


def _write_pair_files(options: argparse.Namespace, count: int) -> None:
    game = read_game(options, **_SCRIPTS_GAME)
    if game.at_least:
        raise OptionError("all games in pair files have one size, so leave out --at-least")
    start = os.path.expanduser(options.out)
    root = os.path.expanduser(options.path)
    output_path(f"{start}_train.txt")  # A bad path fails before the data set is read.
    if not os.path.isdir(root):
        raise OptionError(f"the scripts read their images from a folder, and {root} is none")
    files = script_files(open_part(options), game, count, options.seed, options.unseen_classes)
    paths = [output_path(start + ending) for ending in files]
    for path, lines in zip(paths, files.values(), strict=True):
        with writing(path), replacing(path) as file:
            file.write("".join(f"{line}\n" for line in lines).encode())
        what = "classes" if path is paths[-1] else "games"
        print(f"Saved {sum(map(bool, lines)):,} {what} to {path}.")
    flags = [
        f"--data_root={os.path.join(root, '')}",
        f"--split_root={start}",
        f"--category_list={paths[-1]}",
        f"--game_size={game.candidates + 1}",
    ]
    print(f"Give the scripts: {shlex.join(flags)}")
